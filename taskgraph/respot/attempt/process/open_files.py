"""Who in the command is writing: which files are open, and whether a trainer has died."""

from __future__ import annotations

import math
import time
from contextlib import suppress

import psutil

from respot.attempt.context import Context
from respot.attempt.process.tree import find_roles, is_working

_REFRESH = 2.0


class OpenFiles:
    def __init__(self, context: Context) -> None:
        self._root = psutil.Process(context.reaper[0].pid)
        self._trainers: list[psutil.Process] = []
        self._refreshed = -math.inf
        self.last_death = -math.inf

    def check(self) -> None:
        """Note whether a trainer has gone. Call it often: it dates the death."""
        now = time.monotonic()
        has_died = not all(map(is_working, self._trainers))
        if has_died:
            self.last_death = now
        if has_died or not self._trainers or now - self._refreshed > _REFRESH:
            found = find_roles(self._root, halt=False).trainers
            self._trainers, self._refreshed = list(filter(is_working, found)), now

    def writing(self) -> set[str]:
        """The real paths that any process of the command has open for writing."""
        paths: set[str] = set()
        with suppress(psutil.Error):  # Any of them may end meanwhile.
            for process in self._root.children(recursive=True):
                with suppress(psutil.Error, OSError):
                    # Only Linux tells the mode.
                    paths.update(
                        f.path for f in process.open_files() if getattr(f, "mode", "w") != "r"
                    )
        return paths
