"""A graph in which some tasks stand on other keys than their own."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from respot.base import folders
from respot.base.debug import best_effort
from respot.files.checksums import digest
from respot.pipeline.graph import Graph, Task
from respot.pipeline.keys import FROM


class StandIn(NamedTuple):
    key: str
    terms: str = ""  # see `Task.terms`


def rekeyed(graph: Graph, choose: Callable[[Task], StandIn | None]) -> Graph:
    """`choose` sees each task with the key that the choices before it have left it."""
    tasks: dict[str, Task] = {}
    labels: dict[str, str] = {}
    for label, task in graph.tasks.items():
        if not task.own_key:
            if (needs := _keys_needed(task, tasks)) != task.recipe.needs:
                recipe = task.recipe._replace(needs=needs)
                task = replace(task, recipe=recipe, key=recipe.key)
            if chosen := choose(task):
                task = replace(task, key=chosen.key, own_key=task.key, terms=chosen.terms)
                task = replace(task, needs=[], data=[], branch=None, image=None)
        if (other := labels.setdefault(task.key, label)) != label:
            raise task.place.error(f"{other} and {label} cannot both have the key {task.key}")
        tasks[label] = task
    return replace(graph, tasks=tasks)


def as_stated(graph: Graph) -> Graph:
    """With each task's `reuse`."""
    if not any(task.settings.reuse for task in graph.tasks.values()):
        return graph
    return rekeyed(graph, lambda t: StandIn(t.settings.reuse) if t.settings.reuse else None)


def as_last_seen(graph: Graph) -> Graph:
    """For commands that do without the store: with the `--reuse` that another last saw there."""
    if not (seen := _last_seen(graph)):
        return graph
    return rekeyed(graph, lambda task: StandIn(seen[task.key]) if task.key in seen else None)


def note_as_seen(graph: Graph) -> None:
    before, tasks = _last_seen(graph), graph.tasks.values()
    now = {task.own_key: task.key for task in tasks if task.terms}
    unused = {task.key for task in tasks if before}
    if (seen := {own: key for own, key in before.items() if own not in unused} | now) != before:
        with best_effort("noting what is reused", OSError):
            folders.make_folder((path := _path(graph)).parent)
            path.write_text(json.dumps(seen))


def _last_seen(graph: Graph) -> dict[str, str]:
    with best_effort("recalling what is reused", OSError, ValueError):
        if (path := _path(graph)).exists():
            return dict(json.loads(path.read_bytes()))
    return {}


def _path(graph: Graph) -> Path:
    return graph.project.root / folders.HOME / "reused" / digest([graph.store, graph.name])


def _keys_needed(task: Task, tasks: Mapping[str, Task]) -> dict[str, str]:
    needs = {n: key if n == FROM else tasks[n].key for n, key in task.recipe.needs.items()}
    if task.branch and task.branch.is_label:
        needs[FROM] = task.branch.start_at(tasks[task.branch.source].key)
    return needs
