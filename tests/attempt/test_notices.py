import signal
import time
from contextlib import suppress

import psutil
import pytest

from tests.sandbox import until

PUBLISH = 'touch "$PROBE/published"'


def interrupt(box, *arguments, cue="ready", number=signal.SIGTERM):
    attempt = box.start_exec(*arguments)
    attempt.expect(cue)
    attempt.signal(number)
    assert attempt.wait() == 75, attempt.output
    return attempt.output


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
)
def test_exit_zero_after_a_notice_is_not_success(box, number):
    box.add("polite.py")
    interrupt(box, "python", "polite.py", number=number)

    assert box.lines("saved") == ["SIGTERM worker=True"]
    assert box.status("--key", "job")["job"]["state"] == "stopped"


@pytest.mark.parametrize(
    "script",
    [
        f"python polite.py && {PUBLISH}",
        f"python polite.py; {PUBLISH}",
        f"(python polite.py || true) && {PUBLISH}",
        f"python polite.py & wait; {PUBLISH}",
        f"bash wrapper.sh && {PUBLISH}",
        f"timeout 100 python polite.py && {PUBLISH}",
        f"yes | python polite.py && {PUBLISH}",
        "make train publish",
    ],
)
def test_only_the_trainer_is_signalled_and_nothing_starts_after_it(box, script):
    box.add("polite.py")
    box.write("wrapper.sh", f"trap 'echo bye' EXIT\npython polite.py\n{PUBLISH}\n")
    recipe = PUBLISH.replace("$", "$$")
    (box.dir / "Makefile").write_text(f"train:\n\tpython polite.py\npublish:\n\t{recipe}\n")
    interrupt(box, "sh", "-c", script)

    assert box.lines("saved") == ["SIGTERM worker=True"]
    assert not (box.probe / "published").exists()


@pytest.mark.parametrize(
    "reader", ["tee copy.log", "python -c 'import sys\nfor l in sys.stdin: print(l.strip())' | cat"]
)
def test_whatever_reads_the_trainer_through_a_pipe_is_spared(box, reader):
    box.add("polite.py")
    output = interrupt(box, "sh", "-c", f"python polite.py | {reader} && {PUBLISH}")

    assert "last words" in output
    assert not (box.probe / "published").exists()


@pytest.mark.parametrize("has_left", [False, True])
def test_a_signal_to_every_process_is_not_sent_again_however_late_the_reaper_is(box, has_left):
    script = f"""
import os, pathlib, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
print("ready")
signal.sigwait([signal.SIGTERM])
print("heard")
{has_left} or signal.sigwait([signal.SIGUSR1])
pathlib.Path("out/step-7.txt").write_text("7")
os._exit(signal.SIGTERM in signal.sigpending())
"""
    attempt = box.start_exec("--checkpoint-dir", "out", "python", "-c", script)
    attempt.expect("ready")
    [reaper] = box.processes(lambda words: "respot.attempt.process.reaper" in words)
    [trainer] = reaper.children()
    reaper.suspend()
    threads = [psutil.Process(thread.id) for thread in reaper.threads()]
    until(lambda: {thread.status() for thread in threads} == {"stopped"}, "the reaper to stop")
    trainer.terminate()
    attempt.expect("heard")
    until(lambda: not has_left or trainer.status() == "zombie", "the trainer to leave")
    reaper.terminate()
    attempt.signal(signal.SIGTERM)
    attempt.expect("the command has")
    time.sleep(0.3)  # This is the lateness.
    reaper.resume()
    with suppress(psutil.NoSuchProcess):
        trainer.send_signal(signal.SIGUSR1)

    assert attempt.wait() == 75
    assert "step 7 is in the store" in attempt.output


def test_a_loop_that_uses_respot_saves_and_publishes_nothing(box):
    box.add("trainer.py")
    script = f"python trainer.py --hold-at 7; {PUBLISH}"
    output = interrupt(box, "sh", "-c", script, cue="holding")

    assert "step 7 is in the store after" in output
    assert not (box.probe / "published").exists()


def test_a_script_that_only_logs_still_gets_sigterm(box):
    script = (
        "import respot, signal; respot.current().log({}, step=1); print('ready'); signal.pause()"
    )
    output = interrupt(box, "--grace", "1h", "python", "-c", script)

    assert "killed" not in output


def test_a_command_that_ignores_the_notice_is_killed_when_the_grace_ends(box):
    script = "trap '' TERM; python -c 'import signal; print(\"ready\"); signal.pause()'"
    output = interrupt(box, "--grace", "0.5", "sh", "-c", script)

    assert "still running, and is killed" in output


def test_a_second_ctrl_c_does_not_wait_for_the_grace(box):
    script = """
import signal, time
def slow(*_):
    time.sleep(0.5)
    print("still saving")
signal.signal(signal.SIGTERM, slow)
print("ready")
time.sleep(1000)
"""
    attempt = box.start_exec("--grace", "1h", "python", "-c", script)
    attempt.expect("ready")
    attempt.signal(signal.SIGINT)
    attempt.expect("still saving")
    attempt.signal(signal.SIGINT)

    assert attempt.wait() == 75


def test_a_time_limit_gives_a_notice_one_grace_before_it(box):
    done = box.exec("--time-limit", "1h1s", "--grace", "1h", "sleep", "1000", code=75)

    assert "the time limit is near" in done.stderr


def test_saves_that_would_not_fit_in_the_grace_get_a_warning(box):
    script = "import respot, time\nwith respot.current().checkpoint(1): time.sleep(0.2)"
    assert "a notice leaves 0.1 s" in box.exec("--grace", "0.1", "python", "-c", script).stderr
    assert "warning" not in box.exec("python", "-c", script, key="roomy").stderr


def test_interruptions_without_progress_ask_for_another_machine_and_then_give_up(box):
    def killed(*flags):
        attempt = box.start_exec(*flags, "sh", "-c", "echo ready; sleep 1000")
        attempt.expect("ready")
        attempt.signal(signal.SIGKILL)
        attempt.wait()

    killed("--move-after", 2)
    killed("--move-after", 2)
    assert "should move to on-demand" in box.exec("--move-after", 2, "true", code=76).stderr
    killed("--give-up-after", 3)
    assert "3 times in a row" in box.exec("--give-up-after", 3, "true", code=1).stderr
