"""`--hold-on-failure`."""

import signal

HOLD = "--hold-on-failure=30m"
FAILING = ["--", "sh", "-c", "echo clue > left.txt; exit 3"]


def test_a_task_that_has_failed_for_good_keeps_its_machine_until_a_signal(box):
    assert "kept" not in box.exec(HOLD, "--retries=1", *FAILING, code=75).stderr
    running = box.start_exec(HOLD, "--retries=1", *FAILING)
    running.expect("this machine is kept for 30 min")

    said = box.respot("status", "--key=job").stdout
    assert "job: failed" in said and "To get in:\n    ssh -t " in said and str(box.dir) in said
    running.signal(signal.SIGTERM)
    assert running.wait() == 3
    assert box.status("--key=job")["job"]["hold"] is None


def test_a_hold_ends_by_itself(box):
    assert "is kept" in box.exec("--hold-on-failure=0.5s", *FAILING, code=3).stderr
