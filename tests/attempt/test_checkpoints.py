import shutil
import signal

import pytest

from tests.sandbox import until

# Saves the steps that it is given, says where it resumed, and fails so that it can run again.
SAVER = """
import sys, respot
task = respot.current()
print("resumed", task.resume_from and (task.resume_from / "model").read_text())
for step in sys.argv[1:]:
    with task.checkpoint(int(step)) as folder:
        (folder / "model").write_text(f"model-{step}")
sys.exit(1)
"""


def save(box, *steps, flags=(), code=1):
    return box.exec(*flags, "python", "-c", SAVER, *steps, code=code)


def stored(box):
    return {f.read_text(): f for f in (box.dir / ".respot/store").rglob("model")}


def test_only_the_newest_checkpoints_are_kept(box):
    for step in (1, 2, 3):
        save(box, step, flags=["--keep", 2])

    assert sorted(stored(box)) == ["model-2", "model-3"]
    assert save(box).stdout == "resumed model-3\n"


def test_a_half_written_checkpoint_is_never_resumed_from(box):
    save(box, 1)
    dies = """
import os, respot
with respot.current().checkpoint(2) as folder:
    (folder / "model").touch()
    os._exit(1)
"""
    box.exec("python", "-c", dies, code=1)

    assert save(box).stdout == "resumed model-1\n"


@pytest.mark.parametrize(
    "damage",
    [lambda f: f.write_text("MODEL-2"), lambda f: f.write_text("mod"), lambda f: f.unlink()],
    ids=["flipped", "truncated", "missing"],
)
def test_a_damaged_checkpoint_falls_back_and_then_stops(box, damage):
    save(box, 1)
    save(box, 2)
    files = stored(box)
    damage(files["model-2"])
    done = save(box)
    assert done.stdout == "resumed model-1\n"
    assert "warning: cannot resume from step 2" in done.stderr

    damage(files["model-1"])
    done = save(box, code=78)
    assert done.stdout == ""
    assert "will not train from nothing" in done.stderr


def test_a_frozen_attempt_that_wakes_after_its_successor_commits_nothing(box):
    box.add("trainer.py")
    zombie = box.start_exec("python", "trainer.py", "--hold-at", 5)
    zombie.expect("holding")
    zombie.signal(signal.SIGSTOP)
    save(box, 100)
    zombie.signal(signal.SIGTERM)
    zombie.signal(signal.SIGCONT)

    assert zombie.wait() == 78
    assert "a newer attempt holds the key" in zombie.output
    assert save(box).stdout == "resumed model-100\n"


def test_a_store_that_stays_away_gives_69(box):
    script = 'echo ready; while [ ! -e "$PROBE/go" ]; do sleep 0.01; done'
    attempt = box.start_exec("--store", "../store", "--store-timeout", 0.2, "sh", "-c", script)
    attempt.expect("ready")
    shutil.move(box.top / "store", box.top / "unmounted")
    (box.probe / "go").touch()

    assert attempt.wait() == 69
    assert not (box.top / "store").exists()


def test_a_running_attempt_shows_its_step_and_heartbeats(box):
    script = """
import respot, signal
respot.current().log({"loss": 1}, step=7)
respot.current().heartbeat("loader", shard=3)
print("ready")
signal.pause()
"""
    attempt = box.start_exec("python", "-c", script)
    attempt.expect("ready")
    until(lambda: "shard=3" in box.respot("status", "--key", "job").stdout, "a heartbeat")

    status = box.status("--key", "job")["job"]
    assert (status["state"], status["heartbeat"]["step"]) == ("running", 7)
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    assert box.outcomes() == ["killed"]
