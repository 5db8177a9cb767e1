"""From task definitions to instances: matrices expanded, and needs paired up."""

from __future__ import annotations

import functools
import graphlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from respot.base.errors import name_some, suggest
from respot.files.checksums import digest
from respot.pipeline.commands import CommandTemplate, Mount
from respot.pipeline.data import mounted_data
from respot.pipeline.document import Items, Map, Place, Text
from respot.pipeline.families import MAX_TASKS, Family, Mention, Point, family_of, name_in, pairs
from respot.pipeline.graph import Branch, Image, Instance, Need
from respot.pipeline.templating import Context, names_in
from respot.settings.fields import keys_of
from respot.settings.scalars import describe
from respot.settings.task import NeedSettings, TaskSettings, Wiring
from respot.settings.values import KEY, at_step

MAX_NEEDS = 2_000_000
_Mentions = Callable[[Family, str], Mention]


class _Input(NamedTuple):
    """All that a task needs of one other."""

    name: str
    parts: Sequence[tuple[str, Mention, NeedSettings]]
    left_open: Sequence[str]  # the matrix names that tell its subfolders apart


def expand(definitions: Mapping[Text, Map], variables: Context, root: Path) -> list[Instance]:
    """Every instance, with needs before their dependants."""
    context = {**variables, "vars": variables}
    families: dict[str, Family] = {}
    room = MAX_TASKS
    for name, definition in definitions.items():
        families[name] = family = family_of(name, definition, context, room)
        room -= len(family.points)
        if family.points:
            own = definition.only(*keys_of(Wiring))
            family.wiring = family.check(Wiring, own, context, with_keys=True)

    @functools.cache
    def mention(by: Family, text: str) -> Mention:
        return Mention(text, families[name_in(text)], by, _place_of_need(by, text))

    kept = [family for family in families.values() if family.points]
    for family in kept:
        family.branches = _branches(family, families, mention, context)
    ordered, room = [f for f in _in_order(families) if f.points], MAX_NEEDS
    for family in ordered:
        for point, wiring in zip(family.points, family.wiring, strict=True):
            for need in wiring.needs:
                room -= len(mention(family, need).points_for(point))
        if room < 0:
            raise family.name.place.error(
                f"with this task the pipeline has over {MAX_NEEDS:,} needs"
            )
    return [i for family in ordered for i in _instances(family, mention, context, root)]


def _branches(
    family: Family, families: Mapping[str, Family], mention: _Mentions, context: dict[str, Any]
) -> list[Branch | None]:
    """A task's name means its instance that agrees with this one, as a need's does."""
    checkpoint = family.definition.get("checkpoint")
    if not (isinstance(checkpoint, Map) and "from" in checkpoint):
        return [None] * len(family.points)
    place, branches = checkpoint["from"].place, list[Branch | None]()
    settings = family.check(TaskSettings, _settings_of(family.definition), context)
    for point, own in zip(family.points, settings, strict=True):
        if not own.checkpoint.source:
            branches.append(None)
            continue
        source, step = at_step(own.checkpoint.source)
        if (name := name_in(source)) in families:
            label = _only(mention(family, source), point, "branch off from", place)
            branches.append(Branch(label, step, is_label=True))
        elif re.fullmatch(KEY, source):
            branches.append(Branch(source, step, is_label=False))
        else:
            raise place.error(f'"{source}" is neither a task nor a key.{suggest(name, families)}')
    return branches


def _only(mention: Mention, point: Point, verb: str, place: Place) -> str:
    if not (found := mention.points_for(point)):
        raise place.error(
            f'"{point.label}" cannot {verb} "{mention.family.name}", which is dropped'
        )
    if len(found) > 1:
        others = name_some(other.label for other in found)
        raise place.error(f'"{point.label}" must {verb} exactly one of {others}')
    return found[0].label


def _in_order(families: Mapping[str, Family]) -> list[Family]:
    """As written, except that a task comes after its needs."""
    needs = {name: family.needs for name, family in families.items()}
    for name, wanted in needs.items():
        for need in wanted:
            if name_in(need) not in families:
                raise _place_of_need(families[name], need).error(
                    f'task "{name}" needs "{name_in(need)}", which is not defined.'
                    + suggest(name_in(need), set(families) - {name})
                )
    sorter = graphlib.TopologicalSorter(
        {n: [*map(name_in, needs[n]), *f.sources] for n, f in families.items()}
    )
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


def _place_of_need(family: Family, need: str) -> Place:
    """Where it is written or, if a template gives it, where that may be."""
    definition = family.definition
    node = definition.get("needs")
    written = list(node) if isinstance(node, Items | Map) else [node]
    found = [n for n in written if isinstance(n, Text) and name_in(n) == name_in(need)]
    others = [definition.get(key) for key in ("checkpoint", "image")]
    named = [other for other in others if other and name_in(need) in str(other)]
    return next(n for n in (*found, *named, node, family.name) if n is not None).place


def _inputs(family: Family, wiring: Wiring, mention: _Mentions) -> list[_Input]:
    """One mention has a subfolder for each value that it leaves open, and several for all."""
    by_name: dict[str, list[tuple[str, Mention, NeedSettings]]] = {}
    for text, how in wiring.needs.items():
        by_name.setdefault(name_in(text), []).append((text, mention(family, text), how))
    inputs = []
    for name, parts in by_name.items():
        fixed = {axis for _, one, _ in parts for axis in one.fixed}
        known = fixed.union(family.axes) if len(parts) == 1 else set(family.axes) - fixed
        inputs.append(_Input(name, parts, [a for a in parts[0][1].family.axes if a not in known]))
    return inputs


def _wire(wanted: _Input, point: Point, needs: list[Need], mounts: list[Mount]) -> None:
    name, start = wanted.name, len(needs)
    for text, mention, how in wanted.parts:
        others = mention.points_for(point)
        paths = _paths(name, others, wanted.left_open)
        labels = [other.label for other in others]
        same = map(itertools.repeat, (how.files, how.in_place, how.optional))
        needs += map(Need, labels, paths, *same)
        if paths and text != name:
            path = paths[0] if len(paths) == 1 else name
            mounts.append(Mount(text, path, paths, optional=paths * how.optional))
    if len(wanted.parts) == 1:
        optional = paths * how.optional
    else:
        needs[start:] = own = list({need.label: need for need in needs[start:]}.values())
        paths = tuple(need.path for need in own)
        optional = tuple(need.path for need in own if need.is_optional)
    if paths:
        mounts.append(Mount(name, name, paths, "", optional))


def _instances(
    family: Family, mention: _Mentions, shared: dict[str, Any], root: Path
) -> Iterator[Instance]:
    definition, name, place = family.definition, str(family.name), family.name.place
    settings = family.check(TaskSettings, _settings_of(definition), shared)
    used = (names_in(definition) & set(shared["vars"])) - set(family.axes)
    variables = {variable: describe(shared[variable]) for variable in sorted(used)}
    render = CommandTemplate(definition, shared).render
    data_of = functools.cache(lambda wiring: mounted_data(family, wiring, root))
    inputs_of = functools.cache(lambda wiring: _inputs(family, wiring, mention))
    for at, (point, wiring) in enumerate(zip(family.points, family.wiring, strict=True)):
        needs: list[Need] = []
        mounts: list[Mount] = []
        for wanted in inputs_of(wiring):
            _wire(wanted, point, needs, mounts)
        branch, image = family.branches[at], None
        if branch and branch.is_label:
            _await(needs, branch.source)
        if source := wiring.image:
            image = Image(source.path, source.index or "", "")
            if source.need:
                how = "take its image from", definition["image"].place
                image = image._replace(need=_only(mention(family, source.need), point, *how))
                _await(needs, image.need)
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
            image,
        )


def _await(needs: list[Need], label: str) -> None:
    """A task that it cannot start without, whether or not it reads its output."""
    at = next((at for at, need in enumerate(needs) if need.label == label), None)
    if at is None:
        needs.append(Need(label, "", (), in_place=False))
    else:
        needs[at] = needs[at]._replace(is_optional=False)


def _settings_of(definition: Map) -> Map:
    """The settings, less those that hold paths: they are rendered with the command."""
    source = definition.only(*keys_of(TaskSettings))
    if isinstance(checkpoint := source.get("checkpoint"), Map):
        source["checkpoint"] = checkpoint.only(*(set(checkpoint) - {"dir", "resume_args"}))
    return source


def _paths(need: str, points: Sequence[Point], left_open: Sequence[str]) -> tuple[str, ...]:
    if not left_open:
        return (need,) * len(points)
    return tuple(f"{need}/{folder_name({a: p.spelled[a] for a in left_open})}" for p in points)


def folder_name(point: Mapping[str, str]) -> str:
    """An instance's subfolder, such as `lr=1e-3`. Different points give different names."""
    name = pairs({axis: quote(value, safe="+") for axis, value in point.items()})
    return name if len(name) <= 200 else f"{name[:180]}-{digest(name)[:16]}"
