"""A task's metrics as the page needs them: a few hundred points each, and the exact extremes."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from respot.journal.readings import by_weight
from respot.report import drawing
from respot.store.curve import curves_of
from respot.store.journal import Journal


@dataclass
class Series:
    points: list[tuple[int, float]] = field(default_factory=list)  # those that are finite
    final: float = math.nan

    @property
    def lowest(self) -> float:
        return min(value for _, value in self.points)

    @property
    def highest(self) -> float:
        return max(value for _, value in self.points)


def read_series(journal: Journal) -> tuple[dict[str, Series], dict[int, int]]:
    """By name, the weightiest first; and by attempt, its first step on the curve."""
    curves, keep = curves_of(journal), journal.state().keep
    found: dict[str, Series] = {}
    firsts: dict[int, int] = {}
    for role in curves.roles:
        if role != curves.roles[0] and not re.fullmatch(r"run-\d+", role):  # of the script's own
            continue
        prefix = "" if role == curves.roles[0] else f"{role}: "
        for row in curves.rows(role):
            firsts.setdefault(row.attempt, row.step)
            for name, value in row.metrics.items():
                if isinstance(value, int | float):
                    if (series := found.get(prefix + name)) is None:
                        series = found[prefix + name] = Series()
                    series.final = float(value) if abs(value) < 1e300 else math.nan
                    if math.isfinite(series.final):
                        series.points.append((row.step, series.final))
    names = by_weight((name for name in found if found[name].points), keep.metric if keep else None)
    return {n: Series(drawing.thinned(found[n].points), found[n].final) for n in names}, firsts
