"""The stored tasks that a command names: by label through a pipeline, or by `--key`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from respot.base import folders
from respot.base.errors import UsageError, name_some
from respot.cli.loading import find_file, load_graph, open_planner
from respot.store.api import Store
from respot.store.catalog.keys import find_key
from respot.store.catalog.last_submission import read_last_run
from respot.store.journal import Journal
from respot.store.opening import open_store

if TYPE_CHECKING:
    from respot.orchestrators.api import Orchestrator
    from respot.pipeline.graph import Task
    from respot.planning.plan import Planner


@dataclass(frozen=True)
class SelectedTask:
    label: str
    journal: Journal
    outdated: str = ""  # why what the store has is not of today's settings and inputs
    earlier: Journal | None = None  # its label's last key, if the current one has not run
    source: tuple[Planner, Task] | None = None  # unless it was named by its key

    @property
    def latest(self) -> Journal:
        return self.earlier or self.journal


def selected_tasks(arguments: Namespace) -> list[SelectedTask]:
    return [_by_key(arguments)] if arguments.key else _by_label(arguments)


def orchestrator_of(tasks: Sequence[SelectedTask], arguments: Namespace) -> Orchestrator | None:
    """Where they were submitted, or where `--on` says."""
    if not (source := tasks[0].source):
        if arguments.on:
            raise UsageError("--on needs the pipeline file, so it cannot go with --key")
        return None
    from respot.orchestrators.api import find  # Slow to import, and --key does without.

    return find(arguments.on, source[0], arguments.context)


def _by_label(arguments: Namespace) -> list[SelectedTask]:
    from respot.planning.plan import PlanKind  # Slow to import, and --key does without.

    graph = load_graph(arguments)
    tasks = graph.select(arguments.only)
    planner = open_planner(graph)
    found = []
    for plan in planner.plan(tasks):
        task, state = plan.task, plan.state
        last = None if state.label else read_last_run(planner.store, graph.name, task.label)
        earlier = planner.journal(last.key) if last and last.key != task.key else None
        earlier = None if earlier and earlier.state().is_deleted else earlier
        is_outdated = plan.kind is PlanKind.NEW and (earlier or state.output or state.checkpoint)
        why = plan.why if is_outdated or plan.undo or plan.goes_back else ""
        found.append(
            SelectedTask(task.label, planner.journal(task.key), why, earlier, (planner, task))
        )
    return found


def _by_key(arguments: Namespace) -> SelectedTask:
    if arguments.only:
        raise UsageError("give --key or a task's name, not both")
    journal = find_key(store_of(arguments), arguments.key)
    return SelectedTask(journal.state().label, journal)


def store_of(arguments: Namespace) -> Store:
    url = arguments.store
    url = url or (load_graph(arguments).store if find_file(arguments) else folders.DEFAULT_STORE)
    return open_store(url)


def one_task(arguments: Namespace) -> SelectedTask:
    if len(tasks := selected_tasks(arguments)) > 1:
        raise UsageError(f"name one task, not {name_some(task.label for task in tasks)}")
    return tasks[0]
