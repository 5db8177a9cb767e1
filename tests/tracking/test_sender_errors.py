"""A sender that goes wrong says why, and fails no task."""

import queue
from contextlib import closing

import pytest

from respot.settings.tracking import TrackingSettings
from respot.tracking.sender_process import SenderProcess

IN_A_THREAD = "import threading as t; (own := t.Thread(target=lambda: 1 / 0)).start(); own.join()"


def broken_library(box, source):
    box.write("broken/tensorboard/__init__.py", source)
    return {"PYTHONPATH": str(box.dir / "broken")}


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise KeyError('odd')", "KeyError: 'odd'"),
        ("raise SystemExit('enough')", "SystemExit: enough"),
        (IN_A_THREAD, "the sender died: ZeroDivisionError: division by zero"),
        ("import os; os.kill(os.getpid(), 9)", "the sender died of signal 9"),
    ],
)
def test_the_cause_reaches_the_attempt_and_sync(box, source, cause):
    box.add("curve.py")
    env = broken_library(box, source)
    done = box.exec(
        "--tensorboard-dir=boards", "--wandb-mode=disabled", "python", "curve.py", env=env
    )

    assert f"cannot send to tensorboard: {cause}" in done.stderr
    assert f"tensorboard: {cause}" in box.respot("sync", "--key=job", env=env, code=1).stdout


@pytest.mark.e2e
def test_debug_shows_its_tracebacks_and_what_it_prints(box):
    box.add("curve.py")
    env = broken_library(box, "print('chatter'); raise KeyError('odd')")
    quiet = box.exec("--tensorboard-dir=b", "--wandb-mode=disabled", "python", "curve.py", env=env)
    running = box.start("sync", "--key=job", env=env | {"RESPOT_DEBUG": "1"})
    said, _ = running.process.communicate()

    assert "chatter" not in quiet.stderr + quiet.stdout
    assert "sender: chatter" in said
    assert "sender: Traceback" in said


def test_an_error_in_hearing_a_report_is_reported(box):
    problems = queue.SimpleQueue()

    def report(tracker, state, problem):
        problems.put(problem)
        raise KeyError("deaf")

    store, settings = str(box.dir / "store"), TrackingSettings()
    sender = SenderProcess(
        store, "k", settings, ["tensorboard"], box.env, box.dir, report, once=True
    )
    with closing(sender):
        problems.get()
        assert problems.get() == "cannot follow the sender: KeyError: 'deaf'"
