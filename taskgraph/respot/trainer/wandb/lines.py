"""Which line of a W&B run's history each `wandb.log` fills, over all attempts. No I/O.

A line is what W&B calls `_step`. A script either states it with `step=`, or lets the SDK count. A
step that is done again gets the line that it had, so that W&B can be spared it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

STATED = "_step"  # the axis of a row that was logged with `step=`
SUMMARIES = ("min", "max", "mean", "first", "last")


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
    recent: list[Logged] = field(default_factory=list)  # the last, of the saved step or later
    lacking: list[Logged] = field(default_factory=list)  # the kept rows that W&B has not
    doubtful: list[Logged] = field(default_factory=list)  # Most of them will be done again.
    totals: dict[str, list[float]] = field(default_factory=dict)  # of the kept rows

    def __post_init__(self) -> None:
        for rows in (self.opening, self.recent, self.lacking, self.doubtful):
            rows[:] = map(Logged._make, rows)  # from JSON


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


def plain_values(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What a curve can show, named as W&B does: no media, and none of the SDK's own keys."""
    for name, value in values.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from plain_values(value, f"{prefix}{name}.")
        elif isinstance(value, int | float | str) and not name.startswith("_"):
            yield f"{prefix}{name}", value


class Lines:
    def __init__(self, past: Past, keep: Callable[[Logged], None]) -> None:
        """`keep` gets each call for the store. Whole rows gather in `complete`."""
        self.complete = deque(past.lacking)
        self._past, self._keep = past, keep
        self._last = last = past.recent[-1] if past.recent else None
        self._is_stated = any(row.axis == STATED for row in past.recent[-1:] or past.doubtful[:1])
        self.cursor = last.line + (not last.is_open) if last else past.first_line
        self._free = max(past.next_line, past.top + 1)
        self._unknown = range(past.next_line - past.unknown, past.next_line)
        self._step = last.step if last and (last.axis or last.step != last.line) else None
        self._open = self.complete.pop() if last and last.is_open and past.lacking else None
        self._partial: dict[str, Any] = {}
        self._opening = deque(past.opening)
        self._doubtful: list[Logged] | None = past.doubtful  # until the script has gone on
        self._sent: dict[object, deque[int]] = {}  # by identity, the lines that W&B has
        for row in (row for row in past.doubtful if row.line < past.next_line):
            self._sent.setdefault(row.identity, deque()).append(row.line)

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
        if step is None and (earlier := self._repeats_opening(row._replace(axis=""))):
            self._keep(earlier._replace(time=time, values=values, is_repeat=True))
        elif line < self.cursor:
            self._keep(row._replace(is_repeat=True))
        else:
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
        axis = next((name for name in axes if _is_step(values.get(name))), "")
        row = Logged(0, int(values[axis]) if axis else 0, axis, clock(bool(axis)), values)
        if earlier := self._repeats_opening(row) or self._repeats_recent(row):
            self._keep(row._replace(line=earlier.line, step=earlier.step, is_repeat=True))
        else:
            self._settle(row)
            self._place(row)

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
        if self._doubtful is None or len(self._opening) < 2:
            return None
        first, second = self._opening[0], self._opening[1]
        is_start = self._step is not None and not (row.axis and row.step)
        is_equal = row.values == first.values != second.values
        is_same = row.identity == first.identity and (is_equal or is_start)
        return self._opening.popleft() if is_same else None

    def _repeats_recent(self, row: Logged) -> Logged | None:
        """A save may be finished some steps after the one that it holds."""
        if self._doubtful is None or not row.axis:
            return None
        return next((kept for kept in self._past.recent if kept.identity == row.identity), None)

    def _settle(self, row: Logged) -> None:
        """The first new row shows where the script goes on. What came before it stays."""
        if self._doubtful is None:
            return
        rows = list(enumerate(self._doubtful))
        found = [place for place, old in rows if old.identity == row.identity]
        if row.axis and (row.axis == STATED or not found):
            found = [place for place, old in rows if _is_redone(old, row)] or [len(rows)]
        if found:
            self._adopt(found[0])
        elif self._step is None and row.identity in (old.identity for old in self._past.recent):
            self._adopt(len(rows))

    def _adopt(self, count: int) -> None:
        rows, self._doubtful = self._doubtful or [], None
        for row in rows[:count]:
            if row.axis != STATED or row.line >= self.cursor:
                self._is_stated |= row.axis == STATED
                self._place(row)

    def _place(self, row: Logged) -> None:
        if row.axis != STATED:
            row = row._replace(line=self._line_for(row))
        self._step = row.step if row.axis else self._step
        row = row._replace(step=row.line if self._step is None else self._step)
        self._keep(row)
        if self._open and self._open.line == row.line:
            row = self._open.joined(row)
        elif self._open:
            self.complete.append(self._open)
        self._open, self.cursor = row if row.is_open else None, row.line + (not row.is_open)
        if not row.is_open:
            self.complete.append(row)

    def _line_for(self, row: Logged) -> int:
        if sent := self._sent.get(row.identity):
            return sent.popleft()
        last = self._last
        if self._unknown and not (last and row.axis and row[1:3] == last[1:3]):
            line, self._unknown = self._unknown[0], self._unknown[1:]
            return line
        self._free += 1
        return self._free - 1


def _is_step(value: object) -> bool:
    return type(value) in (int, float) and value >= 0 and value % 1 == 0  # type: ignore[operator]


def _is_redone(old: Logged, first: Logged) -> bool:
    if old.axis != first.axis or old.step != first.step:
        return old.axis == first.axis and old.step > first.step
    return bool((old.values.keys() & first.values.keys()) - {first.axis})
