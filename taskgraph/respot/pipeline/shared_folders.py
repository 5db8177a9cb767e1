"""Tasks that save to one place would each take the other's saves for their own."""

import functools
import itertools
import os
from collections.abc import Iterable

from respot.base import folders
from respot.base.addresses import is_within
from respot.pipeline.graph import Graph, Task
from respot.pipeline.keys import WORKDIR


def check_addresses(tasks: Iterable[Task], store: str) -> None:
    saving = [task for task in tasks if task.checkpoint_address]
    saving.sort(key=lambda task: task.checkpoint_address.split("/"))
    for task, later in itertools.pairwise(saving):
        if is_within(later.checkpoint_address, task.checkpoint_address):
            raise _clash(task, later, task.checkpoint_address)
    for task in (task for task in saving if is_within(store, task.checkpoint_address)):
        raise task.place.error(f"the store {store} must not lie inside {task.checkpoint_address}")


def check_folders(graph: Graph) -> None:
    """Two may use one folder in turn, if one needs the other's output."""

    @functools.cache
    def before(label: str) -> set[str]:
        found, due = set[str](), [label]
        while due:
            needs = {need.label for need in graph.tasks[due.pop()].needs if need.path} - found
            found |= needs
            due += needs
        return found

    saving = [(place, task) for task in graph.tasks.values() if (place := _place(task))]
    around: list[tuple[str, Task]] = []
    for place, task in sorted(saving, key=lambda pair: pair[0].split("/")):
        around = [pair for pair in around if is_within(place, pair[0])]
        for _, other in around:
            if other.label not in before(task.label) and task.label not in before(other.label):
                raise _clash(other, task, other.checkpoint_folder)
        around.append((place, task))


def _place(task: Task) -> str:
    """Its checkpoint folder, unless that is its own. One path may lead to several volumes."""
    path = task.checkpoint_folder and os.path.join(WORKDIR, folders.CODE, task.checkpoint_folder)
    if not path or is_within(path := os.path.normpath(path), WORKDIR):
        return ""
    for mount, claim in sorted(task.settings.kubernetes.volumes.items(), reverse=True):
        if is_within(path, mount := mount.rstrip("/")):
            return claim + path[len(mount) :]
    return os.path.realpath(path)


def _clash(task: Task, later: Task, place: str) -> Exception:
    return later.place.error(
        f'"{task.label}" and "{later.label}" both save to {place}. Give each a "checkpoint.dir" '
        "of its own, with the values of its matrix in it"
    )
