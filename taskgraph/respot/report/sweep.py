"""The instances of a matrix, side by side. Pure."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from respot.base.metric_names import find_metric, is_loss, is_timing
from respot.base.units import number_text
from respot.journal.readings import by_weight
from respot.journal.records import Retention
from respot.report import drawing
from respot.report.cost import Cost, money_text
from respot.report.series import Series

_MOST_METRICS = 4
COLOURS = 8


@dataclass(frozen=True)
class Instance:
    section: int
    label: str
    state: str
    values: Mapping[str, str]  # of its matrix
    series: Mapping[str, Series]
    cost: Cost | None


class Cell(NamedTuple):
    text: str
    order: tuple[float, str] | None  # None sorts last, both ways


@dataclass(frozen=True)
class Column:
    group: str  # a metric's name
    name: str
    cells: Sequence[Cell]
    better: int = 0  # -1 if lower is, 1 if higher is

    def ranks(self, direction: int) -> list[int]:
        """Each row's place, when sorted up (1) or down (-1)."""
        known = [(cell.order, at) for at, cell in enumerate(self.cells) if cell.order]
        known.sort(key=lambda pair: pair[0], reverse=direction < 0)
        places = {at: place for place, (_, at) in enumerate(known)}
        return [places.get(at, len(self.cells)) for at in range(len(self.cells))]

    @property
    def best(self) -> Cell | None:
        known = (cell for cell in self.cells if cell.order and self.better)
        return (min if self.better < 0 else max)(known, key=lambda c: c.order or (), default=None)


@dataclass(frozen=True)
class Sweep:
    name: str
    instances: Sequence[Instance]  # the best first, where it is known what is best
    columns: Sequence[Column]
    judge: Column | None  # what they are in order of
    charts: Sequence[drawing.Overlay]


def compare(name: str, instances: Sequence[Instance], keep: Retention | None) -> Sweep:
    logged = dict.fromkeys(metric for one in instances for metric in one.series)
    wanted = find_metric(keep.metric, logged) if keep else None
    metrics = by_weight((n for n in logged if n == wanted or not is_timing(n)), wanted)
    metrics, keep = metrics[:_MOST_METRICS], keep and replace(keep, metric=wanted)
    if judge := _judge(_columns(instances, metrics, keep)):
        ranks = judge.ranks(-judge.better)
        instances = [instances[at] for at in sorted(range(len(ranks)), key=ranks.__getitem__)]
    columns = _columns(instances, metrics, keep)
    charts = [
        drawing.overlay(
            m, {at: i.series[m].means for at, i in enumerate(instances) if m in i.series}
        )
        for m in metrics
    ]
    return Sweep(name, instances, columns, _judge(columns), charts)


def _judge(columns: Sequence[Column]) -> Column | None:
    return next((column for column in columns if column.group and column.better), None)


def _columns(
    instances: Sequence[Instance], metrics: Sequence[str], keep: Retention | None
) -> list[Column]:
    def column(group: str, name: str, cell: Callable[[Instance], Cell], better: int = 0) -> Column:
        return Column(group, name, list(map(cell, instances)), better)

    columns = [column("", axis, partial(_value, axis)) for axis in instances[0].values]
    columns.append(column("", "state", lambda one: Cell(one.state, (0, one.state))))
    for metric in metrics:
        is_stated = keep and keep.metric == metric
        better = (1 if keep.mode == "max" else -1) if keep and is_stated else -is_loss(metric)
        extremes = {-1: ["lowest"], 1: ["highest"], 0: ["lowest", "highest"]}[better]
        # `keep` has the best checkpoint. Otherwise it is the last one that counts.
        for name in [*extremes, "final"] if is_stated else ["final", *extremes]:
            columns.append(column(metric, name, partial(_measured, metric, name), better))
    if any(one.cost for one in instances):
        columns += [column("", name, partial(_priced, name)) for name in ("cost", "useful")]
    return columns


def _value(axis: str, one: Instance) -> Cell:
    text = one.values[axis]
    with suppress(ValueError):  # 1e-3 comes before 0.01.
        if math.isfinite(number := float(text)):
            return Cell(text, (number, ""))
    return Cell(text, (math.inf, text))


def _measured(metric: str, which: str, one: Instance) -> Cell:
    if metric not in one.series:
        return Cell("", None)
    value = getattr(one.series[metric], which)
    return (
        Cell(number_text(value), (value, "")) if math.isfinite(value) else Cell("not finite", None)
    )


def _priced(which: str, one: Instance) -> Cell:
    if not one.cost:
        return Cell("", None)
    if which == "cost":
        return Cell(money_text(one.cost.paid), (one.cost.paid, ""))
    return Cell(f"{one.cost.useful:.0%}", (one.cost.useful, ""))
