"""A task's curve: the rows of all its attempts, less those that a resume made void."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from respot.journal.records import Attempt, Checkpoint
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import rows_of
from respot.store.streams import StreamReader


@dataclass(frozen=True)
class Row:
    step: int
    time: float
    attempt: tuple[str, int]  # the key and number of the one that logged it
    metrics: dict[str, Any]


@dataclass(frozen=True)
class _FromScript:
    """What a copy of a `wandb.log` has beside its numbers. `trainer/wandb_lines.py` explains it."""

    line: int
    axis: str = ""
    rest: dict[str, Any] = field(default_factory=dict)  # media, and nested values as they were
    is_open: bool = False
    is_repeat: bool = False


@dataclass(frozen=True)
class StoredRow:
    step: int
    time: float
    metrics: dict[str, Any]
    role: str = ""
    script: _FromScript | None = None


def readers_of(store: Store, key: str, attempt: Attempt) -> list[StreamReader]:
    nodes = range(len(attempt.gang) or 1)
    return [StreamReader(store, key, attempt.number, rows_of(node)) for node in nodes]


class Curves:
    """Follows the rows of a line of attempts, by role. Rows that are taken are forgotten."""

    def __init__(
        self,
        store: Store,
        lineage: Sequence[tuple[str, Attempt]],
        first_wanted: Callable[[str], float] = lambda role: 0,
        *,
        copies: bool = True,
    ) -> None:
        """A role's rows before its `first_wanted` step take no memory.

        `copies` are those of what a script has logged to its own W&B run.
        """
        self._unread = [(key, one, readers_of(store, key, one)) for key, one in lineage]
        self._has_copies = copies
        # By role and step. Their steps may count anything, so a resume voids them by their time.
        self._copies: dict[str, dict[int, list[tuple[Row, bool]]]] = {}
        self._first_wanted = functools.cache(first_wanted)
        self._rows: dict[str, dict[int, Row]] = {}
        self._begun: tuple[str, int] | None = None
        self._unsure: set[str] = set()  # roles whose rows a resume from an unknown step may void
        self._last_step: dict[str, int] = {}  # by role, in the attempt that is being read
        self._has_stages, self._kept_until = False, 0.0

    @property
    def roles(self) -> list[str]:
        """An empty name for the task's curve, and each rank or role that has one of its own."""
        return sorted({*self._rows, *self._copies})

    def read(self) -> None:
        """Take in what has reached the store since the last call."""
        while self._unread:
            key, attempt, readers = self._unread[0]
            if self._begun != (key, attempt.number):
                self._begun = (key, attempt.number)
                self._resume(attempt.resumed)
            for segment in (segment for reader in readers for segment in reader.read()):
                for line in segment.splitlines():
                    self._add(json_records.decode(StoredRow, line), (key, attempt.number))
            if len(self._unread) == 1:
                return
            del self._unread[0]

    def take(self, role: str, below: float = math.inf) -> list[Row]:
        """One row a step, in order."""
        rows, copies, taken = self._rows.get(role, {}), self._copies.get(role, {}), []
        for step in sorted(step for step in {*rows, *copies} if step < below):
            # Beside steps that are known, a count of calls would put values in the wrong place.
            parts = [
                r for r, has_step in copies.pop(step, ()) if has_step or role not in self._rows
            ]
            if parts := parts + ([rows.pop(step)] if step in rows else []):
                metrics = {name: value for part in parts for name, value in part.metrics.items()}
                taken.append(replace(parts[-1], metrics=metrics) if parts[1:] else parts[0])
        return taken

    def newest_step(self, role: str) -> float:
        """The step that may still gain metrics, or be voided."""
        steps = self._rows[role] if role in self._rows else self._copies[role]
        return -1 if role in self._unsure else max(steps, default=-1)

    def saved_step(self, role: str, checkpoint: Checkpoint | None) -> float:
        """A step that no resume will go back behind."""
        if checkpoint is None:
            return -1
        if role not in self._rows:
            copies = self._copies[role].items()
            return max((s for s, p in copies if p[0][0].time <= checkpoint.written), default=-1)
        if checkpoint.step is not None and not checkpoint.is_label:
            return checkpoint.step
        before = (
            row.step
            for row in self._rows[role].values()
            if row.attempt[1] == checkpoint.attempt and row.time <= checkpoint.written
        )
        return max(before, default=-1)

    def _resume(self, checkpoint: Checkpoint | None) -> None:
        step = checkpoint.step if checkpoint else -1
        # Rows from before the save stay, if their steps are higher only as an earlier stage's.
        self._kept_until = checkpoint.written if checkpoint and self._has_stages else 0
        written = checkpoint.written if checkpoint else 0
        for copies in self._copies.values():
            for at, parts in list(copies.items()):
                parts[:] = [part for part in parts if part[0].time <= written]
                if not parts:
                    del copies[at]
        self._unsure.clear()
        self._last_step.clear()
        for role in self._rows:
            is_label = checkpoint and checkpoint.is_label
            if step is None or (is_label and self.saved_step(role, checkpoint) != step):
                self._unsure.add(role)  # The attempt's first row will tell where it is.
            else:
                self._void(role, step)

    def _add(self, row: StoredRow, attempt: tuple[str, int]) -> None:
        role, step = row.role, row.step
        if row.script:
            if self._has_copies and row.metrics:
                copies = self._copies.setdefault(role, {})
                if step >= self._first_wanted(role):
                    part = (Row(step, row.time, attempt, row.metrics), bool(row.script.axis))
                    copies.setdefault(step, []).append(part)
            return
        if role in self._unsure:
            self._unsure.remove(role)
            self._void(role, step)
        rows = self._rows.setdefault(role, {})
        self._has_stages |= step < self._last_step.get(role, 0)
        self._last_step[role] = step
        if step >= self._first_wanted(role):
            earlier = rows[step].metrics if step in rows else {}
            rows[step] = Row(step, row.time, attempt, earlier | row.metrics)

    def _void(self, role: str, after: int) -> None:
        rows = self._rows[role].items()
        self._rows[role] = {s: row for s, row in rows if s <= after or row.time < self._kept_until}
