"""Seeing what respot decides, and its own faults."""

import re
import signal

import pytest

NANO = ["--checkpoint-dir", "out", "python", "nano.py"]
# Python runs this at each start. In the entrypoint, it makes one kind of file raise when opened.
FAULT = """
import os, sys, threading

def fail(event, arguments):
    is_main = threading.current_thread() is threading.main_thread()
    if event == "open" and os.environ["FILE"] in str(arguments[0]):
        if is_main == (os.environ["THREAD"] == "main") and not os.path.exists("failed"):
            os.mkdir("failed")
            raise ZeroDivisionError("injected")

if "exec" in sys.argv:
    sys.addaudithook(fail)
"""


@pytest.mark.parametrize(("flags", "env"), [(["--debug"], {}), ([], {"RESPOT_DEBUG": "1"})])
def test_debug_shows_decisions_and_signals_and_the_log_keeps_them(box, flags, env):
    box.add("nano.py")
    attempt = box.start_exec(*flags, *NANO, env=env)
    attempt.expect("idle")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75

    for text in (attempt.output, box.respot("logs", "--key=job").stdout):
        assert re.search(r"respot: debug .* ckpt\.pt is complete", text)
        assert re.search(r"respot: debug .* SIGTERM to process \d+ \(nano\.py\)", text)


def test_without_it_there_is_no_debug_line(box):
    assert "debug" not in box.exec("true", env={"RESPOT_DEBUG": "0"}).stderr


def with_fault(box, file, thread, *command):
    box.add("saver.py", "nano.py")
    box.write("fault/sitecustomize.py", FAULT)
    env = {"PYTHONPATH": str(box.dir / "fault"), "FILE": file, "THREAD": thread}
    attempt = box.start_exec("--grace=3", *command, env=env)
    output = attempt.process.stdout.read()  # `wait` would refuse a traceback.
    attempt.process.stdout.close()
    return attempt.process.wait(), output


@pytest.mark.e2e
def test_a_thread_that_dies_is_reported_and_ends_the_attempt_with_its_checkpoint(box):
    saver = ["python", "saver.py", 1, "wait:never"]
    code, output = with_fault(box, "checkpoints/000001/files", "other", *saver)

    assert (code, "ZeroDivisionError: injected" in output) == (75, True)
    assert "respot failed with ZeroDivisionError" in box.attempts()[0]["reason"]
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [1]


def test_a_fault_in_the_main_thread_is_a_recorded_failure(box):
    # A trainer that says nothing of its saves is looked at for as long as it runs.
    code, output = with_fault(box, "/cmdline", "main", *NANO)

    assert (code, "this is a fault in respot" in output) == (1, True)
    assert box.outcomes() == ["failed"]
