"""Finds the large files of a save that is not complete yet, so that they can go up early."""

from __future__ import annotations

import time
from collections.abc import Callable

from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.uploading.early_upload import final_path
from respot.files.index import Changes
from respot.files.listing import Entry
from respot.files.snapshot import OUTPUT
from respot.formats.names import is_temporary

_SMALLEST = 1 << 20
_POLL = 0.03


class LargeFileFinder:
    def __init__(self, folders: TaskFolders, offer: Callable[[Entry, bool], None]) -> None:
        """`offer` is told whether the file is still growing."""
        self._folders, self._offer = folders, offer
        self._sizes: dict[str, int] = {}  # of the files to offer, when they were last looked at
        self._next_poll = 0.0
        folders.on_changes.append(self._note)

    def poll(self) -> None:
        if not self._sizes or (began := time.monotonic()) < self._next_poll:
            return
        state, is_open = self._folders.state, self._folders.writing()
        wanted = (state.files[path] for path in self._sizes if not state.only_grows(path))
        entries, before, self._sizes = sorted(wanted, key=lambda e: e.modified), self._sizes, {}
        for entry in entries:
            if entry.path in is_open:
                self._sizes[entry.path] = entry.size
                if entry.size > before[entry.path]:  # One of its full size is filled in any order.
                    self._offer(entry, True)
            elif entry.path in state.recent and state.is_current(entry):
                self._offer(entry, False)
        self._next_poll = began + max(_POLL, 5 * (time.monotonic() - began))

    def _note(self, changes: Changes) -> None:
        for path, entry in changes.items():
            if not entry or entry.size < _SMALLEST or path.startswith(f"{OUTPUT}/"):
                self._sizes.pop(path, None)
            elif not is_temporary(final_path(path)):
                self._sizes.setdefault(path, entry.size)
