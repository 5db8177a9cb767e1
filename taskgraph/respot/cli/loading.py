"""From the arguments that commands share to a graph, or to the stored tasks that they name."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from respot import folders
from respot.errors import UsageError
from respot.orchestrators.plan import Plan, Planner, Standing
from respot.orchestrators.submission import Submission
from respot.pipeline.graph import Graph
from respot.pipeline.load import load_pipeline
from respot.store.journal import Journal
from respot.store.labels import read_last_run
from respot.store.location import open_store

_DEFAULT_FILES = ("respot.yaml", "respot.yml")


@dataclass(frozen=True)
class Stored:
    """A task to read from the store."""

    label: str
    journal: Journal
    plan: Plan | None = None  # None for --key
    earlier: Journal | None = None  # its label's last key, if the current one has not run

    @property
    def is_outdated(self) -> bool:
        """Whether what the store has comes from other settings or inputs than today's."""
        if self.plan is None or self.plan.standing is not Standing.NEW:
            return False
        return bool(self.earlier or self.plan.state.output or self.plan.state.checkpoint)


def pipeline_file(arguments: Namespace) -> Path:
    found = arguments.file or next(filter(Path.exists, map(Path, _DEFAULT_FILES)), None)
    if found is None:
        raise UsageError(
            "there is no respot.yaml here. Name a pipeline file, or run `respot init`."
        )
    return found


def load_graph(arguments: Namespace, *, warn: bool = False) -> Graph:
    store = arguments.store and folders.absolute_url(arguments.store, Path.cwd())
    graph = load_pipeline(pipeline_file(arguments), dict(arguments.set), store)
    for warning in graph.warnings if warn else ():
        print(warning, file=sys.stderr)
    return graph


def stored_tasks(arguments: Namespace) -> list[Stored]:
    if arguments.key:
        return [_by_key(arguments)]
    graph = load_graph(arguments)
    tasks = graph.select(arguments.only)
    planner = Planner(Submission(graph), open_store(graph.store))
    found = []
    for plan in planner.plan(tasks):
        task = plan.task
        last = None if plan.state.attempt else read_last_run(planner.store, graph.name, task.label)
        earlier = planner.journal(last.key) if last and last.key != task.key else None
        found.append(Stored(task.label, planner.journal(task.key), plan, earlier))
    return found


def _by_key(arguments: Namespace) -> Stored:
    if arguments.only:
        raise UsageError("give --key or a task's name, not both")
    has_file = arguments.file or any(map(Path.exists, map(Path, _DEFAULT_FILES)))
    url = arguments.store or (load_graph(arguments).store if has_file else folders.DEFAULT_STORE)
    journal = Journal(open_store(url), arguments.key)
    if not journal.state().label:
        raise UsageError(f'the store {journal.store.url} has no key "{arguments.key}"')
    return Stored(journal.state().label, journal)
