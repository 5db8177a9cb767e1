"""An `image` that is an artifact."""

import json

import pytest

from tests.outside_data import schema_errors

BUILD = {"run": "echo {{ word }} > {{ output }}/image.tar.zst"}
TRAIN = {"image": {"need": "build", "path": "image.tar.zst"}, "run": 'echo $IMAGE >> "$PROBE/ran"'}


def test_an_indexed_image_goes_into_the_payload_and_other_orchestrators_refuse_it(deployment, box):
    image = {"index": "project.mt.train.latest", "path": "private/image.tar.zst"}
    deployment.pipeline({"train": {"image": image, "run": "true"}}, control_queue=None)
    [task] = json.loads(box.respot("render", "--to=taskcluster").stdout).values()

    assert task["payload"]["image"] == {
        "type": "indexed-image",
        "namespace": "project.mt.train.latest",
        "path": "private/image.tar.zst",
    }
    assert "queue:get-artifact:private/image.tar.zst" in task["scopes"]
    refused = box.respot("render", "--to=kubernetes", "--store=s3://b/p", code=2)
    assert "takes Taskcluster" in refused.stderr
    assert not schema_errors("create-task-request", task)


@pytest.mark.e2e
def test_a_need_builds_the_image_even_if_it_finished_before_anything_wanted_one(deployment, box):
    deployment.pipeline({"build": BUILD, "train": TRAIN}, {"vars": {"word": "first"}})
    deployment.submit("--wait")
    assert box.lines("ran") == ["first"]

    deployment.pipeline({"build": BUILD}, {"vars": {"word": "second"}})
    deployment.submit("--wait")
    deployment.pipeline({"build": BUILD, "train": TRAIN}, {"vars": {"word": "second"}})
    deployment.submit("--wait")
    assert box.lines("ran") == ["first", "second"]
    assert len(box.status()["build"]["attempts"]) == 1
