"""One rising curve from a trainer that resumes, but counts its steps from the start again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from respot.base.metric_names import is_timing

Point = tuple[int, Mapping[str, Any]]  # a step and its values
_Row = TypeVar("_Row")


class Before(NamedTuple):
    """The curve that an attempt resumes."""

    first: Sequence[Point]  # its first rows
    saved: int  # the step of the last row before the save
    later: Sequence[Point]  # the first rows that may have followed the save
    named: int | None = None  # the step in the save's name


class Recount(Generic[_Row]):
    """Rows at the curve's first step wait for the next step, as they may be a baseline."""

    def __init__(self, before: Before | None) -> None:
        self.offset = 0
        self._before = before if before and before.first else None  # until it is decided
        self._start: Point | None = None
        self._held: list[_Row] = []

    def add(self, step: int | None, values: Mapping[str, Any], row: _Row) -> list[_Row]:
        """The rows that are ready. `offset` is to be added to their steps."""
        if not (before := self._before) or (step is None and not self._start):
            return [row]
        self._held.append(row)
        if step is None or (self._start and step == self._start[0]):
            return []
        if not self._start and step <= before.first[0][0] and not _match(before.first, values):
            self._start = step, values
            return []
        if self._start and self._start[0] < step <= before.saved:
            self.offset = _place(before, self._start[1], step - self._start[0]) - self._start[0]
        return self.finish()

    def finish(self) -> list[_Row]:
        held, self._held, self._before = self._held, [], None
        return held


def _place(before: Before, values: Mapping[str, Any], stride: int) -> int:
    """One step's rows may follow its save. They stay, unless these values show a redo."""
    if same := _match(before.later, values):
        return same[0]
    last = next((step for step, _ in before.later if step > before.saved), before.saved)
    near = (before.saved, *(step for step, _ in before.later if step <= last))
    return next((step for step in near if step == before.named), last) + stride


def _match(points: Sequence[Point], values: Mapping[str, Any]) -> Point | None:
    """With no values, nothing shows that it did not start over."""
    own = [(name, value) for name, value in values.items() if not is_timing(name)]
    return next((p for p in points if all(p[1].get(n) == value for n, value in own)), None)
