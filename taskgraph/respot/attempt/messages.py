"""What `respot.current()` and the hooks report, passed to whichever part has asked for it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable

from respot.attempt.context import Fields, Handlers
from respot.attempt.process.channel import Channel
from respot.attempt.recording.recorder import Recorder
from respot.base.secrets import masked
from respot.trainer import channel
from respot.trainer.channel import Message

_NO_PROGRESS = (Message.READ, Message.PYTHON, Message.PYTHON_ENDS, Message.TRAINS)


class TrainerMessages:
    def __init__(self, channel: Channel, recorder: Recorder, parts: Iterable[Handlers]) -> None:
        self._channel, self._recorder, self._rows = channel, recorder, list[bytes]()
        self._handlers: dict[str, list[Callable[[Fields], object]]] = {}
        for event, handler in (pair for part in parts for pair in part.items()):
            self._handlers.setdefault(event, []).append(handler)

    def drain(self) -> None:
        """Act on all that the command has reported."""
        self._channel.drain(self._handle)
        self._keep_rows()

    def _handle(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError:  # A full disk or a kill has cut a line, and the next has joined it.
            if (start := line.rfind(channel.LINE_START)) > 0:
                self._handle(line[start:])
            else:
                self._recorder.garbled += 1
            return
        if message["event"] not in _NO_PROGRESS:
            self._recorder.last_message = time.monotonic()
        if is_row := message["event"] == Message.ROW:
            row = message["row"]
            safe = {name: masked(row[name]) for name in ("metrics", "script") if name in row}
            is_safe = all(safe[name] == row[name] for name in safe)
            row |= safe
            self._rows.append(channel.row_in(line) if is_safe else channel.line_of(row))
        if not is_row or len(self._rows) >= 1000:  # Rows go before the save that follows them.
            self._keep_rows()
        for handler in self._handlers.get(message["event"], ()):
            handler(message)

    def _keep_rows(self) -> None:
        if self._rows:
            self._recorder.rows.append(b"".join(self._rows))
            self._rows.clear()
