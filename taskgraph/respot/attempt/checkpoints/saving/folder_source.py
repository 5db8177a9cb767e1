"""Saves on the disk: those that the trainer announces, or else those that the folder shows."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator

from respot.attempt.checkpoints.saving.accounting import Accounting
from respot.attempt.checkpoints.saving.callback import CallbackSaves, OwnLoopSaves
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.source import Source
from respot.attempt.context import Context, Fields
from respot.attempt.workspace import Workspace
from respot.formats.checkpoints import parse_format
from respot.formats.contents import Contents, Save
from respot.trainer.channel import Message, checkpoint_name

_IDLE = 0.5  # Between saves, there is only a trainer's death to notice.
_LEAST_SHARE = 10  # Looking at a save that is going on takes at most a tenth of the time.


class FolderSource(Source):
    def __init__(
        self, context: Context, workspace: Workspace, folders: TaskFolders, *, is_shared: bool
    ) -> None:
        """Node 0 tidies a folder that `is_shared` with it, and it gives the warnings for all."""
        super().__init__(folders)
        self._finder, self._open_files = folders.finder, folders.open_files
        self._is_shared, self._next_look = is_shared, 0.0
        self._callback, self._own_loop = CallbackSaves(folders), OwnLoopSaves(context, folders)
        self._accounting = None if context.claim.node else Accounting(context, workspace, folders)

    @property
    def has_saves(self) -> bool:
        return not self._folders.is_watched or bool(self._finder.habits)

    def watch(self, is_wanted: bool, *, is_hooked: bool) -> None:
        self._folders.is_watched = is_wanted
        if not is_wanted:
            self._finder.stand_down()
            if self._accounting:
                self._accounting.expect_word(is_hooked=is_hooked)

    def hear(self, message: Fields) -> None:
        match message["event"]:
            case Message.HOOKED:
                self._callback.format = parse_format(message["format"])
            case Message.UNHOOKED if self._accounting and message.get("rearranged"):
                self._accounting.rearranged(self._folders.state.recent)
            case Message.CHECKPOINT:
                step = message["step"]
                self._own_loop.saved(checkpoint_name(step), step, message["seconds"])
            case Message.SAVED if message["name"]:
                name, step, seconds = message["name"], message["step"], message["seconds"]
                self._callback.saved(name, step, seconds, message["stage"])

    def poll(self) -> Iterator[Save | None]:
        if self._folders.is_watched:
            yield self._look()
        yield from (self._callback.take(), self._own_loop.take())

    def is_between_saves(self) -> bool:
        if not self._folders.is_watched:
            return True
        self._folders.refresh(thorough=True)
        self._open_files.check()
        now, died = time.monotonic(), self._open_files.last_death
        return self._finder.hurry(now, self._folders.writing, died)

    def finish(self, *, clean_exit: bool, finished: bool) -> Iterator[Save | None]:
        if self._folders.is_watched:
            yield self._finder.finish(time.monotonic(), clean_exit=clean_exit, finished=finished)
        yield from (self._callback.take(), self._own_loop.take())
        if self._accounting:
            self._accounting.finish(finished=finished)

    def passed_on(self, save: Save, contents: Contents) -> None:
        if self._accounting:
            self._accounting.stored(save, contents)

    def review(self) -> None:
        if self._accounting:
            self._accounting.poll()

    def tidy(self, needed: Collection[str]) -> None:
        if not self._is_shared:
            self._own_loop.tidy(needed)

    def _look(self) -> Save | None:
        began = time.monotonic()
        if began < self._next_look + (0 if self._finder.is_saving else _IDLE):
            return self._finder.hand_over()
        self._open_files.check()  # After the scan, so that no death is dated before its files.
        save = self._finder.look(began, self._folders.writing, self._open_files.last_death)
        self._next_look = began + min(1, _LEAST_SHARE * (time.monotonic() - began))
        return save
