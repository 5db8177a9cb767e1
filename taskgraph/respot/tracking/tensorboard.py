"""A run in a TensorBoard folder."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from respot.journal.records import End
from respot.store.curve import Row
from respot.tracking.api import Run, Target, numbers_of


class TensorBoardRun(Run):
    def __init__(self, target: Target) -> None:
        assert target.settings.tensorboard
        shown = re.sub(r"[^\w=,.\[\]-]+", "-", target.name.display(target.label))[:100]
        folder = Path(target.settings.tensorboard.dir, f"{shown}-{target.name.base[:8]}")
        events = (
            e for f in folder.glob("*tfevents*") for e in LegacyEventFileLoader(str(f)).Load()
        )
        self.next_step = max((e.step + 1 for e in events if e.summary.value), default=0)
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
