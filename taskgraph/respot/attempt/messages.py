"""The entrypoint's end of the channel to `respot.current()`."""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Callable

from respot.attempt.context import Context, Fields, Handlers
from respot.attempt.recording.recorder import Recorder
from respot.base import linux
from respot.trainer import channel
from respot.trainer.channel import Message

_FREE_EVERY = 1 << 20
_log = logging.getLogger(__name__)


class TrainerMessages:
    def __init__(self, context: Context, recorder: Recorder) -> None:
        self.last_message = time.monotonic()
        self._scratch, self._recorder = context.scratch, recorder
        self._handlers: dict[str, list[Callable[[Fields], object]]] = {}
        self._path = context.scratch / channel.EVENTS
        self._offset = self._freed = 0
        self._rows: list[bytes] = []
        self._path.touch()
        (context.scratch / channel.NOTICE).write_bytes(b"\0")
        self._read = os.open(context.scratch / channel.READ, os.O_WRONLY | os.O_CREAT)
        self.register(
            {
                Message.WARNING: lambda m: context.console.warn(m["text"]),
                Message.NOTICED: lambda _: context.notices.give("another node has a notice"),
            }
        )

    @property
    def step(self) -> int | None:
        return self._recorder.step

    def register(self, handlers: Handlers) -> None:
        for event, handler in handlers.items():
            self._handlers.setdefault(event, []).append(handler)

    def give_notice(self) -> None:
        with open(self._scratch / channel.NOTICE, "r+b") as file:
            file.write(b"\1")

    def drain(self) -> None:
        """Act on all that the command has reported."""
        if os.stat(self._path).st_size == self._offset:
            return
        with open(self._path, "r+b") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self.last_message = time.monotonic()
                self._handle(line)
            if self._offset - self._freed > _FREE_EVERY:
                linux.free_start(file.fileno(), self._offset)
                self._freed = self._offset
        self._keep_rows()
        os.pwrite(self._read, self._offset.to_bytes(8, "little"), 0)

    def _handle(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError:
            _log.debug("a writer was killed in the middle of this line: %r", line[:200])
            return
        if is_row := message["event"] == Message.ROW:
            self._rows.append(channel.row_in(line))
        if not is_row or len(self._rows) >= 1000:  # Rows go before the save that follows them.
            self._keep_rows()
        for handler in self._handlers.get(message["event"], ()):
            handler(message)

    def _keep_rows(self) -> None:
        if self._rows:
            self._recorder.rows.append(b"".join(self._rows))
            self._rows.clear()
