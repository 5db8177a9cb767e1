"""Which metrics belong to a checkpoint, and whether a loss has gone bad. No I/O."""

from __future__ import annotations

import math
import re
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from respot.base.metric_names import find_metric, is_held_out, is_loss
from respot.journal.records import BAD, Checkpoint, Divergence, Metrics, State

_MOST_METRICS, _LONGEST_NAME = 16, 200  # in a record
_MOST_NAMES = 1000
_RECENT = 10_000  # rows, of which some may be newer than a save that has yet to be seen
LAG = 0.1  # seconds until a printed row is read. A file's time may be early, too.
_SAVES = 64  # that may yet get a late row, or be committed


class _Row(NamedTuple):
    step: int | None  # None if it may count anything
    time: float
    values: Mapping[str, float]


@dataclass
class _Reading:
    values: dict[str, float] = field(default_factory=dict)
    is_bad: bool = False

    def add(self, values: Mapping[str, float]) -> None:
        self.is_bad = self.is_bad or _bad_loss(values) is not None
        has_room = len(self.values) < _MOST_NAMES
        self.values |= values if has_room else {n: values[n] for n in values if n in self.values}

    def after(self, earlier: _Reading) -> _Reading:
        return _Reading(earlier.values | self.values, earlier.is_bad or self.is_bad)


class Readings:
    """A checkpoint has the last value of each metric that was logged since the one before it."""

    def __init__(self, wanted: str | None, resumed: Checkpoint | None) -> None:
        """`wanted` is the metric that `keep` goes by."""
        self.diverged: Divergence | None = None
        self.step: int | None = None
        self.wanted, self._lock = wanted, threading.Lock()
        self._recent: deque[_Row] = deque()
        self._older, self._last = _Reading(), _Reading()
        # By when each was written. Those that were not stored count for the next.
        self._saves: dict[float, _Reading] = {resumed.written: _Reading()} if resumed else {}
        self._written = {resumed.step: resumed.written} if resumed and resumed.step else {}
        self._agreed: dict[float, int] = {}  # a number in its name that was the step just then
        self._stored = resumed.written if resumed else 0.0

    @property
    def names(self) -> list[str]:
        return sorted(self._last.values)

    def hear(self, step: int, time: float, metrics: Mapping[str, Any], *, is_step: bool) -> None:
        values = {name: value for name, value in metrics.items() if type(value) in (int, float)}
        with self._lock:
            self.step = step
            self._last.add(values)
            if not self.diverged and (name := _bad_loss(values)):
                self.diverged = Divergence(name[:_LONGEST_NAME], step, str(values[name]))
            if is_step and (late := self._saves.get(self._written.get(step, -1))):
                late.add(values)  # A script may save first, and evaluate then.
                return
            self._recent.append(_Row(step if is_step else None, time, values))
            if len(self._recent) > _RECENT:
                self._older.add(self._recent.popleft().values)

    def saved(self, step: int | None, written: float, name: str = "") -> None:
        """Call it as soon as a save is complete. `step` is None unless the trainer gave it."""

        def is_before(row: _Row) -> bool:
            if step is None or row.step is None:
                return row.time <= written + LAG
            return row.step <= step

        with self._lock:
            if written in self._saves:
                return
            numbers = {int(number) for number in re.findall(r"(?<![\d.])\d{1,12}(?!\.?\d)", name)}
            coming = step
            if step is None:
                rows = [row for row in self._recent if row.step is not None]
                at = sum(row.time <= written for row in rows)
                near = (row.step for row in rows[max(0, at - 1) : at + 1])
                coming = step = next((one for one in near if one in numbers), None)
            if coming is None:  # Its step may yet be logged, by an evaluation that follows it.
                coming = min((n for n in numbers if n > (self.step or 0)), default=None)
            self._agreed = {w: s for w, s in self._agreed.items() if w in self._saves}
            self._agreed |= {} if step is None else {written: step}
            count = max((n for n, row in enumerate(self._recent, 1) if is_before(row)), default=0)
            for _ in range(count):
                self._older.add(self._recent.popleft().values)
            self._saves[written], self._older = self._older, _Reading()
            if len(self._saves) > _SAVES:
                first, second, *_ = self._saves
                if (oldest := self._saves.pop(first)) and first > self._stored:
                    self._saves[second] = self._saves[second].after(oldest)
            self._written = {s: w for s, w in self._written.items() if w in self._saves}
            self._written |= {} if coming is None else {coming: written}

    def of(self, checkpoint: Checkpoint) -> Checkpoint:
        """A save that is about to be stored, with its metrics."""
        with self._lock:
            reading = _Reading()
            for written, own in self._saves.items():
                if self._stored < written <= checkpoint.written:
                    reading = own.after(reading)
            if checkpoint.step is None and checkpoint.written in self._agreed:
                checkpoint = replace(
                    checkpoint, step=self._agreed[checkpoint.written], is_label=True
                )
            return self._with(checkpoint, reading)

    def stored(self, checkpoint: Checkpoint) -> None:
        self._stored = checkpoint.written

    def record(self, state: State) -> State:
        """Bring a state up to date."""
        with self._lock:
            late = ((one, self._saves.get(one.written)) for one in state.checkpoints)
            return replace(
                state,
                checkpoints=tuple(self._with(one, own) if own else one for one, own in late),
                diverged=state.diverged or self.diverged,
                step=state.step if self.step is None else self.step,
                metrics=self._some(state.metrics, self._last.values),
            )

    def _with(self, checkpoint: Checkpoint, reading: _Reading) -> Checkpoint:
        metrics = self._some(checkpoint.metrics, reading.values)
        return replace(
            checkpoint, metrics=metrics, health=BAD if reading.is_bad else checkpoint.health
        )

    def _some(self, before: Metrics, values: Mapping[str, float]) -> Metrics:
        merged = {**before, **{name: _storable(value) for name, value in values.items()}}
        names = by_weight((n for n in merged if len(n) <= _LONGEST_NAME), self.wanted)
        return {name: merged[name] for name in names[:_MOST_METRICS]}


def by_weight(names: Iterable[str], wanted: str | None) -> list[str]:
    """The metric that `keep` goes by, then the losses, then the rest; of each, validation first."""
    wanted = find_metric(wanted, names := list(names))
    return sorted(names, key=lambda n: (n != wanted, not is_loss(n), not is_held_out(n), n))


def _bad_loss(values: Mapping[str, float]) -> str | None:
    bad = (name for name, v in values.items() if type(v) is float and not math.isfinite(v))
    return next(filter(is_loss, bad), None)


def _storable(value: float) -> float | str:
    is_finite = abs(value) < 1e308  # It is False for NaN, and takes an int of any size.
    return float(value) if is_finite else str(value)[:20]
