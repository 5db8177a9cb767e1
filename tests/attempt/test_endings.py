import signal

import psutil
import pytest

from tests.sandbox import until

# A child, a grandchild that ignores SIGTERM, and a daemon in a session of its own.
BROOD = "sleep 1000 & (trap '' TERM; sleep 1000 & wait) & (setsid sleep 1000 &); "


def brood(box):
    return box.processes(lambda words: words[:1] == ["sleep"])


@pytest.mark.parametrize(
    ("script", "code"),
    [("exit 3", 3), ("kill -SEGV $$", 139), ("exit 69", 1), ("exit 75", 1), ("exit 76", 1)],
)
def test_with_no_retries_left_a_crash_gives_the_commands_code(box, script, code):
    box.exec("sh", "-c", script, code=code)

    assert box.status("--key", "job")["job"]["state"] == "failed"


def test_retries_are_counted_in_the_journal(box):
    for code in (75, 75, 9):
        box.exec("--retries", 2, "sh", "-c", "exit 9", code=code)


@pytest.mark.parametrize("code", [0, 3])
def test_an_attempt_ends_with_its_command_though_children_hold_its_output_open(box, code):
    box.exec("--grace", "1h", "sh", "-c", f"{BROOD} exit {code}", code=code)

    assert box.processes() == []


SAVES_AND_CRASHES = """
import os, respot
with respot.current().checkpoint({step}) as folder:
    (folder / "noise").write_bytes(os.urandom(8))
raise SystemExit(5)
"""


def test_a_trainer_that_saves_the_same_step_and_crashes_is_not_retried_for_ever(box):
    for code in (75, 75, 5):
        box.exec("--retries", 2, "python", "-c", SAVES_AND_CRASHES.format(step=10), code=code)


def test_progress_gives_the_retries_back(box):
    for step, code in [(1, 75), (2, 75), (3, 75), (3, 5)]:
        box.exec("--retries", 1, "python", "-c", SAVES_AND_CRASHES.format(step=step), code=code)


def test_a_hang_gives_124_once_its_retries_are_used(box):
    command = ["--retries", 1, "--stall-timeout", "0.3s", "sh", "-c", f"{BROOD} wait"]
    box.exec(*command, code=75)
    done = box.exec(*command, code=124)

    assert "no output, heartbeat or checkpoint" in done.stderr
    assert box.outcomes() == ["stalled", "stalled"]


@pytest.mark.parametrize("sign", ["print(n)", "task.heartbeat('loader', n=n)", "task.log({}, n)"])
def test_signs_of_life_hold_off_the_stall_timeout(box, sign):
    script = f"""
import respot, time
task = respot.current()
for n in range(60):
    {sign}
    time.sleep(0.05)
"""
    box.exec("--stall-timeout", 2, "python", "-c", script)


def test_start_up_has_an_allowance_of_its_own_until_the_first_row(box):
    script = """
import respot, time
time.sleep(1)
respot.current().log({"loss": 1}, step=1)
time.sleep(1000)
"""
    box.exec("--stall-timeout", 0.3, "--startup-timeout", "1h", "python", "-c", script, code=124)

    assert box.curve("--key", "job") == [{"step": 1, "metrics": {"loss": 1}}]


def test_past_its_timeout_a_trainer_gets_to_save(box):
    box.add("trainer.py")
    box.exec("--timeout", 3, "python", "trainer.py", "--hold-at", 3, code=124)

    [attempt] = box.attempts()
    assert (attempt["outcome"], attempt["saved"]) == ("timed out", 3)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-program"], 'cannot run "no-such-program"'),
        (["sh", "-c", "no-such-program"], "did not find a program"),
        (["--secret", "TOKEN", "true"], "the secret TOKEN is not set"),
        (["--store", "/dev/null/store", "true"], "cannot use the store"),
        (["--checkpoint-dir", ".", "true"], "a folder to themselves"),
        (["--code", "0" * 32, "true"], "respot render --upload"),
    ],
)
def test_a_set_up_error_gives_78_and_is_not_retried(box, command, message):
    assert message in box.exec("--retries", 5, *command, code=78).stderr


@pytest.mark.parametrize("name", ["output", "earlier"])
def test_a_workdir_with_somebody_elses_files_is_not_emptied(box, name):
    precious = box.write(f"mine/{name}/thesis.txt", "three years")
    box.exec("--workdir", "mine", "true", code=78)

    assert precious.read_text() == "three years"


@pytest.mark.parametrize("victim", ["entrypoint", "reaper"])
def test_no_process_is_left_when_respot_itself_is_killed(box, victim):
    attempt = box.start_exec("sh", "-c", f"{BROOD} wait")
    until(lambda: len(brood(box)) == 3, "the command's processes to start")
    entrypoint = psutil.Process(attempt.pid)
    (entrypoint if victim == "entrypoint" else entrypoint.children()[0]).kill()

    assert attempt.wait() == (-signal.SIGKILL if victim == "entrypoint" else 137)
    box.wait_until_idle()
    assert list(box.temporary.iterdir()) == []


def test_a_finished_key_does_not_run_again_but_still_gives_its_output(box):
    command = ["sh", "-c", 'echo run >> "$PROBE/runs"; echo 42 > "$RESPOT_OUTPUT_DIR/answer"']
    box.exec("--output", "first", *command)
    done = box.exec("--output", "second", *command)

    assert "already finished" in done.stderr
    assert box.lines("runs") == ["run"]
    assert (box.dir / "second/answer").read_text() == "42\n"


@pytest.mark.e2e
def test_a_save_that_the_crash_itself_writes_is_no_progress(box):
    script = """
import os, zipfile
try:
    raise MemoryError
finally:
    with zipfile.ZipFile(os.environ["RESPOT_CHECKPOINT_DIR"] + "/last.pt", "w") as archive:
        archive.writestr("state", os.urandom(8))
"""
    for code in (75, 75, 1):
        box.exec("--retries", 2, "python", "-c", script, code=code)

    assert len(box.checkpoints()) == 3


@pytest.mark.e2e
def test_a_program_that_is_missing_after_training_is_no_set_up_error(box):
    box.add("trainer.py")
    box.exec("--retries", 1, "sh", "-c", "python trainer.py && no-such-program", code=75)


@pytest.mark.e2e
def test_max_time_ends_a_task_after_a_save_and_until_it_is_raised(box):
    box.add("trainer.py")
    command = ["--retries", 5, "python", "trainer.py", "--hold-at", 3]
    assert "used its max_time of 4" in box.exec("--max-time", 4, *command, code=124).stderr
    assert box.attempts()[0]["saved"] == 3

    box.exec("--max-time", 4, *command, code=124)
    assert len(box.lines("steps")) == 3
    assert "resumes from step 3" in box.exec("--max-time", "1h", *command).stderr
