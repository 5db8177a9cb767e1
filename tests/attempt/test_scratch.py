"""A temporary folder that is full, or is cleaned, costs no save and no row."""

import shutil
import signal

import pytest

from tests.sandbox import RESPOT, Running, until

pytestmark = pytest.mark.e2e

LOOP = """
import os, sys, time, respot
task = respot.current()
first, last = map(int, sys.argv[1:3])
for step in range(first, last + 1):
    task.log({"loss": step, "text": "x" * 100}, step=step)
    print("step", step)
    if step == 100:
        exec(os.environ["AT_100"])
    if task.should_save() or step == last:
        with task.checkpoint(step) as folder:
            (folder / "state").write_text(str(step))
"""


def test_on_a_full_disk_every_row_and_save_still_reaches_the_store(box):
    box.write("loop.py", LOOP)
    mount = 'mount -t tmpfs -o size=1m none "$TMPDIR" && exec "$@"'
    command = ["sh", "-c", "python loop.py 1 3000 && python loop.py 3001 3100"]
    env = box.env | {"AT_100": "os.system('cat /dev/zero > $TMPDIR/filler')"}
    attempt = [*RESPOT, "exec", "--key", "job", "--", *command]
    attempt = Running(["unshare", "-rm", "sh", "-c", mount, "sh", *attempt], cwd=box.dir, env=env)

    assert attempt.wait() == 0, attempt.output
    assert "No space left" in attempt.output
    assert [row["step"] for row in box.curve("--key", "job")] == list(range(1, 3101))
    assert box.checkpoints()[-1]["step"] == 3100
    assert "step 3000\n" in box.respot("logs", "--key", "job").stdout


def test_a_disk_that_is_full_at_the_start_ends_nothing_for_good(box):
    fill = 'mount -t tmpfs -o size=1m none "$TMPDIR"; head -c 1020k /dev/zero > "$TMPDIR/filler"'
    attempt = [*RESPOT, "exec", "--key", "job", "--store-timeout", "1s", "--", "true"]
    command = ["unshare", "-rm", "sh", "-ec", f'{fill}; exec "$@"', "sh", *attempt]
    attempt = Running(command, cwd=box.dir, env=box.env)

    assert attempt.wait() == 69, attempt.output
    assert "No space left" in attempt.output
    box.exec("true")


def test_after_a_cleaning_both_running_and_new_processes_are_heard_and_get_the_notice(box):
    box.write("loop.py", LOOP)
    wait = "while not os.path.exists(os.environ['PROBE'] + '/go'): time.sleep(0.01)"
    script = "python loop.py 1 200 && python loop.py 201 99999999"
    attempt = box.start_exec("sh", "-c", script, env={"AT_100": wait})
    attempt.expect("step 100")
    [scratch] = box.temporary.iterdir()
    scratch.rename(gone := box.top / "gone")
    shutil.rmtree(gone)
    until((scratch / "python/sitecustomize.py").exists, "respot to mend its folder")
    (box.probe / "go").touch()
    attempt.expect("step 300")
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75
    saved = box.attempts()[0]["saved"]
    assert saved >= 300
    assert [row["step"] for row in box.curve("--key", "job")] == list(range(1, saved + 1))
