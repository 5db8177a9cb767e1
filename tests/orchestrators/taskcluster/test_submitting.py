"""Submitting, following up, failing and cancelling, with the real client on the stand-in queue."""

import itertools
import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter

import pytest

from respot.orchestrators.taskcluster.ids import chain_id
from tests import servers
from tests.sandbox import until
from tests.wheels import offline_requirements

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]
NOTE = 'echo "$RESPOT_KEY" >> "$PROBE/ran"'
CHAIN = f"""
a: {{run: '{NOTE}'}}
b: {{run: '{NOTE} {{{{ n }}}}', needs: a, matrix: {{n: [1, 2]}}}}
c: {{run: '{NOTE}', needs: b}}
"""


def work(deployment):
    return Counter(
        t.name for t in deployment.queue.tasks.values() if "respot-key" in t.definition["tags"]
    )


def test_submitting_again_after_a_failure_half_way_makes_no_second_task(deployment, box):
    queue, puts = deployment.queue, itertools.count()
    deployment.workers.queues = []
    deployment.pipeline(CHAIN)
    queue.fault = lambda r: (
        r.method == "PUT" and "/queue/" in r.path and next(puts) >= 4 and (503, {}, b"{}")
    )
    said = deployment.submit("--debug", code=1).stderr
    assert re.search(r"queue\.createTask\['[\w-]{22}'\] fails: 503", said)
    assert "dummy-token" not in said
    queue.fault = lambda request: None
    assert 0 < len(work(deployment)) < 4
    queue.named("a")[0].runs.clear()  # as a crash inside createTask leaves it

    deployment.submit()
    assert len(queue.tasks) == 9  # with their follow-ups, and the one that holds the code
    assert [task["state"] for task in box.status().values()] == ["pending", *["waiting"] * 3]
    deployment.workers.queues = ["p/spot"]
    deployment.submit("--wait")
    assert set(work(deployment).values()) == {1}
    assert len(box.lines("ran")) == 4


def test_a_changed_task_can_continue_from_the_artifacts_of_its_last_key(deployment, box):
    deployment.pipeline("train: {run: 'python trainer.py --steps {{ n }}'}", {"vars": {"n": 20}})
    deployment.submit("--wait")
    deployment.submit("--wait", "--set=n=30", "--continue=train")

    assert [int(line.split()[1]) for line in box.lines("steps")] == list(range(1, 31))
    assert len(box.curve("train", "--set=n=30")) == 30
    assert len({task.definition["taskGroupId"] for task in deployment.queue.named("train")}) == 2


def test_with_no_reruns_left_two_follow_ups_race_and_the_pipeline_finishes(deployment, box):
    deployment.pipeline(
        f"train: {{run: python stepper.py, matrix: {{n: [1, 2]}}}}\n"
        f"join: {{run: '{NOTE}', needs: train}}\nlast: {{run: '{NOTE}', needs: join}}",
        template=deployment.with_reruns(0),
    )
    deployment.submit()
    runs = [deployment.saying(f"train[n={n}]", "idle") for n in (1, 2)]
    second = chain_id("taskcluster://private/respot", box.keys()["join"], 1)
    racing, met = threading.Barrier(2), []

    def race(request):
        if request.method == "PUT" and request.path.endswith(second) and len(met) < 2:
            met.append(request)
            racing.wait(60)

    deployment.queue.fault = race
    for running in runs:
        deployment.workers.shut_down(running)
    until(lambda: len(box.lines("starts")) == 4 and len(met) == 2, "the successors")
    (box.probe / "go").touch()
    deployment.settle()

    assert {task["state"] for task in box.status().values()} == {"done"}
    assert len(box.lines("ran")) == 2
    assert not [
        task for task in deployment.queue.tasks.values() if task.state in ("unscheduled", "failed")
    ]


def test_three_interruptions_without_progress_move_a_task_to_the_on_demand_queue(deployment, box):
    deployment.pipeline(
        "train: {run: python stepper.py}\nlater: {run: 'true', needs: train}",
        on_demand_queue="p/steady",
    )
    deployment.submit()
    for number in range(3):
        deployment.workers.shut_down(deployment.saying("train", f"attempt {number}", "idle"))

    assert (
        deployment.saying("train", "attempt 4", "idle").task.definition["taskQueueId"] == "p/steady"
    )
    (box.probe / "go").touch()
    deployment.settle()
    assert box.status()["later"]["state"] == "done"
    assert "nothing to do" not in box.respot("logs", "--driver").stdout


def test_with_no_control_queue_a_waiting_submitter_makes_the_successor(deployment, box):
    deployment.pipeline(
        "train: {run: python stepper.py}", control_queue=None, template=deployment.with_reruns(0)
    )
    waiting = deployment.start_waiting()
    deployment.workers.shut_down(deployment.saying("train", "idle"))
    (box.probe / "go").touch()

    assert waiting.wait() == 0, waiting.output
    assert "its reruns are used up (worker-shutdown)" in waiting.output


def test_debug_names_a_failed_request_for_an_artifact_but_not_its_address(deployment):
    deployment.pipeline(CHAIN)
    deployment.queue.fault = lambda r: (
        r.method == "PUT" and "/api/" not in r.path and (503, {}, b"")
    )
    said = deployment.submit("--debug", code=1).stderr

    assert re.search(r"PUT code/\w+\.zip fails: 503", said)
    assert deployment.queue.url not in said


def test_a_missing_scope_is_named_and_those_named_are_enough(deployment, box):
    deployment.queue.clients["laptop"] = held = []
    deployment.queue.secrets["project/p/keys"] = {"TOKEN": "x"}
    deployment.pipeline(
        CHAIN, {"defaults": {"secrets": ["TOKEN"]}}, secret="project/p/keys", index="project.p"
    )
    said = box.respot("check", "--on=taskcluster", code=1).stdout
    held += said.partition("missing: ")[2].splitlines()[0].split(", ")
    held.remove("queue:create-task:lowest:p/control")

    refused = deployment.submit(code=1).stderr
    assert "nothing was sent, as you lack the scope queue:create-task:lowest:p/control" in refused
    assert not deployment.queue.tasks
    held.append("queue:create-task:high:p/*")
    assert "ok       the secret project/p/keys" in box.respot("check", "--on=taskcluster").stdout
    deployment.submit("--wait")
    held.remove("queue:status:*")
    assert "as you lack the scope queue:status:" in box.respot("status", code=1).stderr


def test_a_task_that_another_has_put_at_a_keys_id_is_not_trusted(deployment, box):
    deployment.pipeline("t: {run: 'true'}", control_queue=None)
    [(name, task)] = json.loads(box.respot("render", "--to=taskcluster").stdout).items()
    deployment.queue.create(name, task | {"scopes": [], "taskQueueId": "p/elsewhere"})

    assert "Its artifacts are not trusted" in deployment.submit(code=1).stderr


def test_rendered_tasks_run_when_made_by_hand(deployment, box):
    deployment.pipeline(CHAIN, {"defaults": {"image": "box", "resources": {"shm": "1Gi"}}})
    for name, task in json.loads(
        box.respot("render", "--to=taskcluster", "--upload").stdout
    ).items():
        with deployment.queue.lock:
            deployment.queue.create(name, task)
    deployment.settle()

    assert len(box.lines("ran")) == 4


def test_respot_can_be_installed_at_the_start(deployment, box):
    tools = box.write("../bare/python3", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    tools.chmod(0o755)
    env = {"PATH": f"{tools.parent}:/usr/bin:/bin"}
    deployment.pipeline("t: {run: python3 trainer.py}", install=offline_requirements(box), env=env)

    assert "1 done" in deployment.submit("--wait").stdout


def test_a_working_folder_that_another_user_has_left_is_not_used(box):
    box.write("../work/.respot-lock", "").chmod(0o444)
    work = box.top / "work"
    # With no rights of root's, should the tests run as root.
    command = ["unshare", "--user", "respot", "exec", "--key=k", f"--workdir={work}", "--"]
    script = f'touch {work}/output/made; ls "$RESPOT_OUTPUT_DIR"'
    done = subprocess.run(
        [*command, "sh", "-c", script], cwd=box.dir, env=box.env, capture_output=True
    )

    assert (done.returncode, done.stdout) == (0, b"made\n"), done.stderr
    assert [path.name for path in work.iterdir()] == [".respot-lock"]


@pytest.mark.thorough
def test_a_thousand_tasks_are_accepted_and_a_graph_past_the_limits_is_not_sent(deployment):
    def fan_in(count):
        shard = {"run": "true", "matrix": {"n": f"{{{{ range({count}) | list }}}}"}}
        deployment.pipeline({"shard": shard, "join": {"run": "true", "needs": "shard"}})

    deployment.workers.queues = []
    fan_in(10_001)
    assert (
        '"join" has 10,001 needs, and the queue allows 10,000' in deployment.submit(code=2).stderr
    )
    assert not deployment.queue.tasks
    fan_in(999)
    assert "Made 2000 tasks" in deployment.submit(timeout=250).stdout
    assert len(deployment.queue.named("join")[0].definition["dependencies"]) == 999


def test_check_notes_that_deleted_checkpoints_are_billed_and_passes(deployment, box, minio):
    client, bucket = servers.s3_client(minio.proxy.port), f"b-{os.urandom(4).hex()}"
    client.create_bucket(Bucket=bucket)
    deployment.pipeline(CHAIN, {"store": f"s3://{bucket}"})
    assert "versioning" not in box.respot("check", "--on=taskcluster").stdout
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})

    said = box.respot("check", "--on=taskcluster").stdout
    assert "note     the store's bucket: it has versioning" in said
