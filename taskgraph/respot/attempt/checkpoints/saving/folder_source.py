"""Saves on the disk: those that the trainer announces, or else those that the folder shows."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

from respot.attempt.checkpoints.saving.accounting import Accounting
from respot.attempt.checkpoints.saving.callback import CallbackSaves, OwnLoopSaves
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.source import Source
from respot.attempt.context import Context, Fields
from respot.attempt.process.tree import is_working
from respot.attempt.workspace import Workspace
from respot.files.contents import Contents
from respot.formats.checkpoints import parse_format
from respot.formats.save import Save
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
        self._stepping, self._count = set[psutil.Process](), 0  # and their optimizers' last step
        self._callback, self._own_loop = (
            CallbackSaves(context, folders),
            OwnLoopSaves(context, folders),
        )
        self._accounting = None if context.claim.node else Accounting(context, workspace, folders)

    @property
    def has_saves(self) -> bool:
        return not self._folders.is_watched or bool(self._finder.usual)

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
            case Message.COPIED:
                self._own_loop.copied(message["token"])
            case Message.CHECKPOINT:
                self._own_loop.saved(checkpoint_name(message["step"]), message)
            case Message.SAVED if message["name"]:
                self._callback.saved(message["name"], message)
            case Message.OPTIMIZER:
                self._hear_step(message)

    def poll(self) -> Iterator[Save | None]:
        if self._folders.is_watched:
            yield self._look()
        yield from (*self._callback.take(), *self._own_loop.take())

    def is_between_saves(self) -> bool:
        if not self._folders.is_watched:
            return True
        self._folders.refresh(thorough=True)
        self._open_files.check()
        now, died = time.monotonic(), self._open_files.last_death
        return self._finder.hurry(now, died)

    def finish(self, *, clean_exit: bool, finished: bool) -> Iterator[Save | None]:
        if self._folders.is_watched:
            yield self._finder.finish(time.monotonic(), clean_exit=clean_exit, finished=finished)
        yield from (*self._callback.take(), *self._own_loop.take())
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

    def _hear_step(self, message: Fields) -> None:
        """Every rank may tell of one step. The first does so before any has gone on."""
        finder, is_first = self._finder, message["count"] != self._count
        self._count, roles = message["count"], finder.roles
        with suppress(psutil.Error):
            self._stepping.add(psutil.Process(message["pid"]))
        roles.least_size, roles.has_weights = max(roles.least_size, message["size"]), True
        if self._folders.is_watched:
            self._folders.refresh(thorough=True)
            finder.step(time.monotonic(), message["wrote"], is_first=is_first)

    def _look(self) -> Save | None:
        began = time.monotonic()
        if began < self._next_look + (0 if self._finder.burst else _IDLE):
            return self._finder.hand_over()
        self._open_files.check()  # After the scan, so that no death is dated before its files.
        self._stepping = set(filter(is_working, self._stepping))
        self._finder.has_steps = bool(self._stepping)
        save = self._finder.look(began, self._open_files.last_death)
        self._next_look = began + min(1, _LEAST_SHARE * (time.monotonic() - began))
        return save
