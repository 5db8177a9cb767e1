"""A task's metrics as the page needs them: a few hundred points each, and the exact extremes."""

from __future__ import annotations

import bisect
import math
import re
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from respot.journal.readings import by_weight
from respot.report.drawing import WIDTH, Points
from respot.store.curve.rows import Row, curves_of
from respot.store.journal import Journal

# A stretch of points: their count and sum, and the step and value of the lowest, highest and last.
_COUNT, _SUM, _LOW_STEP, _LOW, _HIGH_STEP, _HIGH, _LAST_STEP, _LAST = range(_FIELDS := 8)
_LONG = 256 << 10  # bytes of rows
_reading_a_long_one = threading.Lock()  # It takes much memory, and threads would gain nothing.


class Series:
    """Its stretches double in length whenever there are too many, so its size is bounded."""

    def __init__(self) -> None:
        self.final, self._own_range = math.nan, (math.inf, -math.inf)
        self._stretches, self._length = array("d"), 1
        self._first: list[tuple[int, float]] = []

    def __bool__(self) -> bool:
        return bool(self._first)

    @property
    def lowest(self) -> float:
        return self._own_range[0] if self._own_range[0] < math.inf else self._stretches[-1]

    @property
    def highest(self) -> float:
        return self._own_range[1] if self._own_range[0] < math.inf else self._stretches[-1]

    @property
    def outline(self) -> Points:
        """The lowest and highest of each stretch, so that no spike is lost, and both ends."""
        extremes = ((int(s[at]), s[at + 1]) for s in self._each() for at in (_LOW_STEP, _HIGH_STEP))
        return sorted({*self._first, *extremes, (int(self._stretches[-2]), self._stretches[-1])})

    @property
    def means(self) -> Points:
        """Where one curve's noise would hide the others."""
        own = list(self._each())
        own = list(_in_pairs(own)) if len(own) > WIDTH / 2 else own
        return [(int(s[_LAST_STEP]), s[_SUM] / s[_COUNT]) for s in own]

    def add(self, steps: Sequence[int], values: Sequence[float], start: int) -> None:
        """Only those from the step `start` count as its extremes."""
        self._first = self._first or [(steps[0], float(values[0]))]
        if own := values[bisect.bisect_left(steps, start) :]:
            self._own_range = min(self._own_range[0], min(own)), max(self._own_range[1], max(own))
        at = 0
        while at < len(values):
            last = self._stretches[-_FIELDS:]
            room = self._length - int(last[_COUNT]) if last else 0
            if not room and len(self._stretches) >= WIDTH * _FIELDS:
                self._stretches = array("d", (x for s in _in_pairs([*self._each()]) for x in s))
                self._length *= 2
            some = values[at : at + (room or self._length)]
            low, high = min(some), max(some)
            new = [len(some), sum(some), steps[at + some.index(low)], low]
            new += [steps[at + some.index(high)], high, steps[at + len(some) - 1], some[-1]]
            if room:
                self._stretches[-_FIELDS:] = array("d", _joined(last, new))
            else:
                self._stretches.extend(new)
            at += len(some)

    def _each(self) -> Iterator[Sequence[float]]:
        starts = range(0, len(self._stretches), _FIELDS)
        return (self._stretches[at : at + _FIELDS] for at in starts)


def _in_pairs(own: Sequence[Sequence[float]]) -> Iterator[Sequence[float]]:
    yield from map(_joined, own[::2], own[1::2])
    yield from own[len(own) // 2 * 2 :]


def _joined(one: Sequence[float], later: Sequence[float]) -> Sequence[float]:
    low = (one if one[_LOW] <= later[_LOW] else later)[_LOW_STEP:_HIGH_STEP]
    high = (one if one[_HIGH] >= later[_HIGH] else later)[_HIGH_STEP:_LAST_STEP]
    return [one[_COUNT] + later[_COUNT], one[_SUM] + later[_SUM], *low, *high, *later[_LAST_STEP:]]


def read_series(
    journal: Journal, starts: Sequence[float]
) -> tuple[dict[str, Series], dict[int, int]]:
    """By name, the weightiest first; and by the place of its start, an attempt's first step."""
    curves, state = curves_of(journal), journal.state()
    found, firsts = defaultdict[str, Series](Series), dict[int, int]()
    # Branches are told apart by what came after their common past.
    start = (state.origin.step or 0) if state.origin and state.origin.is_branch else 0
    # The first, and those of the script's own runs.
    roles = [role for role in curves.roles[1:] if re.fullmatch(r"run-\d+", role)]
    with _reading_a_long_one if curves.size > _LONG else nullcontext():
        for role in [*curves.roles[:1], *roles]:
            for batch in curves.batches(role):
                for row in batch:
                    firsts.setdefault(bisect.bisect(starts, row.time) - 1, row.step)
                for name, (steps, values, final) in _columns(batch).items():
                    series = found[f"{role}: {name}" if role in roles else name]
                    series.final = final
                    if values:
                        series.add(steps, values, start)
    finite = [name for name, series in found.items() if series]
    names = by_weight(finite, state.keep.metric if state.keep else None)
    return {name: found[name] for name in names}, firsts


def _columns(rows: Sequence[Row]) -> dict[str, tuple[list[int], list[float], float]]:
    """Each metric's finite values with their steps, and its last value."""
    steps, values = defaultdict[str, list[int]](list), defaultdict[str, list[float]](list)
    finals: dict[str, float] = {}
    for row in rows:
        for name, value in row.metrics.items():
            if isinstance(value, (int, float)):
                finals[name] = value if abs(value) < 1e300 else math.nan
                if abs(value) < 1e300:
                    steps[name].append(row.step)
                    values[name].append(value)
    return {name: (steps[name], values[name], final) for name, final in finals.items()}
