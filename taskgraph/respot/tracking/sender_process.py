"""Starting a sender, hearing its reports, and being rid of it."""

from __future__ import annotations

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.notice_signals import NOTICE_SIGNALS
from respot.settings.flags import to_values
from respot.settings.tracking import TrackingSettings
from respot.tracking.wandb.environment import without_conflicts

# Called with a tracker's name, its state (sending, sent or failing) and an error. Or "stopped",
# when a run was stopped there, and then with some text if it was so when it was opened.
Report = Callable[[str, str, str], None]
_log = logging.getLogger(__name__)


class SenderProcess:
    def __init__(
        self,
        store: str,
        key: str,
        settings: TrackingSettings,
        trackers: Sequence[str],
        environment: Mapping[str, str],
        folder: Path,
        report: Report,
        *,
        once: bool,
    ) -> None:
        """`environment` is for the trackers, and `folder` is scratch space.

        With `once` it sends what the store has, and ends.
        """
        ours = {"WANDB_MODE": "online", "WANDB_DIR": str(folder), "WANDB_DATA_DIR": str(folder)}
        inherited = {
            name: value
            for name, value in without_conflicts(environment).items()
            if name not in ("WANDB_RUN_ID", "WANDB_NAME", "WANDB_RESUME")
        }
        inherited = settings.variables | inherited | ours
        # It starts with our own variables, by which we reach the store.
        at_start = {name: value for name, value in os.environ.items() if "WANDB_" not in name}
        at_start |= {name: inherited[name] for name in ("PYTHONPATH",) if name in inherited}
        # Slurm and systemd signal every process. These wait until it has started, and ignores them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, NOTICE_SIGNALS)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "respot.tracking.sender"],
                cwd=folder,  # `-m` imports from here, so it must not be the user's folder.
                env=at_start,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                errors="replace",
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        with best_effort("putting the trainer before the sender", OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, 0 if once else 5)
        job = {"store": store, "key": key, "settings": to_values(settings), "trackers": trackers}
        self.tell(
            json.dumps({**job, "folder": str(folder), "once": once, "environment": inherited})
        )
        self._report, self._unsent = report, list(trackers)
        self._last_line, self._is_killed = "", False
        self._reading = threading.Thread(target=self._read_stderr, daemon=True)
        self._hearing = threading.Thread(target=self._hear, daemon=True)
        self._reading.start()
        self._hearing.start()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def tell(self, line: str) -> None:
        assert self._process.stdin
        with best_effort("telling the sender", OSError):  # Its death is reported by `_hear`.
            self._process.stdin.write(line + "\n")
            self._process.stdin.flush()

    def wait(self, seconds: float | None) -> None:
        with suppress(subprocess.TimeoutExpired):  # The caller asks `is_running`.
            self._process.wait(seconds)

    def close(self) -> None:
        if self.is_running:
            self._is_killed, children = True, []
            with best_effort("listing the sender's children", psutil.Error):
                children = psutil.Process(self._process.pid).children(True)
            self._process.kill()
            for child in children:
                with suppress(psutil.Error):  # It may have ended with its parent.
                    child.kill()
        self._process.wait()
        self._hearing.join(2)

    def _hear(self) -> None:
        for line in self._process.stdout or ():
            try:
                tracker, state, problem = json.loads(line)
                self._report(tracker, state, problem)
                if state == "sent":
                    self._unsent.remove(tracker)
            except Exception as error:  # Reading goes on, or the sender would block on its pipe.
                _log.debug("cannot follow the sender's report %r", line, exc_info=True)
                self._fail(f"cannot follow the sender: {cause_of(error)}")
        code = self._process.wait()
        if self._is_killed and code == -signal.SIGKILL:
            return
        self._reading.join(0.5)  # A child of the sender may keep its stderr open.
        if code < 0:
            self._fail(f"the sender died of signal {-code}")
        elif code:
            self._fail(f"the sender died: {self._last_line or f'exit {code}'}")

    def _read_stderr(self) -> None:
        for line in filter(None, map(str.rstrip, self._process.stderr or ())):
            self._last_line = line
            _log.debug("sender: %s", line)

    def _fail(self, problem: str) -> None:
        for tracker in self._unsent:
            with best_effort(f"reporting that {problem}", Exception):  # No task fails for this.
                self._report(tracker, "failing", problem)


def cause_of(error: BaseException) -> str:
    """One line. An unexpected error's message may say little without its type."""
    text = str(error).strip().partition("\n")[0]
    if text and isinstance(error, RespotError | OSError):
        return text
    return f"{type(error).__name__}: {text}".removesuffix(": ")
