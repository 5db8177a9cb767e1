"""Moving the entrypoint from a batch script into a step of its job.

Slurm warns only steps of a preemption. And once SIGTERM has ended the script's shell, Slurm kills
all else of the script at once, while a step gets KillWait.
"""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from respot.attempt.runtime import Notices
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.orchestrators.programs import ProgramError
from respot.orchestrators.slurm import client
from respot.orchestrators.slurm.own_job import END_VARIABLE, OwnJob

# Tells the entrypoint that it has been moved: as a whole, or into each task of the user's srun.
MOVED_VARIABLE, WHOLE, EACH_TASK = "RESPOT_SLURM_STEP", "whole", "each task"
_PATIENCE = 60.0


def run_in_a_step(notices: Notices, say: Callable[[str], None]) -> int | None:
    """This very command line, with the same files and variables. None if there is no step."""
    for pause in (0, 1.1):  # Slurm refuses a step that has the id of one in the same second.
        time.sleep(pause)
        if isinstance(result := _try_a_step(notices), int):
            return result
    say(
        f"warning: this runs in the batch script itself, as srun says: {result}. So a cancel or a "
        "preemption may leave it no time to save. Put `srun --ntasks=1` before `respot`"
    )
    return None


def run_in_each_task(
    srun: Sequence[str], command: Sequence[str], job: OwnJob, notices: Notices
) -> int:
    """Turn `respot exec -- srun COMMAND` into `srun respot exec -- COMMAND`."""
    if "respot exec" not in " ".join(command):
        is_contained = any(word.startswith("--container") for word in srun)
        own = ["respot", *sys.argv[1:]] if is_contained else _own_words()
        variable = f"{MOVED_VARIABLE}={EACH_TASK}"
        command = ["env", variable, *own[: -len(srun) - len(command)], *command]
    found = job.look()
    told = {END_VARIABLE: str(int(found.end))} if found and found.end else {}
    told[MOVED_VARIABLE] = WHOLE  # for a command that names the entrypoint itself

    def warn_the_tasks() -> None:
        """SIGTERM to srun would kill them. If the job is ending, they have had theirs."""
        with best_effort("passing on the notice", ProgramError):
            if (now := job.look()) and now.is_running:
                client.slurm("scancel", "--signal=TERM", job.id)

    try:
        words = [srun[0], "--kill-on-bad-exit=0", *srun[1:], *command]
        process = subprocess.Popen(words, env=os.environ | told)
    except OSError as error:
        raise RespotError(f'cannot run "{srun[0]}": {error.strerror}') from None
    return _wait(process, notices, warn_the_tasks)


def _try_a_step(notices: Notices) -> int | str:
    """Its exit code, or why there is none. An interactive step has all that the script has."""
    with (
        tempfile.TemporaryDirectory(prefix="respot-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as said,
        socket.socket(socket.AF_UNIX) as door,
    ):
        try:
            door.bind(path := f"{folder}/step")
            door.listen()
            start = [sys.executable, "-IS", str(Path(__file__).with_name("step_start.py")), path]
            words = ["srun", "--interactive", "--preserve-env", "--export=ALL", *start]
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
        except OSError as error:
            return str(error)
        deadline = time.monotonic() + _PATIENCE
        while not select.select([door], [], [], 0.05)[0]:
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                process.wait()
                said.seek(0)
                first = said.readline().decode(errors="replace").strip()
                return first.removeprefix("srun: error: ") or "nothing"
        with door.accept()[0] as line, line.makefile() as lines:
            pid = int(lines.readline())
            socket.send_fds(line, [b"."], [0, 1, 2])
            line.sendall(json.dumps([_own_words(), os.environ | {MOVED_VARIABLE: WHOLE}]).encode())

    def pass_on() -> None:
        with suppress(ProcessLookupError):
            os.kill(pid, notices.signal or signal.SIGTERM)

    return _wait(process, notices, pass_on)


def _wait(process: subprocess.Popen[bytes], notices: Notices, pass_on: Callable[[], None]) -> int:
    while not notices.signal and process.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    if process.poll() is None:
        pass_on()
    status = process.wait()
    return status if status >= 0 else 128 - status


def _own_words() -> list[str]:
    return [sys.executable, *sys.orig_argv[1:]]
