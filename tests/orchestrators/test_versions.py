"""A submitter and a driver or control image may be of different releases."""

import json

import pytest

from respot.base.version import VERSION
from respot.files.checksums import digest
from respot.planning.submitted import get_submitted
from respot.store.opening import open_store

UPGRADE = "Upgrade respot in the driver's or control image."


def newer(**changes):
    task = {"label": "t", "key": "t-1", "needs": [], "retries": 0, "definition": {}}
    task["inputs"] = [{"path": "a", "key": "a-1"}]
    return {"orchestrator": "kubernetes", "steps": [task], "shared": {"version": "99.0"}} | changes


def put(box, values):
    box.write(f"../store/submissions/{digest(values)}.json", json.dumps(values))
    return digest(values)


def reconcile(box, name, *flags, code=1):
    arguments = (f"--store={box.top / 'store'}", f"--submission={name}", *flags)
    return box.respot("reconcile", *arguments, code=code).stderr


def test_unknown_fields_are_no_error_and_a_submission_keeps_its_name(box):
    values = newer(priority=1)
    values["steps"][0]["colour"] = values["steps"][0]["inputs"][0]["mode"] = "new"
    name = put(box, values)
    submitted = get_submitted(open_store(str(box.top / "store")), name)

    assert (submitted.digest, submitted.version) == (name, "99.0")
    assert submitted.steps[0].inputs[0].key == "a-1"


def test_what_is_stored_has_its_version_where_the_first_reader_lets_it_be(box):
    box.pipeline("""
    name: p
    store: ../store
    taskcluster: {queue: a/b, control_queue: a/c}
    tasks: {a: {run: "true"}, b: {run: "true", needs: a}}
    """)
    rendered = box.respot("render", "--to=taskcluster", "--upload").stdout
    [file] = (box.top / "store/submissions").iterdir()
    values = json.loads(file.read_text())

    assert digest(values) == file.stem
    assert f"--submission={file.stem}" in rendered
    assert set(values) == {"orchestrator", "steps", "shared"}
    assert set(values["steps"][1]) == {"label", "key", "needs", "inputs", "retries", "definition"}
    assert values["shared"]["version"] == VERSION


@pytest.mark.parametrize(
    ("changes", "flags", "reason"),
    [
        ({"orchestrator": "nomad"}, [], 'it knows no orchestrator "nomad"'),
        ({"steps": {"t": {}}}, [], "its shape has changed"),
        ({}, [], "a definition has changed (KeyError('scope'))"),
        ({}, ["--shard=2"], "it does not know --shard=2"),
        ({"steps": None}, ["--shard=2"], "it does not know --shard=2"),
    ],
)
def test_reconcile_names_both_versions_when_it_cannot_follow(box, changes, flags, reason):
    [said] = reconcile(box, put(box, newer(**changes)), *flags, code=1 + bool(flags)).splitlines()

    assert f"respot {VERSION} cannot follow a submission from respot 99.0: {reason}" in said
    assert said.endswith(UPGRADE)


def test_a_damaged_submission_is_not_taken_for_a_newer_one(box):
    name = put(box, newer())
    box.write(f"../store/submissions/{name}.json", json.dumps(newer(orchestrator="other")))

    assert "is missing or damaged. Submit again." in reconcile(box, name)
    said = reconcile(box, name, "--shard=2", code=2)
    assert f"respot {VERSION} cannot follow a submission: it does not know --shard=2" in said
