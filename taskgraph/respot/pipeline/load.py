"""Loading a pipeline: file, then definitions, then instances, then keyed tasks."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from respot.base import folders
from respot.base.addresses import is_bucket, resolve_store
from respot.base.errors import UsageError, suggest
from respot.files.globs import matching
from respot.pipeline.code_files import CodeFinder, Found
from respot.pipeline.document import Map, Place, Text, as_map, as_texts, merged, read_document
from respot.pipeline.graph import Graph, Instance, Task
from respot.pipeline.keys import FROM, WORKDIR, Recipe
from respot.pipeline.matrix import expand
from respot.pipeline.project import Project
from respot.pipeline.shared_folders import check_addresses
from respot.pipeline.templating import names_in, value_of
from respot.pipeline.validate import check_keys, validate
from respot.pipeline.variables import read_variables
from respot.pipeline.warnings import of_commands, of_project, of_sharing
from respot.rendering.limits import OUT_OF_MEMORY, bounded
from respot.settings.fields import keys_of
from respot.settings.task import FOR_ALL_TASKS, PIPELINE_KEYS, TASK_KEYS, Header, TaskSettings
from respot.settings.values import TASK_NAME

MAX_INCLUDES, MAX_INCLUDE_DEPTH = 1000, 32


def load_pipeline(file: Path, overrides: Mapping[str, str], store: str | None = None) -> Graph:
    """`overrides` are the values of `--set`, and `store` replaces the file's."""
    try:
        with bounded():
            return _load(Path(os.path.abspath(file)), overrides, store)
    except MemoryError:
        raise Place(str(file), 0).error(OUT_OF_MEMORY) from None
    except RecursionError:
        raise Place(str(file), 0).error("its variables or values are nested too deeply") from None


def _load(file: Path, overrides: Mapping[str, str], store: str | None) -> Graph:
    root, sources = file.parent, [file]
    document = _read_with_includes(file, None, (), sources)
    variables, known = read_variables(document, overrides)
    top = document.only(*keys_of(Header))
    header = validate(Header, value_of(top, {**variables, "vars": variables}), top)
    definitions = _definitions(document)
    instances = expand(definitions, variables, root)
    if not instances:
        raise document["tasks"].place.error('every task is dropped, by "when" or an empty matrix')
    if overrides:
        dropped = definitions.keys() - {instance.name for instance in instances}
        known |= names_in(top).union(*(names_in(definitions[name]) for name in dropped))
        _check_overrides(overrides, known.union(*(i.variables for i in instances)))
    try:
        store = store or resolve_store(header.store or folders.DEFAULT_STORE, root)
    except ValueError as error:
        raise document["store"].place.error(f"the store {error}") from None
    left_out = map(Path, [store, *(data.address for i in instances for data in i.data)])
    tracked = (root / folder for folder in header.tracking.folders.values())
    project = Project(root, [*left_out, *tracked], sources)
    tasks, warnings = _keyed(header.name, instances, project)
    check_addresses(tasks.values(), store)
    warnings += (*of_commands(tasks.values(), project), *of_project(project, document.place.file))
    warnings += of_sharing(tasks)
    limit = header.max_parallel
    return Graph(header.name, project, store, header.tracking, tasks, warnings, overrides, limit)


def _read_with_includes(
    file: Path, named_at: Place | None, above: tuple[Path, ...], sources: list[Path]
) -> Map:
    node = read_document(file, named_at)
    own = as_map(node, "a pipeline file", node.place)
    own = own.only(*(name for name in own if not name.startswith("x-")))  # Those hold anchors.
    check_keys(own, PIPELINE_KEYS)
    document = Map(own.place)
    for name in as_texts(own.get("include"), '"include"'):
        included = Path(os.path.normpath(file.parent / name))
        if os.path.realpath(included) in map(os.path.realpath, (*above, file)):
            raise name.place.error(f'"{name}" includes the file that includes it')
        if len(sources) > MAX_INCLUDES or len(above) >= MAX_INCLUDE_DEPTH:
            raise name.place.error(
                f"includes are limited to {MAX_INCLUDES:,}, and to {MAX_INCLUDE_DEPTH} deep"
            )
        sources.append(included)
        document = merged(
            document, _read_with_includes(included, name.place, (*above, file), sources)
        )
    return merged(document, own)


def _definitions(document: Map) -> dict[Text, Map]:
    """Each task, with the top-level blocks and the defaults merged in beneath it."""
    defaults = as_map(document.get("defaults"), '"defaults"', document.place)
    check_keys(defaults, TASK_KEYS)
    defaults = merged(document.only(*FOR_ALL_TASKS), defaults)
    tasks = as_map(document.get("tasks"), '"tasks"', document.place)
    if not tasks:
        raise tasks.place.error('there are no tasks. Add one under "tasks", with a "run".')
    definitions = {}
    for name, node in tasks.entries():
        if not re.fullmatch(TASK_NAME, name):
            raise name.place.error(f'the task name "{name}" must be letters, digits, _, - and .')
        own = as_map(node, f'task "{name}"', name.place)
        check_keys(own, TASK_KEYS)
        definitions[name] = merged(defaults, own)
        if "run" not in definitions[name]:
            raise name.place.error(f'task "{name}" has no "run"')
    return definitions


def _check_overrides(overrides: Mapping[str, str], known: set[str]) -> None:
    """A misspelled `--set` would otherwise train for weeks with the old value."""
    for name in overrides:
        if name.partition(".")[0] not in known:
            raise UsageError(f'--set {name}: "{name}" is not a variable.{suggest(name, known)}')


def _keyed(
    pipeline: str, instances: Sequence[Instance], project: Project
) -> tuple[dict[str, Task], list[str]]:
    invocations = [instance.invocation(WORKDIR) for instance in instances]
    found = list(map(CodeFinder(project).find, invocations))
    code, warnings = _checksums(instances, found, project)
    tasks: dict[str, Task] = {}
    for instance, (command, env, folder, _), own in zip(instances, invocations, code, strict=True):
        needs = {need.label: tasks[need.label].key for need in instance.needs if need.path}
        settings, image = instance.settings, instance.settings.image
        if branch := instance.branch:
            source = tasks[branch.source].key if branch.is_label else branch.source
            needs[FROM] = branch.start_at(source)
        if built := instance.image:
            image = f"{built.namespace or built.need}:{built.path}"
            if built.need and not settings.image_version:
                needs[built.need] = tasks[built.need].key
        if settings.shared:
            own = own | _what_it_takes(instance, project.root)
        image = settings.image_version or image
        name = "" if settings.shared else pipeline
        recipe = Recipe(name, instance.label, command, env, image, needs, own)
        address = folder if folder and is_bucket(folder) else ""
        tasks[instance.label] = Task(
            **vars(instance),
            key=recipe.key,
            recipe=recipe,
            checkpoint_address=address,
            checkpoint_folder="" if address else folder or "",
        )
    return tasks, warnings


def _what_it_takes(instance: Instance, root: Path) -> dict[str, str]:
    """Two pipelines that gave one key different inputs would each undo the other's work."""
    if instance.settings.nodes > 1:
        raise instance.place.error(
            f'task "{instance.name}" has several nodes, so it cannot be shared'
        )
    data = {f"data {d.name}": d.sha256 or d.address.removeprefix(f"{root}/") for d in instance.data}
    return data | {f"files of {n.label}": " ".join(n.globs) for n in instance.needs if n.globs}


def _checksums(
    instances: Sequence[Instance], found: Sequence[Found], project: Project
) -> tuple[list[dict[str, str]], list[str]]:
    """Each instance's code with what it watches, and warnings of files that it will not have."""
    watched = functools.cache(lambda glob: matching(glob, project.files))
    warnings: dict[str, None] = {}

    @functools.cache
    def checksums(name: str, settings: TaskSettings, named: Found) -> dict[str, str]:
        for glob in settings.watch:
            if not watched(glob):
                raise places[name].error(
                    f'task "{name}" watches "{glob}", which matches no project file'
                )
        for path in sorted(named.left_out):
            warnings[
                f'{places[name]}: task "{name}" names {path}, which its copy of the '
                "project will not have: the file is ignored, or is data"
            ] = None
        meant = (glob for glob in settings.watch if ".env" in glob or glob in project.files)
        project.withheld -= named.code.union(*map(watched, meant))
        paths = named.code.union(*map(watched, settings.watch))
        return {path: project.checksum(path) for path in sorted(paths)}

    places = {instance.name: instance.place for instance in instances}
    code = [checksums(i.name, i.settings, named) for i, named in zip(instances, found, strict=True)]
    return code, list(warnings)
