"""Watches the folder of a trainer that does not say when it has saved."""

from __future__ import annotations

import time

from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.source import CheckpointSource
from respot.formats.contents import Save

_IDLE = 0.5  # Between saves, there is only a trainer's death to notice.
_LEAST_SHARE = 10  # Looking at a save that is going on takes at most a tenth of the time.


class WatchedFolderSource(CheckpointSource):
    def __init__(self, folders: TaskFolders) -> None:
        self._folders, self._finder, self._open_files = folders, folders.finder, folders.open_files
        self._next_look = 0.0

    def poll(self) -> Save | None:
        began = time.monotonic()
        if began < self._next_look + (0 if self._finder.is_saving else _IDLE):
            return self._finder.hand_over()
        self._open_files.check()  # After the scan, so that no death is dated before its files.
        save = self._finder.look(began, self._folders.writing, self._open_files.last_death)
        self._next_look = began + min(1, _LEAST_SHARE * (time.monotonic() - began))
        return save

    def is_between_saves(self) -> bool:
        self._folders.refresh(thorough=True)
        self._open_files.check()
        now, died = time.monotonic(), self._open_files.last_death
        return self._finder.hurry(now, self._folders.writing, died)

    def finish(self, *, clean_exit: bool, finished: bool) -> Save | None:
        return self._finder.finish(time.monotonic(), clean_exit=clean_exit, finished=finished)
