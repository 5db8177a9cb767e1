"""Which line of a W&B run's history each `wandb.log` fills, over all attempts. No I/O.

A line is what W&B calls `_step`. A script either states it with `step=`, or lets the SDK count. A
step that is done again gets the line that it had, so that W&B can be spared it. Its step or its
values must show that. Otherwise the earlier row stays, and the curve may have it twice.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from respot.base.metric_names import is_timing
from respot.base.recount import Before
from respot.trainer.wandb.sameness import Kind

STATED = "_step"  # the axis of a row that was logged with `step=`
SUMMARIES = ("min", "max", "mean", "first", "last")
_MOST_MISSES = 20  # rows in a row that are like no earlier one, after which none is compared


class Logged(NamedTuple):
    """A row of a script's run, or the part of one that a call has added."""

    line: int
    step: int  # on the task's curve
    axis: str  # the key that gave the step. With none, it is the last step seen, or the line.
    time: float
    values: dict[str, Any]
    is_open: bool = False  # Its line may gain more.
    is_repeat: bool = False  # of a row from before the checkpoint

    @property
    def identity(self) -> tuple[str, int, frozenset[str]]:
        return self.axis, self.step if self.axis else 0, frozenset(self.values)

    def joined(self, later: Logged) -> Logged:
        return later._replace(values=self.values | later.values)


@dataclass
class Past:
    """What earlier attempts logged to a run. A row is *kept* if it came before the checkpoint."""

    next_line: int = 0  # W&B has all before it.
    first_line: int = 0  # Those before it were written without respot's knowledge.
    unknown: int = 0  # how many W&B has that did not reach the store
    top: int = -1  # the highest kept line
    opening: list[Logged] = field(default_factory=list)  # the first kept rows
    recent: list[Logged] = field(default_factory=list)  # the last, less the steps before the save's
    lacking: list[Logged] = field(default_factory=list)  # the kept rows that W&B has not
    doubtful: list[Logged] = field(default_factory=list)  # They may be done again.
    totals: dict[str, list[float]] = field(default_factory=dict)  # of the kept rows
    given: dict[str, str] = field(default_factory=dict)  # See `given.py`.
    is_fresh: bool = False  # There is no checkpoint, so all is done again.
    is_stated: bool = False  # The trainer said which step its checkpoint is of.

    def __post_init__(self) -> None:
        for rows in (self.opening, self.recent, self.lacking, self.doubtful):
            rows[:] = map(Logged._make, rows)  # from JSON

    @property
    def before(self) -> Before | None:
        first, recent, later = (
            [(row.step, row.values) for row in rows if row.axis]
            for rows in (self.opening, self.recent, self.doubtful)
        )
        if self.is_stated or not recent:
            return None
        return Before(first, recent[-1][0], [row for row in later if row[0] > recent[-1][0]])


def tally(totals: dict[str, list[float]], values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if type(value) in (int, float) and value == value:
            low, high, total, first, _, count = totals.get(name) or (value, value, 0, value, 0, 0)
            totals[name] = [
                min(low, value),
                max(high, value),
                total + value,
                first,
                value,
                count + 1,
            ]


def summary_of(total: Sequence[float], wanted: Sequence[str]) -> dict[str, float]:
    found = dict(zip(SUMMARIES, total, strict=False)) | {"mean": total[2] / total[5]}
    return {name: found[name] for name in wanted}


class Lines:
    def __init__(self, past: Past, keep: Callable[[Logged], None], last: Mapping[str, Any]) -> None:
        """`keep` gets each call for the store. Whole rows gather in `complete`.

        `last` has W&B's last value of each key, if it has rows that the store lacks.
        """
        self.complete = deque(past.lacking)
        self._past, self._keep, self._in_wandb = past, keep, last
        self._last = newest = past.recent[-1] if past.recent else None
        self._is_stated = any(row.axis == STATED for row in past.recent[-1:] + past.doubtful[:1])
        self.cursor = newest.line + (not newest.is_open) if newest else past.first_line
        self._free = max(past.next_line, past.top + 1)
        self._unknown = range(past.next_line - past.unknown, past.next_line)
        has_step = newest and (newest.axis or newest.step != newest.line)
        self._step = newest.step if newest and has_step else None
        self._open = self.complete.pop() if newest and newest.is_open and past.lacking else None
        self._partial: dict[str, Any] = {}
        self._opening = deque(past.opening)
        self._doubtful: list[Logged] | None = past.doubtful  # until the script has gone on
        self._again = deque(past.recent)  # They stay, but may yet be logged again.
        self._is_in_step, self._misses = False, 0  # with those
        self._kinds: dict[object, Kind] = {}
        self._sent: dict[object, deque[int]] = {}  # by mark, the lines that W&B has
        for row in (row for row in past.doubtful if row.line < past.next_line):
            self._sent.setdefault(self._mark(row), deque()).append(row.line)

    def log(
        self, values: dict[str, Any], step: int | None, commit: bool | None, time: float
    ) -> bool:
        """For a call with `step=`, or any call once there was one. False if it comes too late."""
        if self._partial:
            partial, self._partial = self._partial, {}
            self.log(partial, None, False, time)
        self._is_stated, line = True, self.cursor if step is None else step
        is_open = step is not None if commit is None else not commit
        row = Logged(line, line, STATED, time, values, is_open)
        if line < self.cursor and self._doubtful is None:
            return line < self._past.next_line
        doubtful = self._doubtful or []
        is_aside = step is None and doubtful and values.keys().isdisjoint(doubtful[0].values)
        if step is None and (earlier := self._repeats_opening(row._replace(axis=""))):
            self._keep(earlier._replace(time=time, values=values, is_repeat=True))
        elif line < self.cursor:
            self._keep(row._replace(is_repeat=True))
        elif is_aside and values.keys().isdisjoint(self._partial):
            self._partial |= values  # It waits for a row that shows where the script goes on.
        else:
            if is_aside:
                self._adopt(len(doubtful))
            self._settle(row)
            line = self.cursor if step is None else step
            self._place(row._replace(line=line, step=line))
        return True

    def counts(self, step: int | None) -> bool:
        """Whether a call is one for `count`."""
        return step is None and not self._is_stated

    def count(
        self,
        values: dict[str, Any],
        commit: bool | None,
        axes: Sequence[str],
        clock: Callable[[bool], float],
    ) -> None:
        """For a call that leaves the line to the SDK. `clock` is told whether it has a step."""
        self._partial |= values
        if commit is False:
            return
        values, self._partial = self._partial, {}
        axis = axis_of(values, axes)
        row = Logged(0, int(values[axis]) if axis else 0, axis, clock(bool(axis)), values)
        if earlier := self._repeats_opening(row) or self._repeats(row):
            self._keep(row._replace(line=earlier.line, step=earlier.step, is_repeat=True))
        else:
            self._settle(row)
            self._place(row, is_new=True)

    def close(self, axes: Sequence[str], time: float, *, is_whole: bool) -> None:
        """`is_whole`: the script has done all that it was to do, so it repeats nothing more."""
        if self._partial:
            self.count({}, True, axes, lambda _: time)
        if is_whole and self._doubtful:
            self._adopt(len(self._doubtful))
        if row := self._open:
            self.complete.append(row)
            self._open, self.cursor = None, row.line + 1

    def _repeats_opening(self, row: Logged) -> Logged | None:
        """Scripts log a table or a baseline before they look for a checkpoint."""
        if self._doubtful is None or not self._opening or row.identity != self._opening[0].identity:
            return None
        known = {r.line: r for r in (*self._past.opening, *self._past.recent, *self._doubtful)}
        counts = Counter((r.axis, frozenset(r.values)) for r in known.values())
        is_equal = row.values == self._opening[0].values and max(counts.values()) > 1
        # Among stated steps it would take the next one's line.
        is_same = counts[row.axis, frozenset(row.values)] == 1 and (is_equal or self._is_stated)
        return self._opening.popleft() if row.axis or is_same else None

    def _repeats(self, row: Logged) -> Logged | None:
        """A save may be finished some steps after the one that it holds."""
        again = self._again
        if self._is_in_step and again and self._mark(again[0]) == self._mark(row):
            return again.popleft()
        for place, old in enumerate(again):
            if self._is_same(old, row):
                self._again = deque([*again][place + 1 :]) if self._doubtful is None else again
                self._is_in_step, self._misses = self._doubtful is None, 0
                return old
        self._misses += _MOST_MISSES if row.axis else 1
        if self._misses >= _MOST_MISSES:
            again.clear()
        return None

    def _is_same(self, old: Logged, new: Logged) -> bool:
        is_telling = old.identity == new.identity and (new.axis or self._kind(new).is_telling)
        return bool(is_telling) and self._mark(old) == self._mark(new)

    def _mark(self, row: Logged) -> object:
        return row.identity, row.axis or self._kind(row).mark(row.values)

    def _kind(self, row: Logged) -> Kind:
        if (identity := row.identity) not in self._kinds:
            past = self._past
            known = [old for old in (*past.recent, *past.doubtful) if not old.axis]
            self._kinds[identity] = Kind(
                (old.values for old in known if old.identity == identity),
                (old.values for old in known),
                {name: total[3] for name, total in past.totals.items()},
            )
        return self._kinds[identity]

    def _settle(self, row: Logged) -> None:
        """The first new row shows where the script goes on. What came before it stays."""
        if self._doubtful is None:
            return
        rows = list(enumerate(self._doubtful))
        found = [place for place, old in rows if self._is_same(old, row)]
        if row.axis and (row.axis == STATED or not found):
            found = [place for place, old in rows if _is_redone(old, row)]
        self._adopt(0 if self._past.is_fresh and not row.axis else [*found, len(rows)][0])
        if found or row.axis:
            self._again.clear()

    def _adopt(self, count: int) -> None:
        rows, self._doubtful = self._doubtful or [], None
        for row in rows[:count]:
            if row.axis != STATED or row.line >= self.cursor:
                self._is_stated |= row.axis == STATED
                self._again.append(self._place(row))

    def _place(self, row: Logged, *, is_new: bool = False) -> Logged:
        if row.axis != STATED:
            row = row._replace(line=self._line_for(row, is_new))
        self._step = row.step if row.axis else self._step
        row = row._replace(step=row.line if self._step is None else self._step)
        self._keep(row)
        self._free = max(self._free, row.line + 1)
        if self._open and self._open.line == row.line:
            row = self._open.joined(row)
        elif self._open:
            self.complete.append(self._open)
        self._open, self.cursor = row if row.is_open else None, row.line + (not row.is_open)
        if not row.is_open:
            self.complete.append(row)
        return row

    def _line_for(self, row: Logged, is_new: bool) -> int:
        if self._sent and (sent := self._sent.get(self._mark(row))):
            return sent.popleft()
        if (
            is_new
            and self._unknown
            and not (row.axis and self._last and row[1:3] == self._last[1:3])
        ):
            line, self._unknown = self._unknown[0], self._unknown[1:]
            if self._has_reached_wandb(row):
                return line
        return self._free

    def _has_reached_wandb(self, row: Logged) -> bool:
        """Whether it is one of the rows that only W&B has."""
        if not _is_step(reached := self._in_wandb.get(row.axis, -1)):
            return False
        values = (pair for pair in row.values.items() if not is_timing(pair[0]))
        return row.step < reached or all(pair in self._in_wandb.items() for pair in values)


def axis_of(values: Mapping[str, Any], axes: Sequence[str]) -> str:
    return next((name for name in axes if _is_step(values.get(name))), "")


def _is_step(value: object) -> bool:
    return type(value) in (int, float) and value >= 0 and value % 1 == 0  # type: ignore[operator]


def _is_redone(old: Logged, first: Logged) -> bool:
    if old.axis != first.axis or old.step != first.step:
        return old.axis == first.axis and old.step > first.step
    return bool((old.values.keys() & first.values.keys()) - {first.axis})
