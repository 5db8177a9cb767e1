"""A run in a TensorBoard folder."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from respot.journal.records import End
from respot.store.curve.rows import Row
from respot.tracking.api import Run, Target, numbers_of
from respot.trainer.loggers.event_files import read_records


class TensorBoardRun(Run):
    def __init__(self, target: Target) -> None:
        assert target.settings.tensorboard
        shown = re.sub(r"[^\w=,.\[\]-]+", "-", target.name.display(target.label))[:100]
        folder = Path(target.settings.tensorboard.dir, f"{shown}-{target.name.base[:8]}")
        self.next_step = max(map(_step_after, folder.glob("*tfevents*")), default=0)
        self._folder = folder
        self._writer: Any = None

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if row.step >= self.next_step:
                self._writer = self._writer or EventFileWriter(str(self._folder))
                values = [Summary.Value(tag=k, simple_value=v) for k, v in numbers_of(row)]
                event = Event(wall_time=row.time, step=row.step, summary=Summary(value=values))
                self._writer.add_event(event)
                self.next_step = row.step + 1
        if self._writer:
            self._writer.flush()

    def close(self, end: End | None) -> None:
        if self._writer:
            self._writer.close()


def _step_after(path: Path) -> int:
    """Our steps only rise, so the last event tells."""
    last = deque(read_records(path), maxlen=2)  # A kill may have spoilt one.
    for record in reversed(last):
        with suppress(DecodeError):
            if (event := Event.FromString(record)).summary.value:
                return int(event.step) + 1
    return 0
