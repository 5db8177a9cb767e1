"""Trainers that save straight to a bucket."""

import json
import re
import signal
from urllib.parse import unquote

import pytest

from tests.sandbox import until
from tests.servers import TOOLS

MARKED = """
import os, sys, time, respot
from respot.store.backends.bucket import Bucket
bucket, task = Bucket(os.environ["RESPOT_CHECKPOINT_DIR"]), respot.current()
stop, *resume = sys.argv[1:]
start = int(Bucket(resume[0]).read("model")) if resume else 0
print("from", start, *resume, *os.listdir(task.output), flush=True)
for step in range(start + 1, int(stop) + 1):
    task.log({"loss": step}, step)
    if step % 10 == 0:
        (task.output / f"sample-at-{step}.png").write_text("sample")
    if step % 5 == 0:
        bucket.write(f"step-{step}/model", b"%d" % step)
    if step % 10 == 0:
        bucket.write(f"step-{step}/DONE", b"done")
print("idle", flush=True)
time.sleep(int(os.environ.get("IDLE", 0)))
sys.exit(1)
"""


def marked(place, stop, *flags):
    own = ["--checkpoint-format=marker:DONE", "--resume-args={path}", *flags]
    return [f"--checkpoint-dir={place.url}/run", *own, "python", "-c", MARKED, stop]


def steps(box, key="job"):
    return [row["step"] for row in box.curve("--key", key)]


def test_only_a_complete_save_is_resumed_from_and_no_byte_of_it_moves(box, bucket):
    assert box.exec(*marked(bucket, 7), code=1).stderr.count("has no checkpoint at") == 1
    assert box.exec(*marked(bucket, 27, "--keep=1"), code=1).stdout.startswith("from 0\n")
    again = box.exec(*marked(bucket, 22, "--keep=1"), code=1)

    assert again.stdout.startswith(f"from 20 {bucket.url}/run/step-20 sample-at-")
    assert steps(box) == list(range(1, 23))
    assert [c["address"] for c in box.checkpoints()] == [f"{bucket.url}/run/step-20"]
    assert len(bucket.objects.walk("run")) == 7
    assert bucket.find("/model") == []
    assert json.loads(bucket.objects.read("respot.json")) == {"format": 2}
    box.respot("checkpoints", "get", *box.store, "--key=job", "--to=got")
    assert (box.dir / "got/step-20/model").read_text() == "20"


def test_a_save_that_a_killed_attempt_never_saw_counts_and_a_deleted_one_does_not(box, s3):
    def in_one_second(request, forward):
        """A bucket's times are whole seconds by its own clock, so they may order nothing."""
        status, headers, body = forward(request)
        if "/run" in unquote(request.path):
            body = re.sub(rb"(?<=<LastModified>)[^<]+", b"2100-01-01T00:00:00Z", body)
        return status, headers, body

    s3.proxy.fault = in_one_second
    box.exec(*marked(s3, 10), code=1)
    attempt = box.start_exec(*marked(s3, 14), env={"IDLE": "60"})
    attempt.expect("idle")
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    for name in ("model", "DONE"):
        s3.objects.write(f"run/step-20/{name}", b"20")
    assert "from 20" in box.exec(*marked(s3, 20), code=1).stdout

    s3.objects.delete(["run/step-20/model", "run/step-20/DONE"])
    again = box.exec(*marked(s3, 10), code=1)
    assert "from 10" in again.stdout
    assert "cannot resume from step 20" in again.stderr

    s3.objects.delete(["run/step-10/DONE"])
    assert "will not train from nothing" in box.exec(*marked(s3, 10), code=78).stderr


def test_an_unsent_save_and_an_unseen_one_are_both_recorded_whole(box, s3):
    def refuse(request, forward):
        return None if "/checkpoints/" in request.path else forward(request)

    s3.proxy.fault = refuse
    attempt = box.start_exec(*marked(s3, 14), env={"IDLE": "60"})
    until(lambda: list(box.dir.rglob("synced.zip")), "the note of step 10")
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    s3.proxy.heal()
    for name in ("model", "DONE"):
        s3.objects.write(f"run/step-20/{name}", b"20")

    assert "from 20" in box.exec(*marked(s3, 20), code=1).stdout
    box.respot("checkpoints", "get", *box.store, "--key=job", "--step=10", "--to=got")
    assert (box.dir / "got/step-10/model").read_text() == "10"


def test_a_save_is_progress_and_old_ones_are_named_and_never_taken(box, s3):
    for name in ("model", "DONE"):
        s3.objects.write(f"run/step-90/{name}", b"90")
    first = box.exec(*marked(s3, 3, "--retries=1"), code=75)
    second = box.exec(*marked(s3, 10, "--retries=1"), code=75)

    assert "has step-90 from before this task began. It starts from nothing" in first.stderr
    assert second.stdout.startswith("from 0\n")
    assert "from 10" in box.exec(*marked(s3, 10, "--retries=1"), code=1).stdout


def test_two_running_tasks_may_not_share_an_address(box, s3):
    attempt = box.start_exec(*marked(s3, 1), env={"IDLE": "60"})
    attempt.expect("idle")
    refusal = box.exec(*marked(s3, 1), key="other", code=78).stderr
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75
    assert "the task job is running, and saves to" in refusal


def test_nor_may_two_tasks_of_a_pipeline(box):
    text = "name: p\ntasks:\n  t: {matrix: {lr: [1, 2]}, run: x, checkpoint: {dir: '%s'}}"
    box.pipeline(text % "gs://bucket/run")
    assert '3: "t[lr=1]" and "t[lr=2]" both save to gs://' in box.respot("graph", code=2).stderr
    box.pipeline(text % "gs:/bucket/{{ lr }}")
    assert "is not a path, or an address" in box.respot("graph", code=2).stderr
    box.pipeline(text % "gs://bucket/{{ lr }}")
    assert len(box.keys()) == 2


OWN_LOOP = """
import os, time, respot
from respot.store.backends.bucket import Bucket
task, node = respot.current(), os.environ["NODE_RANK"]
print("from", task.resume_from and Bucket(task.resume_from).read(node), flush=True)
while not task.resume_from:
    if task.should_save():
        with task.checkpoint(7) as address:
            Bucket(address).write(node, node.encode())
            while len(Bucket(address).walk("")) < 2:  # in place of the ranks' barrier
                time.sleep(0.01)
    time.sleep(0.01)
"""


def test_the_nodes_of_an_own_loop_save_there_at_a_notice(box, s3):
    def start():
        flags = [f"--checkpoint-dir={s3.url}/run", "--nodes=2"]
        return [box.start_exec(*flags, f"--node-rank={n}", "python", "-c", OWN_LOOP) for n in "01"]

    nodes = start()
    for node in nodes:
        node.expect("from None")
    nodes[1].signal(signal.SIGTERM)
    assert [node.wait() for node in nodes] == [75, 75]

    nodes = start()
    assert [node.wait() for node in nodes] == [0, 0]
    assert [f"from b'{n}'" in node.output for n, node in enumerate(nodes)] == [True, True]


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("kind", "twice"),
    [("orbax", []), pytest.param("lightning", [11, 12, 13], marks=pytest.mark.thorough)],
)
def test_a_real_trainer_ends_as_if_it_was_never_interrupted(box, s3, kind, twice):
    box.add("to_bucket.py", "signals.py")

    def run(key, code=0):
        flags = [f"--checkpoint-dir={s3.url}/{key}", f"--output={key}", "--resume-args={path}"]
        flags.append(f"--env=PYTHONPATH={TOOLS / 's3fs'}")
        box.exec(*flags, "python", "to_bucket.py", kind, key=key, code=code)

    run("undisturbed")
    (box.probe / "steps").unlink()
    (box.probe / "signals").write_text("step-13:TERM")
    run("interrupted", 75)
    run("interrupted")

    weights = [
        (box.dir / key / "weights.json").read_text() for key in ("undisturbed", "interrupted")
    ]
    assert weights[0] == weights[1]
    assert box.curve("--key=interrupted") == box.curve("--key=undisturbed")
    done = list(map(int, box.lines("steps")))
    assert sorted({step for step in done if done.count(step) > 1}) == twice
