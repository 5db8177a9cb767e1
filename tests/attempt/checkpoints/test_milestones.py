"""Saves that `keep.every` wants, and that come faster than the store takes them."""

import signal
import threading

SAVER = """
import sys, time, respot
task = respot.current()
for step in range(1, 41):
    with task.checkpoint(step) as folder:
        (folder / "model").write_text(str(step))
print("saved", flush=True)
while sys.argv[1:] and not task.should_save():
    time.sleep(0.01)
"""


def hold_files(s3):
    def fault(request, forward):
        if request.method == "PUT" and "/files/" in request.path:
            released.wait()
        return forward(request)

    released, s3.proxy.fault = threading.Event(), fault
    return released


def test_each_is_stored(box):
    box.exec("--keep-every=2", "--keep=1", "python", "-c", SAVER)

    assert {one["step"] for one in box.checkpoints()} >= {*range(2, 41, 2)}


def test_those_that_a_notice_leaves_no_time_for_are_named(box, s3):
    released = hold_files(s3)
    attempt = box.start_exec("--keep-every=10", "python", "-c", SAVER, "wait")
    attempt.expect("saved")
    attempt.signal(signal.SIGTERM)
    attempt.expect("the command has")
    released.set()

    assert attempt.wait() == 75
    stored = {one["step"] for one in box.checkpoints()}
    assert 40 in stored and 30 not in stored
    for step in {10, 20, 30} - stored:
        assert f"step {step} was to be kept, and is not stored" in attempt.output


def test_a_save_that_the_grace_is_too_short_for_is_named_in_time(box, s3):
    released = hold_files(s3)
    attempt = box.start_exec("--grace=2", "python", "-c", SAVER, "wait")
    attempt.expect("saved")
    attempt.signal(signal.SIGTERM)
    attempt.expect("the grace is nearly over, and step 40 is not in the store yet")
    released.set()

    assert attempt.wait() == 75
