"""A task's curve: the rows of all its attempts, less those that a resume made void.

Only the segments that have wanted rows are read, a few megabytes at a time.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from respot.base.parallel import few_or_parallel
from respot.base.recount import Before
from respot.journal.readings import LAG
from respot.journal.records import Attempt, Checkpoint, Outcome
from respot.store.api import Store
from respot.store.curve.segments import RecentSegments, RowSegments, Span, Summary
from respot.store.journal import Journal

_BATCH = 2 << 20  # bytes of stored rows


@dataclass(frozen=True)
class Row:
    step: int
    time: float
    metrics: dict[str, Any]


class _Cut(NamedTuple):
    """What a resume leaves of the rows before it."""

    step: float
    time: float = 0  # Rows before it stay, whatever their steps.

    def spares(self, step: float, time: float) -> bool:
        return step <= self.step or time < self.time


class _Place(NamedTuple):
    """Where some rows of one role lie."""

    span: Span
    summary: Summary
    segments: RowSegments


class Curves:
    """Follows the rows of a line of attempts, by role."""

    def __init__(
        self, store: Store, lineage: Sequence[tuple[str, Attempt]], *, copies: bool = True
    ) -> None:
        """`copies` are those of what a script has logged to its own W&B run."""
        recent, self._has_copies = RecentSegments(store), copies
        self._recent = recent
        self._attempts = [attempt for _, attempt in lineage]
        end = self._attempts[-1].end if lineage else None
        self.is_done = bool(end and end.outcome is Outcome.DONE)
        self._segments = [
            [RowSegments(recent, key, one.number, node) for node in range(one.nodes)]
            for key, one in lineage
        ]
        # For each attempt, by role and by whether they are copies.
        self._places: list[dict[tuple[str, bool], list[_Place]]] = []
        self._has_stages: list[bool] = []  # by the end of each attempt
        self._cut = functools.cache(self._cut_by)
        self._highest = functools.lru_cache(4096)(self._highest_until)

    @property
    def roles(self) -> list[str]:
        """An empty name for the task's curve, and each rank or role that has one of its own."""
        return sorted({role for places in self._places for role, _ in places})

    @property
    def has_stages(self) -> bool:
        """Whether the steps go back within an attempt."""
        return any(self._has_stages)

    @property
    def size(self) -> int:
        return sum(one.size for own in self._segments for node in own for one in node.summaries)

    def read(self) -> None:
        """Learn what has reached the store since the last call."""
        due = range(max(0, len(self._places) - 1), len(self._attempts))
        streams = [segments for at in due for segments in self._segments[at]]
        few_or_parallel(RowSegments.refresh, streams, min(32, self._recent.store.files_at_once))
        self._cut.cache_clear()
        for at in due:
            places: dict[tuple[str, bool], list[_Place]] = {}
            for segments in self._segments[at]:
                for summary in segments.summaries:
                    for span in (s for s in summary.spans if self._has_copies or not s.is_copy):
                        place = _Place(span, summary, segments)
                        places.setdefault((span.role, span.is_copy), []).append(place)
            has_stages = any(_goes_back(own) for (_, copy), own in places.items() if not copy)
            self._places[at:] = [places]
            self._has_stages[at:] = [has_stages or any(self._has_stages[:at][-1:])]

    def rows(self, role: str) -> Iterator[Row]:
        """One row a step, in order."""
        return itertools.chain.from_iterable(self.batches(role))

    def batches(
        self, role: str, below: float = math.inf, first_wanted: Callable[[], float] = int
    ) -> Iterator[list[Row]]:
        """The same, between two steps. The first is asked for again before each batch."""
        reached = 0.0
        while (start := max(reached, first_wanted())) < below:
            batch, reached = self._batch(role, start, below)
            if batch:
                yield batch

    def newest_step(self, role: str) -> float:
        """The step that may still gain metrics, or be voided."""
        is_copy, last = self._has_only_copies(role), len(self._attempts) - 1
        at = max(at for at, places in enumerate(self._places) if (role, is_copy) in places)
        if is_copy and at < last:
            resumed = (attempt.resumed for attempt in self._attempts[at + 1 :])
            return self._highest(role, True, at, min(c.written if c else 0 for c in resumed))
        if at < last and self._cut(role, last).step == math.inf:
            return -1
        highest = max(place.span.high for place in self._places[at][role, is_copy])
        return min([highest, *(cut.step for cut in self._cuts(role, is_copy, at))])

    def saved_step(self, role: str, checkpoint: Checkpoint | None) -> float:
        """A step that no resume will go back behind."""
        if checkpoint is None:
            return -1
        is_copy = self._has_only_copies(role)
        if not is_copy and checkpoint.step is not None and not checkpoint.is_label:
            return checkpoint.step
        savers = [
            at
            for at, attempt in enumerate(self._attempts)
            if attempt.number == checkpoint.attempt and attempt.started <= checkpoint.time
        ]
        return self._highest(role, is_copy, savers[-1], checkpoint.written) if savers else -1

    def step_at(self, role: str, time: float) -> float:
        """The highest that the curve had reached by then."""
        begun = (at for at, one in enumerate(self._attempts) if one.started <= time)
        steps = (self._highest(role, False, at, time) for at in reversed([*begun]))
        return next((step for step in steps if step >= 0), -1)

    def _batch(self, role: str, start: float, below: float) -> tuple[list[Row], float]:
        """The first rows from `start`, and the step up to which these are all that there are."""
        found: dict[bool, dict[int, Row]] = {True: {}, False: {}}  # by whether they are copies
        # Beside steps that are known, a count of calls would put values in the wrong place.
        needs_axis, size = not self._has_only_copies(role), 0
        self._read_ahead(role, start, below)
        for at, is_copy in itertools.product(range(len(self._places)), found):
            places = [p for p in self._places[at].get((role, is_copy), ()) if p.span.high >= start]
            cuts = self._cuts(role, is_copy, at) if places else []
            for span, summary, segments in places:
                lowest = max(span.low, start)
                if lowest >= below or not all(cut.spares(lowest, span.begin) for cut in cuts):
                    continue
                near = [cut for cut in cuts if not cut.spares(span.high, span.end)]
                stored, rows, count = segments.rows(summary), found[is_copy], 0
                for row in stored:
                    is_own = row.role == role and bool(row.script) == is_copy
                    if not (is_own and start <= row.step < below):
                        continue
                    if row.script and needs_axis and not row.script.axis:
                        continue
                    if all(cut.spares(row.step, row.time) for cut in near):
                        _add(rows, Row(row.step, row.time, row.metrics))
                        count += 1
                if count and (size := size + summary.size * count // len(stored)) > _BATCH:
                    steps = sorted({*found[True], *found[False]})
                    if size > 2 * _BATCH:
                        steps, size = steps[: (len(steps) + 1) // 2], size // 2
                    below = steps[-1] + 1
                    for rows in found.values():
                        for step in [step for step in rows if step >= below]:
                            del rows[step]
        merged = found[True]
        for own in found[False].values():
            _add(merged, own)
        return [merged[step] for step in sorted(merged)], below

    def _read_ahead(self, role: str, start: float, below: float) -> None:
        """About one batch."""
        kinds = itertools.product(self._places, (True, False))
        places = (place for own, is_copy in kinds for place in own.get((role, is_copy), ()))
        wanted = (place for place in places if place.span.high >= start and place.span.low < below)
        sizes: dict[str, int] = {}
        for _, summary, segments in wanted:
            if sum(sizes.values()) > _BATCH:
                break
            sizes[segments.path_of(summary)] = summary.size
        self._recent.read_ahead(sizes)

    def _cuts(self, role: str, is_copy: bool, at: int) -> list[_Cut]:
        """Those that the rows of one attempt must pass."""
        later = range(at + 1, len(self._attempts))
        if not is_copy:
            return [self._cut(role, one) for one in later]
        # Their steps may count anything, so they go by time. The first attempt that logs again
        # copies those that it does not redo.
        deciding = (n for n in later if (role, True) in self._places[n] or self._has_gone_back(n))
        last = max(deciding, default=at)
        resumed = (self._attempts[one].resumed for one in range(at + 1, last + 1))
        return [_Cut(-1, math.nextafter(c.written, math.inf) if c else 0) for c in resumed]

    def _cut_by(self, role: str, at: int) -> _Cut:
        if not (checkpoint := self._attempts[at].resumed):
            return _Cut(-1)
        own = self._places[at].get((role, False))  # Its first row tells where it is.
        step: float | None = checkpoint.step
        if step is None or (checkpoint.is_label and self.saved_step(role, checkpoint) != step):
            step = own[0].span.first if own else math.inf
        elif not self._has_gone_back(at):
            is_open = at == len(self._attempts) - 1 and not self.is_done
            step = max(step, own[0].span.first - 1) if own else step if is_open else math.inf
        # Rows from before the save stay, if their steps are higher only as an earlier stage's.
        return _Cut(step, checkpoint.written if self._has_stages[at - 1] else 0)

    def _has_gone_back(self, at: int) -> bool:
        """A rollback or a branch begins a new run. It wants nothing from after its checkpoint."""
        return self._attempts[at].wandb_id != self._attempts[at - 1].wandb_id

    def _highest_until(self, role: str, is_copy: bool, at: int, time: float) -> float:
        highest, places = -1, self._places[at].get((role, is_copy), [])
        for span, summary, segments in sorted(places, key=lambda place: -place.span.high):
            if span.high > highest and span.end <= time:
                highest = span.high
            elif span.high > highest and span.begin <= time:
                own = (
                    r for r in segments.rows(summary) if (r.role, bool(r.script)) == (role, is_copy)
                )
                highest = max([highest, *(row.step for row in own if row.time <= time)])
        return highest

    def _has_only_copies(self, role: str) -> bool:
        return not any((role, False) in places for places in self._places)


def before_resume(journal: Journal, resumed: Checkpoint) -> Before | None:
    """The task's own rows around that save, as the newest attempt begins."""
    (curves := Curves(journal.store, journal.lineage()[:-1], copies=False)).read()
    if "" not in curves.roles or (saved := curves.step_at("", resumed.written + LAG)) < 0:
        return None
    first, later = (
        [(row.step, row.metrics) for row in next(curves.batches("", first_wanted=start), [])]
        for start in (int, lambda: curves.step_at("", resumed.written) + 1)
    )
    return Before(first[:1], int(saved), later, resumed.step)


def rows_after(
    store: Store, key: str, saver: Attempt, saved: Checkpoint
) -> tuple[float, dict[int, Mapping[str, Any]]]:
    """A save's step, and the first rows that its attempt went on to log."""
    (curves := Curves(store, [(key, saver)])).read()
    if "" not in curves.roles or curves.has_stages:  # Then a step may be any stage's.
        return 0, {}
    step = curves.saved_step("", saved)
    batch = next(curves.batches("", first_wanted=lambda: step + 1), [])
    return step, {row.step: row.metrics for row in batch if row.time > saved.written}


def curves_of(journal: Journal) -> Curves:
    """As they stand. A rollback or a branch cuts them at once, as its first attempt will."""
    state, lineage = journal.state(), journal.lineage()
    if state.has_gone_back and lineage:
        coming = replace(lineage[-1][1], number=state.next_attempt, resumed=state.checkpoint)
        lineage.append(
            (state.key, replace(coming, gang=(), saved=None, end=None, wandb_id=state.wandb_id))
        )
    (curves := Curves(journal.store, lineage)).read()
    return curves


def _goes_back(places: Sequence[_Place]) -> bool:
    spans = [place.span for place in places]
    between = (later.first < span.last for span, later in itertools.pairwise(spans))
    return any(span.goes_back for span in spans) or any(between)


def _add(rows: dict[int, Row], row: Row) -> None:
    earlier = rows.get(row.step)
    rows[row.step] = replace(row, metrics=earlier.metrics | row.metrics) if earlier else row
