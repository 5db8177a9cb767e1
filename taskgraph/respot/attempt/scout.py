"""Finds the large files of a save that is still going on, so that they can be sent early."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection
from pathlib import Path

from respot.files.listing import Entry, scan
from respot.formats.folder_scan import is_log, is_noise, is_temporary

_SMALLEST = 1 << 20
_POLL, _HURRIED_POLL = 0.5, 0.03
_OWN_PARTIAL = re.compile(r"^\.(step-\d+)\.[0-9a-f]+\.tmp/")


class Scout:
    def __init__(self, root: Path, offer: Callable[[Entry, bool], None]) -> None:
        """Call it before the command starts. `offer` is told whether the file is still growing."""
        self._root, self._offer = root, offer
        self._before = self._scan()
        self._offered = set(self._before)
        self._last_poll, self._cost, self._is_saving = 0.0, 0.0, False

    def poll(self, writing: Callable[[Path], Collection[str]], *, is_hurried: bool) -> None:
        began = time.monotonic()
        pause = _HURRIED_POLL if is_hurried or self._is_saving else _POLL
        if began - self._last_poll < max(pause, self._cost * (5 if is_hurried else 20)):
            return
        now = self._scan()
        self._offered.intersection_update(now)
        if fresh := now - self._offered:
            is_open, sizes = writing(self._root), {e.path: e.size for e in self._before}
            # A file that is closed now may have grown since the scan.
            closed = self._scan([entry.path for entry in fresh if entry.path not in is_open])
            for entry in sorted(closed, key=lambda entry: entry.modified):
                if entry in fresh:
                    self._offer(entry, False)
                    self._offered.add(entry)
            for entry in fresh:  # One that has its size from the start is filled in any order.
                if entry.path in is_open and entry.size > sizes.get(entry.path, entry.size):
                    self._offer(entry, True)
        self._before, self._is_saving = now, now != self._before
        self._last_poll, self._cost = began, time.monotonic() - began

    def _scan(self, paths: list[str] | None = None) -> set[Entry]:
        try:
            listing = scan(self._root, paths, skip=is_noise)
        except OSError:
            return set()
        large = (entry for entry in listing if entry.size >= _SMALLEST and not is_log(entry.path))
        return {entry for entry in large if not is_temporary(final_path(entry.path))}


def final_path(path: str) -> str:
    """`task.checkpoint` fills a folder under another name."""
    return _OWN_PARTIAL.sub(r"\1/", path)
