"""A task's definition, the points of its matrix, and which of them another task means."""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from respot.base.errors import name_some
from respot.pipeline.document import Map, Node, Place, Text
from respot.pipeline.graph import Branch
from respot.pipeline.templating import Context, is_expression, names_in, value_of
from respot.pipeline.validate import validate
from respot.pipeline.variables import check_name
from respot.settings.scalars import describe, is_null
from respot.settings.task import Wiring
from respot.settings.values import TRUTHS, VARIABLE_NAME

MAX_TASKS = 100_000
_Block = TypeVar("_Block")


class Point(NamedTuple):
    label: str
    values: dict[str, Any]
    spelled: dict[str, str]


@dataclass(eq=False)
class Family:
    name: Text
    definition: Map
    axes: list[str]
    points: list[Point]
    dropped: list[Point]  # by its `when`
    wiring: list[Wiring] = field(default_factory=list)  # for each point
    branches: list[Branch | None] = field(default_factory=list)  # likewise
    _groups: dict[Sequence[str], dict[object, list[Point]]] = field(default_factory=dict)

    @property
    def needs(self) -> list[str]:
        """As they are written, with any brackets."""
        return list(dict.fromkeys(n for wired in dict.fromkeys(self.wiring) for n in wired.awaited))

    @property
    def sources(self) -> list[str]:
        """The tasks that it branches off from."""
        labels = (branch.source for branch in self.branches if branch and branch.is_label)
        return list(dict.fromkeys(map(name_in, labels)))

    def check(
        self, block: type[_Block], source: Map, context: dict[str, Any], *, with_keys: bool = False
    ) -> list[_Block]:
        """A part of the definition at each point. Points that it cannot tell apart share one."""
        used = names_in(source)
        name_of = _getter([axis for axis in self.axes if axis in used])
        names = [name_of(point.spelled) for point in self.points]
        checked: dict[object, _Block] = {}
        for point, name in zip(self.points, names, strict=True):
            if name not in checked:
                values = value_of(source, context | point.values, with_keys=with_keys)
                checked[name] = validate(block, values, source)
        return [checked[name] for name in names]

    def grouped_by(self, axes: tuple[str, ...]) -> dict[object, list[Point]]:
        """A group whose points are all dropped is there, and empty."""
        if axes not in self._groups:
            name_of, groups = _getter(axes), self._groups.setdefault(axes, {})
            groups.update((name_of(point.spelled), []) for point in self.dropped)
            for point in self.points:
                groups.setdefault(name_of(point.spelled), []).append(point)
        return self._groups[axes]


class Mention:
    """NAME or NAME[AXIS=VALUE,…], in another task. The matrix names that it omits are paired."""

    def __init__(self, text: str, named: Family, by: Family, place: Place) -> None:
        self.family, self._place = named, place
        self.fixed = _fixed(text, named, place) if named.points else {}
        self._axes = tuple(a for a in named.axes if a in by.axes or a in self.fixed)
        self._groups, self._name_of = named.grouped_by(self._axes), _getter(self._axes)

    def points_for(self, point: Point) -> list[Point]:
        """None at all, if they are dropped."""
        wanted = point.spelled | self.fixed if self.fixed else point.spelled
        found = self._groups.get(self._name_of(wanted))
        if found is None and self.family.points:
            shared = pairs({axis: wanted[axis] for axis in self._axes})
            raise self._place.error(
                f'task "{point.label}" needs "{self.family.name}" with {shared}, which its matrix '
                "does not have"
            )
        return found or []


def name_in(label: str) -> str:
    return label.partition("[")[0]


def pairs(point: Mapping[str, str]) -> str:
    return ",".join(f"{axis}={value}" for axis, value in point.items())


def family_of(name: Text, definition: Map, context: dict[str, Any], room: int) -> Family:
    """Nothing else of a dropped task is rendered, so it may use names that are not defined."""
    when = definition.get("when")
    if when is not None and names_in(when).isdisjoint(_may_be_axes(definition, when, context)):
        if not _holds(when, context):
            return Family(name, definition, [], [], [])
        when = None
    node = definition.get("matrix") or Map(name.place)
    axes = _axes(node, context)
    if math.prod(map(len, axes.values())) > room:
        raise node.place.error(f"with this matrix the pipeline has over {MAX_TASKS:,} tasks")
    points: dict[str, Point] = {}
    spellings = itertools.product(*(list(map(_spell_for_label, v)) for v in axes.values()))
    form = f"{name}[{pairs(dict.fromkeys(axes, '%s'))}]" if axes else str(name)
    for values, spelled in zip(itertools.product(*axes.values()), spellings, strict=True):
        if (label := form % spelled) in points:
            raise node.place.error(f'the matrix gives "{label}" twice')
        points[label] = Point(label, dict(zip(axes, values)), dict(zip(axes, spelled)))  # noqa: B905
    unwanted = (p for p in points.values() if when and not _holds(when, context | p.values))
    dropped = [points.pop(point.label) for point in list(unwanted)]
    return Family(name, definition, list(axes), list(points.values()), dropped)


def _may_be_axes(definition: Map, when: Node, context: Context) -> set[str]:
    """As far as can be told before the matrix is rendered."""
    matrix = definition.get("matrix")
    return set(matrix) if isinstance(matrix, Map) else names_in(when) - set(context)


def _holds(when: Node, context: Context) -> bool:
    """Mere text would always hold, as with forgotten braces."""
    value = value_of(when, context)
    if isinstance(value, str) and value.lower() in TRUTHS:
        return TRUTHS[value.lower()]
    if isinstance(when, Text) and (when.is_null or is_expression(when)):
        return when.is_null or bool(value)
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise when.place.error(
        f'"when" is "{describe(value)}", but must be true, false, or one expression in {{{{ }}}}'
    )


def _axes(node: Node, context: Context) -> dict[str, list[Any]]:
    matrix = value_of(node, context)
    if not isinstance(matrix, dict) and not is_null(matrix):
        raise node.place.error('"matrix" must be a map of names to lists of values')
    axes = {}
    for key, values in (matrix or {}).items():
        axis = key if isinstance(key, Text) else Text(str(key), node.place)
        check_name(axis, "matrix name")
        if not re.fullmatch(VARIABLE_NAME, axis):
            raise axis.place.error(f'the matrix name "{axis}" must be letters, digits and _')
        if isinstance(node, Map) and node[key] == "":
            raise axis.place.error(
                f'the matrix name "{axis}" has no values. To drop the task, write []'
            )
        axes[str(axis)] = values if isinstance(values, list) else [] if values == "" else [values]
    return axes


def _fixed(text: str, named: Family, place: Place) -> dict[str, str]:
    """A value may have a comma in it."""
    if not (inside := text.removeprefix(named.name)):
        return {}
    axis = "|".join(named.axes)
    start, *parts = re.split(rf"(?:^\[|,)\s*({axis})=", inside.removesuffix("]"))
    if start or not (named.axes and inside.endswith("]")):
        labels = name_some((point.label for point in named.points), 3)
        raise place.error(f'"{text}" is no instance of that task, which has {labels}')
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _getter(axes: Sequence[str]) -> Callable[[Mapping[str, str]], object]:
    """A point, as far as these matrix names tell it from the others."""
    return operator.itemgetter(*axes) if axes else lambda _: None


def _spell_for_label(value: object) -> str:
    return describe(value["name"] if isinstance(value, dict) and "name" in value else value)
