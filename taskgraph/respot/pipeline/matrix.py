"""From task definitions to instances: matrices expanded, and needs paired up."""

from __future__ import annotations

import functools
import graphlib
import itertools
import math
import operator
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from respot.base.addresses import is_bucket, resolve_address
from respot.base.errors import UsageError, name_some, suggest
from respot.files.checksums import digest
from respot.pipeline.commands import CommandTemplate, Mount
from respot.pipeline.document import Items, Map, Place, Text
from respot.pipeline.graph import Branch, Data, Instance, Need
from respot.pipeline.templating import Context, names_in, value_of
from respot.pipeline.validate import validate
from respot.pipeline.variables import check_name
from respot.settings.fields import keys_of
from respot.settings.scalars import describe, is_null
from respot.settings.task import DataSettings, TaskSettings, Wiring
from respot.settings.values import KEY, VARIABLE_NAME, at_step

MAX_TASKS, MAX_NEEDS = 100_000, 2_000_000
_Block = TypeVar("_Block")


class _Point(NamedTuple):
    label: str
    values: dict[str, Any]
    spelled: dict[str, str]


@dataclass
class _Family:
    """One definition, and the points of its matrix."""

    name: Text
    definition: Map
    axes: list[str]
    points: list[_Point]
    wiring: list[Wiring] = field(default_factory=list)  # for each point
    branches: list[Branch | None] = field(default_factory=list)  # likewise

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(n for wired in dict.fromkeys(self.wiring) for n in wired.needs))

    @property
    def sources(self) -> list[str]:
        """The tasks that it branches off from."""
        labels = (branch.source for branch in self.branches if branch and branch.is_label)
        return list(dict.fromkeys(label.partition("[")[0] for label in labels))

    def check(self, block: type[_Block], source: Map, context: dict[str, Any]) -> list[_Block]:
        """A part of the definition at each point. Points that it cannot tell apart share one."""
        used = names_in(source)
        names = self._names([axis for axis in self.axes if axis in used])
        checked: dict[object, _Block] = {}
        for point, name in zip(self.points, names, strict=True):
            if name not in checked:
                checked[name] = validate(block, value_of(source, context | point.values), source)
        return [checked[name] for name in names]

    def pair_with(self, needed: _Family) -> list[list[_Point]]:
        """For each point, the other's that agree with it on the matrix names that both have."""
        groups: dict[object, list[_Point]] = {}
        shared = [axis for axis in self.axes if axis in needed.axes]
        for point, name in zip(needed.points, needed._names(shared), strict=True):
            groups.setdefault(name, []).append(point)
        return [groups.get(name, []) for name in self._names(shared)]

    def _names(self, axes: Sequence[str]) -> list[object]:
        """Each point, as far as these matrix names tell it from the others."""
        name_of = operator.itemgetter(*axes) if axes else lambda _: None
        return [name_of(point.spelled) for point in self.points]


def expand(definitions: Mapping[Text, Map], variables: Context, root: Path) -> list[Instance]:
    """Every instance, with needs before their dependants."""
    context = {**variables, "vars": variables}
    families: dict[str, _Family] = {}
    room = MAX_TASKS
    for name, definition in definitions.items():
        families[name] = family = _family(name, definition, context, room)
        room -= len(family.points)
        family.wiring = family.check(Wiring, definition.only(*keys_of(Wiring)), context)
    for family in families.values():
        family.branches = _branches(family, families, context)
    ordered, room = _in_order(families), MAX_NEEDS
    pairings = {}
    for family in ordered:
        pairings[family.name] = own = {n: family.pair_with(families[n]) for n in family.needs}
        room -= sum(len(own[name][at]) for at, w in enumerate(family.wiring) for name in w.needs)
        if room < 0:
            raise family.name.place.error(
                f"with this task the pipeline has over {MAX_NEEDS:,} needs"
            )
    return [i for f in ordered for i in _instances(f, families, pairings[f.name], context, root)]


def _family(name: Text, definition: Map, context: Context, room: int) -> _Family:
    node = definition.get("matrix") or Map(name.place)
    matrix = value_of(node, context)
    if not isinstance(matrix, dict) and not is_null(matrix):
        raise node.place.error('"matrix" must be a map of names to lists of values')
    axes = {}
    for key, values in (matrix or {}).items():
        axis = key if isinstance(key, Text) else Text(str(key), node.place)
        check_name(axis, "matrix name")
        if not re.fullmatch(VARIABLE_NAME, axis):
            raise axis.place.error(f'the matrix name "{axis}" must be letters, digits and _')
        axes[str(axis)] = values if isinstance(values, list) else [] if values == "" else [values]
        if not axes[axis]:
            raise axis.place.error(f'the matrix name "{axis}" has no values')
    if math.prod(map(len, axes.values())) > room:
        raise node.place.error(f"with this matrix the pipeline has over {MAX_TASKS:,} tasks")
    points: dict[str, _Point] = {}
    spellings = itertools.product(*(list(map(_spell_for_label, v)) for v in axes.values()))
    form = f"{name}[{_pairs(dict.fromkeys(axes, '%s'))}]" if axes else str(name)
    for values, spelled in zip(itertools.product(*axes.values()), spellings, strict=True):
        if (label := form % spelled) in points:
            raise node.place.error(f'the matrix gives "{label}" twice')
        points[label] = _Point(label, dict(zip(axes, values)), dict(zip(axes, spelled)))  # noqa: B905
    return _Family(name, definition, list(axes), list(points.values()))


def _branches(
    family: _Family, families: Mapping[str, _Family], context: dict[str, Any]
) -> list[Branch | None]:
    """A task's name means its instance that agrees with this one, as a need's does."""
    checkpoint = family.definition.get("checkpoint")
    if not (isinstance(checkpoint, Map) and "from" in checkpoint):
        return [None] * len(family.points)
    place, branches = checkpoint["from"].place, list[Branch | None]()
    paired = functools.cache(lambda name: family.pair_with(families[name]))
    labels_of = functools.cache(lambda name: {point.label for point in families[name].points})
    for at, own in enumerate(family.check(TaskSettings, _settings_of(family.definition), context)):
        if not own.checkpoint.source:
            branches.append(None)
            continue
        source, step = at_step(own.checkpoint.source)
        if (name := source.partition("[")[0]) not in families:
            if not re.fullmatch(KEY, source):
                raise place.error(
                    f'"{source}" is neither a task nor a key.{suggest(name, families)}'
                )
            branches.append(Branch(source, step, is_label=False))
            continue
        found = [point.label for point in paired(name)[at]] if source == name else [source]
        if len(found) != 1 or found[0] not in labels_of(name):
            others = name_some(point.label for point in families[name].points)
            label = family.points[at].label
            raise place.error(f'"{label}" must branch off from exactly one of {others}')
        branches.append(Branch(found[0], step, is_label=True))
    return branches


def _spell_for_label(value: object) -> str:
    return describe(value["name"] if isinstance(value, dict) and "name" in value else value)


def _pairs(point: Mapping[str, str]) -> str:
    return ",".join(f"{axis}={value}" for axis, value in point.items())


def _in_order(families: Mapping[str, _Family]) -> list[_Family]:
    """As written, except that a task comes after its needs."""
    needs = {name: family.needs for name, family in families.items()}
    for name, wanted in needs.items():
        for need in wanted:
            if need not in families:
                raise _place_of_need(families[name], need).error(
                    f'task "{name}" needs "{need}", which is not defined.'
                    + suggest(need, set(families) - {name})
                )
    sorter = graphlib.TopologicalSorter({n: [*needs[n], *f.sources] for n, f in families.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        place = _place_of_need(families[cycle[0]], cycle[1])
        raise place.error(f"these tasks need one another: {' → '.join(cycle)}") from None
    position = {name: index for index, name in enumerate(families)}
    order: list[str] = []
    while sorter.is_active():
        ready = sorted(sorter.get_ready(), key=position.__getitem__)
        order += ready
        sorter.done(*ready)
    return [families[name] for name in order]


def _place_of_need(family: _Family, need: str) -> Place:
    if need not in family.needs:
        return family.definition["checkpoint"].place
    node = family.definition["needs"]
    written = list(node) if isinstance(node, Items | Map) else []
    return next((n for n in written if n == need and isinstance(n, Text)), node).place


def _instances(
    family: _Family,
    families: Mapping[str, _Family],
    pairings: Mapping[str, Sequence[Sequence[_Point]]],
    shared: dict[str, Any],
    root: Path,
) -> Iterator[Instance]:
    definition, name, place = family.definition, str(family.name), family.name.place
    settings = family.check(TaskSettings, _settings_of(definition), shared)
    used = (names_in(definition) & set(shared["vars"])) - set(family.axes)
    variables = {variable: describe(shared[variable]) for variable in sorted(used)}
    render = CommandTemplate(definition, shared).render
    data_of = functools.cache(lambda wiring: _mounted_data(family, wiring, root))
    left_open = {n: [a for a in families[n].axes if a not in family.axes] for n in pairings}
    for at, (point, wiring) in enumerate(zip(family.points, family.wiring, strict=True)):
        needs: list[Need] = []
        mounts = []
        for need, how in wiring.needs.items():
            if not (others := pairings[need][at]):
                raise _unpaired(family, point, families[need])
            paths = _paths(need, others, left_open[need])
            needs += map(
                Need,
                [other.label for other in others],
                paths,
                itertools.repeat(how.files),
                itertools.repeat(how.in_place),
            )
            mounts.append(Mount(need, need, paths))
        branch = family.branches[at]
        if branch and branch.is_label and all(need.label != branch.source for need in needs):
            needs.append(Need(branch.source, "", (), in_place=False))
        data, data_mounts = data_of(wiring)
        command = functools.partial(render, point.values, (*mounts, *data_mounts))
        yield Instance(
            name,
            point.label,
            place,
            point.spelled,
            needs,
            data,
            settings[at],
            variables,
            command,
            branch,
        )


def _settings_of(definition: Map) -> Map:
    """The settings, less those that hold paths: they are rendered with the command."""
    source = definition.only(*keys_of(TaskSettings))
    if isinstance(checkpoint := source.get("checkpoint"), Map):
        source["checkpoint"] = checkpoint.only(*(set(checkpoint) - {"dir", "resume_args"}))
    return source


def _unpaired(family: _Family, point: _Point, needed: _Family) -> UsageError:
    shared = _pairs({axis: point.spelled[axis] for axis in needed.axes if axis in point.spelled})
    return _place_of_need(family, needed.name).error(
        f'task "{point.label}" needs "{needed.name}" with {shared}, which its matrix does not have'
    )


def _paths(need: str, points: Sequence[_Point], left_open: Sequence[str]) -> tuple[str, ...]:
    if not left_open:
        return (need,)
    return tuple(f"{need}/{folder_name({a: p.spelled[a] for a in left_open})}" for p in points)


def folder_name(point: Mapping[str, str]) -> str:
    """An instance's subfolder, such as `lr=1e-3`. Different points give different names."""
    name = _pairs({axis: quote(value, safe="+") for axis, value in point.items()})
    return name if len(name) <= 200 else f"{name[:180]}-{digest(name)[:16]}"


def _mounted_data(family: _Family, wiring: Wiring, root: Path) -> tuple[list[Data], list[Mount]]:
    data, mounts = [_data(family, name, how, root) for name, how in wiring.data.items()], []
    for item in data:
        if item.name in wiring.needs:
            raise family.definition["data"].place.error(f'"{item.name}" is both data and a need')
        # A file keeps its name. So does a bucket's prefix, which cannot be told from one here.
        # Nor may a key depend on whether this machine has a path that is used in place.
        is_folder = not is_bucket(item.address) and (item.in_place or os.path.isdir(item.address))
        path = item.name if is_folder else f"{item.name}/{os.path.basename(item.address)}"
        mounts.append(Mount(item.name, path, (path,), item.address if item.in_place else ""))
    return data, mounts


def _data(family: _Family, name: str, how: DataSettings, root: Path) -> Data:
    node = family.definition["data"]
    place = node[name].place if isinstance(node, Map) else node.place
    try:
        address = resolve_address(how.at, root)
    except ValueError as error:
        raise place.error(f"the data {error}") from None
    # One that is used in place need only be on the machine that runs the task.
    if not (is_bucket(address) or how.in_place or os.path.exists(address)):
        raise place.error(f'the data "{name}" is at {address}, which does not exist')
    if root.is_relative_to(address) or root.resolve().is_relative_to(os.path.realpath(address)):
        raise place.error(f'the data "{name}" must not hold the project folder itself')
    return Data(name, address, how.in_place)
