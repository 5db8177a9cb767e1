"""Which source says when this trainer's checkpoints are complete."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from respot.attempt.checkpoints.callback import CallbackSource
from respot.attempt.checkpoints.own_loop import OwnLoopSource
from respot.attempt.checkpoints.source import CheckpointSource, Save
from respot.attempt.checkpoints.watched_folder import WatchedFolderSource
from respot.attempt.context import Context, Fields, Handlers
from respot.formats.checkpoints import AUTO
from respot.formats.folder_scan import name_pattern
from respot.trainer.channel import Message

_log = logging.getLogger(__name__)


class Destination(NamedTuple):
    """The uploader or, on a further node, what answers node 0."""

    offer: Callable[[Save], None]
    unsent: Callable[[], Collection[str]]


class Checkpoints:
    """Passes saves from the chosen sources on. The supervisor sees no more of them than this."""

    def __init__(
        self,
        context: Context,
        watched: WatchedFolderSource | None,
        own_loop: OwnLoopSource,
        to: Destination,
    ) -> None:
        """Of several nodes, only the first watches."""
        self.last_save: float | None = None
        self._context, self._watched, self._own_loop, self._to = context, watched, own_loop, to
        self._callback: CallbackSource | None = None
        self._is_own_loop = False
        heard = (Message.LISTENING, Message.HOOKED, Message.CHECKPOINT, Message.SAVED)
        self.handlers: Handlers = dict.fromkeys(heard, self._hear)

    @property
    def sources(self) -> list[CheckpointSource]:
        """The trainer's own word replaces the watched folder, unless a format is stated."""
        is_watched = not self._is_own_loop or self._context.settings.format is not AUTO
        first = self._callback or (self._watched if is_watched else None)
        return [first, self._own_loop] if first else [self._own_loop]

    @property
    def is_watching(self) -> bool:
        return self._watched in self.sources

    @property
    def is_exposed(self) -> bool:
        """Whether another save would overwrite a checkpoint that is not in the store yet."""
        return any(name and name_pattern(name) == name for name in self._to.unsent())

    def poll(self) -> None:
        self._pass_on(source.poll() for source in self.sources)

    def is_between_saves(self) -> bool:
        is_between = all(source.is_between_saves() for source in self.sources)
        self.poll()
        return is_between

    def finish(self, *, clean_exit: bool, finished: bool) -> None:
        self._pass_on(s.finish(clean_exit=clean_exit, finished=finished) for s in self.sources)

    def _hear(self, message: Fields) -> None:
        event = message["event"]
        self._is_own_loop |= event in (Message.LISTENING, Message.CHECKPOINT)
        if event == Message.CHECKPOINT:
            self._own_loop.saved(message["step"], message["seconds"])
        elif event == Message.HOOKED and self._watched and not self._callback:
            self._callback = CallbackSource(self._watched, message["format"])
        elif event == Message.SAVED and self._callback and message["name"]:
            self._callback.saved(message["name"], message["step"], message["seconds"])

    def _pass_on(self, saves: Iterable[Save | None]) -> None:
        for save in filter(None, saves):
            _log.debug("%s is complete, with %d files and folders", save.name, len(save.listing))
            self.last_save = time.monotonic()
            self._to.offer(save)
