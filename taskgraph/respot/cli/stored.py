"""The stored tasks that a command names: by label through a pipeline, or by `--key`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import dataclass

from respot import folders
from respot.cli.loading import find_file, load_graph
from respot.cli.text import note
from respot.errors import UsageError
from respot.store.journal import Journal
from respot.store.labels import read_last_run
from respot.store.location import open_store


@dataclass(frozen=True)
class Stored:
    label: str
    journal: Journal
    outdated: str = ""  # why what the store has is not of today's settings and inputs
    earlier: Journal | None = None  # its label's last key, if the current one has not run


def stored_tasks(arguments: Namespace) -> list[Stored]:
    return [_by_key(arguments)] if arguments.key else _by_label(arguments)


def _by_label(arguments: Namespace) -> list[Stored]:
    from respot.orchestrators.plan import Planner, Standing
    from respot.orchestrators.submission import Submission

    graph = load_graph(arguments)
    tasks = graph.select(arguments.only)
    planner = Planner(Submission(graph, note), open_store(graph.store))
    found = []
    for plan in planner.plan(tasks):
        task, state = plan.task, plan.state
        last = None if state.label else read_last_run(planner.store, graph.name, task.label)
        earlier = planner.journal(last.key) if last and last.key != task.key else None
        is_outdated = plan.standing is Standing.NEW and (
            earlier or state.output or state.checkpoint
        )
        found.append(
            Stored(task.label, planner.journal(task.key), plan.why if is_outdated else "", earlier)
        )
    return found


def _by_key(arguments: Namespace) -> Stored:
    if arguments.only:
        raise UsageError("give --key or a task's name, not both")
    url = arguments.store
    url = url or (load_graph(arguments).store if find_file(arguments) else folders.DEFAULT_STORE)
    journal = Journal(open_store(url), arguments.key)
    if not (label := journal.state().label):
        raise UsageError(f'the store {journal.store.url} has no key "{arguments.key}"')
    return Stored(label, journal)
