"""The stored tasks that a command names: by label through a pipeline, or by `--key`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from respot.base import folders
from respot.base.errors import UsageError, name_some, suggest
from respot.cli.loading import find_file, load_graph, open_as_it_stands, open_planner
from respot.files.globs import label_pattern
from respot.store.api import Store
from respot.store.catalog.keys import find_key
from respot.store.catalog.submissions import Sent, SentTask, find_sent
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
    sent: Sent | None = None  # if it was named by its submission

    @property
    def latest(self) -> Journal:
        return self.earlier or self.journal


def selected_tasks(arguments: Namespace) -> list[SelectedTask]:
    if vars(arguments).get("submission"):
        return _by_submission(arguments)
    return [_by_key(arguments)] if arguments.key else _by_label(arguments)


def orchestrator_of(tasks: Sequence[SelectedTask], arguments: Namespace) -> Orchestrator | None:
    """Where they were submitted, or where `--on` says."""
    if (sent := tasks[0].sent) and find_file(arguments):
        from respot.orchestrators.api import find_place_of

        return find_place_of(sent, open_planner(load_graph(arguments)), arguments.context)
    if not (source := tasks[0].source):
        if arguments.on:
            raise UsageError("--on needs the pipeline file, so it cannot go with --key")
        return None
    from respot.orchestrators.api import find  # Slow to import, and --key does without.

    return find(arguments.on, source[0], arguments.context)


def _by_label(arguments: Namespace) -> list[SelectedTask]:
    from respot.planning.plan import PlanKind  # Slow to import, and --key does without.

    (graph := load_graph(arguments)).select(arguments.only)  # A misspelling needs no store.
    planner, found = open_as_it_stands(graph), []
    for plan in planner.plan(planner.submission.graph.select(arguments.only), as_it_stands=True):
        task, state = plan.task, plan.state
        last = None if state.label else planner.last_run(task.label)
        earlier = planner.journal(last.key) if last and last.key != task.key else None
        earlier = None if earlier and earlier.state().is_deleted else earlier
        is_outdated = plan.kind is PlanKind.NEW and (earlier or state.output or state.checkpoint)
        why = plan.why if is_outdated or plan.undo or plan.goes_back else ""
        found.append(
            SelectedTask(task.label, planner.journal(task.key), why, earlier, (planner, task))
        )
    return found


def _by_submission(arguments: Namespace) -> list[SelectedTask]:
    if arguments.key:
        raise UsageError("give --key or --submission, not both")
    graph = load_graph(arguments) if find_file(arguments) else None
    store = open_store(graph.store) if graph else store_of(arguments)
    sent = find_sent(store, graph.name if graph else None, arguments.submission)
    tasks = named_in(sent, arguments.only)
    return [SelectedTask(task.label, Journal(store, task.key), sent=sent) for task in tasks]


def named_in(sent: Sent, patterns: Sequence[str]) -> list[SentTask]:
    """The tasks of a submission that these patterns name, or all."""
    chosen: set[SentTask] = set()
    for pattern in patterns:
        is_named = label_pattern(pattern).fullmatch
        found = {t for t in sent.tasks if is_named(t.label) or is_named(t.label.partition("[")[0])}
        if not found:
            hint = suggest(pattern, (task.label for task in sent.tasks))
            raise UsageError(f'no task of the submission {sent.id} matches "{pattern}".{hint}')
        chosen |= found
    return [task for task in sent.tasks if not patterns or task in chosen]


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
