"""Starting a sender, hearing its reports, and being rid of it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from respot.settings.flags import to_values
from respot.settings.tracking import TrackingSettings
from respot.tracking.wandb.environment import without_conflicts

# Called with a tracker's name, its state (sending, sent or failing) and an error.
Report = Callable[[str, str, str], None]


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
        """`folder` is scratch space. With `once` it sends what the store has, and ends."""
        ours = {"WANDB_MODE": "online", "WANDB_DIR": str(folder), "WANDB_DATA_DIR": str(folder)}
        inherited = {
            name: value
            for name, value in without_conflicts(environment).items()
            if name not in ("WANDB_RUN_ID", "WANDB_NAME", "WANDB_RESUME")
        }
        self._process = subprocess.Popen(
            [sys.executable, "-m", "respot.tracking.sender"],
            cwd=folder,  # `-m` imports from here, so it must not be the user's folder.
            env=settings.variables | inherited | ours,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            text=True,
        )
        with suppress(OSError):  # The trainer comes first.
            os.setpriority(os.PRIO_PROCESS, self._process.pid, 0 if once else 5)
        job = {"store": store, "key": key, "settings": to_values(settings), "trackers": trackers}
        self.tell(json.dumps({**job, "once": once}))

        def hear() -> None:
            for line in self._process.stdout or ():
                report(*json.loads(line))

        self._hearing = threading.Thread(target=hear, daemon=True)
        self._hearing.start()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(line + "\n")
            self._process.stdin.flush()

    def wait(self, seconds: float | None) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def close(self) -> None:
        with suppress(psutil.Error):
            children = psutil.Process(self._process.pid).children(True) if self.is_running else []
            self._process.kill()
            for child in children:
                child.kill()
        self._process.wait()
        self._hearing.join(1)
