"""Runs die with no notice, and the artifacts alone carry the training on."""

import json
import signal
import threading
import time

import pytest
import yaml

from tests.orchestrators import translation
from tests.sandbox import until
from tests.standins.wandb_server import StandIn, environment_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]
SAVER = """
import os, pathlib, time, respot
task, run = respot.current(), os.environ["RUN_ID"]
print("resumed", task.resume_from and (task.resume_from / "a").read_text())
for step in range(1, 100):
    while not pathlib.Path(os.environ["PROBE"], f"save-{run}-{step}").exists():
        time.sleep(0.02)
    with task.checkpoint(int(run) * 10 + step) as folder:
        for name in "ab":
            (folder / name).write_text(f"run {run} save {step}")
"""


@pytest.mark.timeout(1500)
@pytest.mark.thorough
def test_the_example_outlasts_a_shutdown_a_lost_claim_and_max_run_time(deployment, box):
    example, workers = translation.copy_to(box), deployment.workers
    backward = example["tasks"]["backward"]
    backward |= {"grace": 5, "taskcluster": backward["taskcluster"] | {"max_run_time": 40}}
    undisturbed = translation.undisturbed(box)
    workers.queues = ["proj-mt/cpu", "proj-mt/gpu-spot"]

    with StandIn() as wandb:
        env = environment_for(wandb)
        deployment.queue.secrets["project/mt/keys"] = {"token": env.pop("WANDB_API_KEY")}
        secret = {"secret": "project/mt/keys", "secret_fields": {"WANDB_API_KEY": "token"}}
        example["taskcluster"] |= {"env": env, **secret}
        example["defaults"]["secrets"] = ["WANDB_API_KEY"]
        box.pipeline(yaml.safe_dump(example | {"store": "taskcluster"}, sort_keys=False))
        waiting = deployment.start_waiting()
        workers.shut_down(
            deployment.saying("backward", "attempt 0", "is in the store", seconds=600)
        )
        lost = deployment.saying("backward", "attempt 1 resumes", "is in the store")
        workers.lose_claim(lost)
        lost.signal(signal.SIGKILL)
        deployment.saying("backward", "attempt 2 resumes", "Up.")
        [trainer] = box.processes(lambda words: words[2:4] == ["train", "--backward"])
        trainer.suspend()  # However fast this machine is, the run meets its limit.
        for label in ("teacher[seed=1]", "student"):
            workers.shut_down(deployment.saying(label, "attempt 0", "is in the store", seconds=600))
        assert waiting.wait() == 0, waiting.output
        translation.assert_left_no_trace(box, undisturbed, wandb)
        translation.assert_another_pair_shares(deployment, box)

    first, _ = deployment.queue.named("backward")
    assert first.reasons[:3] == ["worker-shutdown", "claim-expired", "intermittent-task"]
    names = [name for task in deployment.queue.tasks.values() for _, name in task.artifacts]
    assert all(name.startswith(("private/respot/", "public/logs/")) for name in names)


@pytest.mark.parametrize(
    "stopped_at",
    [
        "respot.json",
        "000001/files/step-11/b",
        "000001/listing.jsonl",
        "journal/00000003.json",
        "journal/00000002.json",
    ],
)
def test_run_2_resumes_from_run_0_whatever_run_1_left_half_done(deployment, box, stopped_at):
    """Run 1 dies between listing an artifact and sending its content, or before it writes any."""
    reached = threading.Event()

    def hold(request):
        path = request.path.replace("%2F", "/")
        is_run_1 = (
            "/runs/1/" in path
            if stopped_at == "respot.json"
            else "/1/private" in path and request.method == "PUT"
        )
        if is_run_1 and path.endswith(stopped_at):
            reached.set()
            return 500, {}, b""
        return None

    box.write("saver.py", SAVER)
    deployment.pipeline("train: {run: python saver.py}")
    deployment.queue.fault = hold
    for name in ("save-0-1", "save-1-1"):
        (box.probe / name).touch()
    deployment.submit()
    deployment.workers.shut_down(deployment.saying("train", "step 1 is in the store"))
    assert reached.wait(60)
    deployment.workers.shut_down(
        until(lambda: [r for r in deployment.workers.runs if r.run == 1], "run 1")[0]
    )

    assert deployment.saying("train", "resumed run 0 save 1").run == 2


def test_a_scripts_offline_run_is_sent_from_the_artifacts(deployment, box):
    box.add("own_run.py")
    deployment.pipeline("train: {run: python own_run.py step, env: {WANDB_MODE: offline}}")
    deployment.submit("--wait")
    with StandIn() as wandb:
        box.respot("sync", env=environment_for(wandb))

    [run] = wandb.runs.values()
    assert [row["_step"] for row in run.received] == list(range(31))
    assert run.files[run.received[7]["page"]["path"]] == "<p>7</p>"


def test_a_run_uploads_a_file_that_stays_once(deployment, box):
    old = "pathlib.Path(os.environ['RESPOT_CHECKPOINT_DIR'], 'old').write_text('x')"
    box.write("saver.py", SAVER.replace("for step", f"{old}\nfor step"))
    deployment.pipeline("train: {run: python saver.py}")
    deployment.submit()
    for step in (1, 2, 3):
        (box.probe / f"save-0-{step}").touch()
        deployment.saying("train", f"step {step} is in the store")

    names = [name for task in deployment.queue.tasks.values() for _, name in task.artifacts]
    assert sum(name.endswith("/files/old") for name in names) == 1


def test_what_a_dead_run_still_writes_is_never_preferred(deployment, box):
    box.write("saver.py", SAVER)
    deployment.pipeline("train: {run: python saver.py}")
    deployment.submit()
    zombie, queue = deployment.saying("train", "resumed None"), deployment.queue
    # Cut off from the news of its own end, it commits more records than its successor does.
    alive = json.dumps(zombie.task.status()).encode()
    queue.fault = lambda r: (
        (200, {}, alive) if "-0/api" in r.path and r.path.endswith("/status") else None
    )
    deployment.workers.lose_claim(zombie)
    (box.probe / "save-1-1").touch()
    successor = deployment.saying("train", "step 11 is in the store")
    for step in (1, 2, 3):
        (box.probe / f"save-0-{step}").touch()
        until(lambda: f"step {step} is in the store" in zombie.output, "its save")  # noqa: B023
    assert box.status()["train"]["checkpoint"] == 11
    deployment.workers.shut_down(successor)

    assert deployment.saying("train", "resumed run 1 save 1").run == 2
    queue.fault = lambda request: None
    assert zombie.process.wait() == 78
    assert "the queue has ended this run (claim-expired)" in zombie.output


def test_a_bucket_works_with_its_keys_from_a_secret(s3, deployment, box):
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    fields = {names[0]: box.env[names[0]], "key": box.env[names[1]]}
    deployment.queue.secrets["project/p/keys"] = fields
    deployment.pipeline(
        "train: {run: python trainer.py --signals 25:KILL}\n"
        "later: {run: 'echo $AWS_SECRET_ACCESS_KEY', needs: train}",
        {"store": s3.url, "defaults": {"secrets": names}},
        secret="project/p/keys",
        secret_fields={names[1]: "key"},
        env={"AWS_ENDPOINT_URL": s3.proxy.url},
    )
    deployment.submit()
    deployment.settle()

    status = box.status()
    assert [task["state"] for task in status.values()] == ["done", "done"]
    assert [a["exit_code"] for a in status["train"]["attempts"]] == [75, 0]
    assert "***" in box.respot("logs", "later").stdout
    assert "dummy-secret" not in json.dumps([t.definition for t in deployment.queue.tasks.values()])

    box.respot("checkpoints", "rollback", "train", "--back=1")
    deployment.submit("--wait")
    assert [a["exit_code"] for a in box.status()["train"]["attempts"]] == [75, 0, 0]


def test_before_its_deadline_a_task_saves_and_a_successor_goes_on(deployment, box):
    def shorten(task):
        if len(deployment.queue.named("train")) == 1 and task.name == "train":
            task.deadline = time.time() + 15

    deployment.queue.on_create = shorten
    deployment.pipeline(
        "train: {run: python stepper.py, grace: 5}\nlater: {run: 'true', needs: train}"
    )
    deployment.submit()
    deployment.saying("train", "idle at step 2")
    (box.probe / "go").touch()
    deployment.settle()

    first, second = box.status()["train"]["attempts"]
    assert (first["reason"], first["saved"], second["outcome"]) == (
        "the deadline is near",
        1,
        "done",
    )
    assert len(deployment.queue.named("train")[0].runs) <= 2
    assert box.status()["later"]["state"] == "done"


def test_a_run_that_is_killed_at_max_run_time_gets_a_successor(deployment, box):
    deployment.pipeline("train: {run: python stepper.py, grace: 1, retries: 0}", max_run_time=6)
    deployment.submit()
    deployment.saying("train", "idle").signal(signal.SIGSTOP)
    (box.probe / "go").touch()
    deployment.settle()

    assert [task.reasons for task in deployment.queue.named("train")] == [["failed"], ["completed"]]
