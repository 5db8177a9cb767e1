"""Which checkpoints led to a key's newest, and whether a branch still stands on its source's."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from respot.journal.records import Attempt, Checkpoint, Start, State
from respot.store.journal import Journal

Ancestors = Mapping[tuple[str, int], tuple[Attempt, Checkpoint]]  # by key and attempt's number


def ancestors_of(tip: Checkpoint | None, lineage: Sequence[tuple[str, Attempt]]) -> Ancestors:
    """Each attempt that led to a checkpoint, newest first, with the last of its own that did."""
    found = {}
    for key, attempt in reversed(lineage):
        if tip and _maker(tip) == (key, attempt.number):
            found[key, attempt.number], tip = (attempt, tip), attempt.resumed
    return found


class Line(NamedTuple):
    """A key as of one record. What it has set aside, or gone back from, is not on its line."""

    journal: Journal
    state: State
    record: int

    @classmethod
    def of(cls, journal: Journal) -> Line:
        newest = journal.newest()
        return cls(journal, newest.state, newest.number)

    def has(self, checkpoint: Checkpoint) -> bool:
        if any(checkpoint.files == own.files for own in self.state.checkpoints):
            return True
        tip = self.state.checkpoint
        found = tip and _ancestors(self.journal, self.record, tip).get(_maker(checkpoint))
        return bool(found and checkpoint.time <= found[1].time)

    @property
    def kept(self) -> list[Checkpoint]:
        """Those of its checkpoints that are still in the store, oldest first."""
        own = {checkpoint.files: checkpoint for checkpoint in self.state.checkpoints}
        lent = [one for one in self.state.lent if one.files not in own and self.has(one)]
        return sorted([*lent, *own.values()], key=lambda checkpoint: checkpoint.time)

    @property
    def start(self) -> Start | None:
        """Where it branched off. Before 0.4.0 only a branch's first attempt says so."""
        if self.state.start or not (self.state.origin and self.state.origin.is_branch):
            return self.state.start
        attempts = self.journal.attempts(self.record)
        first = attempts[0].resumed if attempts else self.state.checkpoint
        return Start(self.state.origin.key, first) if first else None

    def lent_to(self, to: str) -> Checkpoint | None:
        lent = {checkpoint.files.path: checkpoint for checkpoint in self.state.lent}
        found = (lent.get(loan.files) for loan in self.state.loans if loan.to == to)
        return next((one for one in found if one and self.has(one)), None)

    def has_lost_its_start(self) -> bool:
        """Whether the source's checkpoint at that step is no longer the one that it began with."""
        if not (start := self.start):
            return False
        source, began = Line.of(Journal(self.journal.store, start.key)), start.checkpoint
        if not source.state.label or source.has(began):
            return False
        same = began.step, began.files.content
        return all((one.step, one.files.content) != same for one in source.kept)


@functools.lru_cache(maxsize=64)
def _ancestors(journal: Journal, record: int, tip: Checkpoint) -> Ancestors:
    return ancestors_of(tip, journal.lineage(record))


def _maker(checkpoint: Checkpoint) -> tuple[str, int]:
    return checkpoint.files.path.split("/")[1], checkpoint.attempt


def set_aside(journal: Journal, state: State) -> Iterator[Line]:
    """The states that the key had before it started afresh or went back, the newest first."""
    record = state.earlier_record
    while record is not None and record > state.collected:
        yield (earlier := Line(journal, journal.at(record), record))
        record = earlier.state.earlier_record
