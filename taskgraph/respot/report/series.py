"""A task's metrics as the page needs them: a few hundred points each, and the exact extremes."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from respot.journal.readings import by_weight
from respot.report.drawing import Points, averaged, thinned
from respot.store.curve.rows import curves_of
from respot.store.journal import Journal


@dataclass(frozen=True)
class Series:
    outline: Points  # with every spike
    means: Points  # where one curve's noise would hide the others
    final: float
    lowest: float
    highest: float


def read_series(
    journal: Journal, starts: Sequence[float]
) -> tuple[dict[str, Series], dict[int, int]]:
    """By name, the weightiest first; and by the place of its start, an attempt's first step."""
    curves, state = curves_of(journal), journal.state()
    finite: dict[str, list[tuple[int, float]]] = {}
    finals: dict[str, float] = {}
    firsts: dict[int, int] = {}
    for role in curves.roles:
        if role != curves.roles[0] and not re.fullmatch(r"run-\d+", role):  # of the script's own
            continue
        prefix = "" if role == curves.roles[0] else f"{role}: "
        for row in curves.rows(role):
            firsts.setdefault(bisect.bisect(starts, row.time) - 1, row.step)
            for name, value in row.metrics.items():
                if isinstance(value, int | float):
                    is_finite = abs(value) < 1e300
                    finals[prefix + name] = value if is_finite else math.nan
                    if is_finite:
                        finite.setdefault(prefix + name, []).append((row.step, float(value)))
    # Branches are told apart by what came after their common past.
    start = (state.origin.step or 0) if state.origin and state.origin.is_branch else 0

    def series(name: str) -> Series:
        points = finite[name]
        own = [value for step, value in points if step >= start] or [points[-1][1]]
        return Series(thinned(points), averaged(points), finals[name], min(own), max(own))

    names = by_weight(finite, state.keep.metric if state.keep else None)
    return {name: series(name) for name in names}, firsts
