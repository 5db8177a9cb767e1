"""The coordinates of the page's pictures. Pure."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 300, 130  # of a curve's plot
BOX_WIDTH, BOX_HEIGHT = 180, 30
_COLUMN, _ROW = 230, 42

Point = tuple[float, float]
Points = Sequence[tuple[int, float]]  # steps and values


@dataclass(frozen=True)
class Chart:
    metric: str
    line: str
    dots: Sequence[Point]  # where there are few enough to tell apart
    marks: Sequence[tuple[float, int, str]]  # x, step, outcome
    steps: tuple[int, int]
    values: tuple[str, str]


@dataclass(frozen=True)
class Layout:
    boxes: Mapping[str, Point]
    edges: Sequence[str]
    width: float
    height: float


@dataclass(frozen=True)
class Overlay:
    """Several tasks' curves of one metric."""

    metric: str
    lines: Mapping[int, str]  # by a task's place
    steps: tuple[int, int]
    values: tuple[str, str]
    is_logarithmic: bool


class _Plot:
    def __init__(self, points: Points, *, may_bend: bool = False) -> None:
        self.steps = (min(step for step, _ in points), max(step for step, _ in points))
        low, high = min(value for _, value in points), max(value for _, value in points)
        self.values = (f"{low:.3g}", f"{high:.3g}")
        # One run that blows up would press all others flat.
        self.is_logarithmic = may_bend and low > 0 and high > 50 * low
        self._scale = math.log if self.is_logarithmic else lambda value: value / 2
        self._low, self._high = self._scale(low), self._scale(high)

    def x(self, step: int) -> float:
        first, last = self.steps
        return round(WIDTH * ((step - first) / (last - first) if last > first else 0.5), 1)

    def y(self, value: float) -> float:
        span = self._high - self._low
        return round(HEIGHT * ((self._high - self._scale(value)) / span if span else 0.5), 1)

    def line(self, points: Points) -> str:
        """A single point is given twice, so that it shows as a dot."""
        return " ".join([f"{self.x(s)},{self.y(v)}" for s, v in points] * (1 + (len(points) == 1)))


def chart(metric: str, points: Points, marks: Iterable[tuple[int, str]]) -> Chart:
    first, last = (plot := _Plot(points)).steps
    return Chart(
        metric,
        plot.line(points),
        [(plot.x(step), plot.y(value)) for step, value in points] if len(points) <= 30 else [],
        [(plot.x(step), step, outcome) for step, outcome in marks if first <= step <= last],
        plot.steps,
        plot.values,
    )


def overlay(metric: str, curves: Mapping[int, Points]) -> Overlay:
    plot = _Plot([point for points in curves.values() for point in points], may_bend=True)
    lines = {place: plot.line(points) for place, points in curves.items()}
    return Overlay(metric, lines, plot.steps, plot.values, plot.is_logarithmic)


def layout(needs: Mapping[str, Iterable[str]]) -> Layout:
    """Each box a column right of its needs, which come first in `needs`."""
    columns: list[list[str]] = []
    depths: dict[str, int] = {}
    for name, wanted in needs.items():
        depths[name] = depth = 1 + max((depths[need] for need in wanted), default=-1)
        columns += [[] for _ in range(depth + 1 - len(columns))]
        columns[depth].append(name)
    rows = max(map(len, columns))
    boxes = {
        name: (float(depth * _COLUMN), (row + (rows - len(column)) / 2) * _ROW)
        for depth, column in enumerate(columns)
        for row, name in enumerate(column)
    }
    edges = []
    for name, wanted in needs.items():
        for need in wanted:
            (x1, y1), (x2, y2) = boxes[need], boxes[name]
            x1, y1, y2, bend = x1 + BOX_WIDTH, y1 + BOX_HEIGHT / 2, y2 + BOX_HEIGHT / 2, 30
            edges.append(f"M{x1},{y1} C{x1 + bend},{y1} {x2 - bend},{y2} {x2},{y2}")
    return Layout(
        boxes, edges, (len(columns) - 1) * _COLUMN + BOX_WIDTH, (rows - 1) * _ROW + BOX_HEIGHT
    )
