"""Processes that outlive a command which has succeeded, and may still be writing its output."""

from __future__ import annotations

import math
import os
import time

from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.workspace import Workspace
from respot.files.index import Changes
from respot.files.snapshot import OUTPUT, shown

_QUIET = 1.0  # for one that is between two files


class LateWriters:
    def __init__(self, workspace: Workspace, folders: TaskFolders) -> None:
        """Make it as the command exits."""
        self._workspace, self._folders = workspace, folders
        self._began = time.monotonic()
        self._changed: tuple[float, list[str]] = (-math.inf, [])
        folders.refresh()
        folders.on_changes.append(self._hear)

    def unfinished(self) -> list[str] | None:
        """What is being written of the files that the task passes on. None once all is quiet."""
        start = f"{os.path.realpath(self._workspace.output)}/"
        found = self._folders.open_files.writing()
        paths = {f"{OUTPUT}/{path[len(start) :]}" for path in found if path.startswith(start)}
        paths.update(filter(self._is_passed_on, self._folders.writing()))
        moment, changed = self._changed
        if paths or time.monotonic() - max(moment, self._began) < _QUIET:
            return sorted(map(shown, paths or changed))
        return None

    def _hear(self, changes: Changes) -> None:
        if paths := list(filter(self._is_passed_on, changes)):
            self._changed = (time.monotonic(), paths)

    def _is_passed_on(self, path: str) -> bool:
        output = self._workspace.output
        is_empty = not (output.is_dir() and any(output.iterdir()))
        return is_empty or self._workspace.roots.locate(path).is_relative_to(output)
