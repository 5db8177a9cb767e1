"""`respot run`."""

from __future__ import annotations

import functools
import os
import shlex
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

from respot.cli.loading import load_graph
from respot.cli.progress import open_view
from respot.cli.text import note, table
from respot.errors import name_some
from respot.orchestrators.earlier import Wishes, settle
from respot.orchestrators.local import LocalRun, is_locked
from respot.orchestrators.plan import Plan, Planner, Standing
from respot.orchestrators.reconcile import Phase
from respot.orchestrators.submission import Submission
from respot.store.location import open_store


def main(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    chosen = graph.select(arguments.only)
    continued = graph.select(arguments.continued) if arguments.continued else []
    wishes = Wishes(
        {task.label: arguments.if_exists for task in chosen if arguments.if_exists},
        {task.label for task in continued},
    )
    tasks = graph.with_needs([*chosen, *continued])
    planner = Planner(Submission(graph, note), open_store(graph.store, write=True))
    plans = planner.plan(tasks)
    _require_secrets(plans, wishes)
    reasons = settle(planner, plans, wishes, functools.partial(is_locked, graph))
    if reasons or continued:
        plans = planner.plan(tasks)
    print(
        table([[p.standing.value, p.task.label, reasons.get(p.task.label, p.why)] for p in plans])
    )
    for paths, labels in planner.unwatched_changes(plans).items():
        print(
            f"note: {name_some(paths)} changed since {name_some(labels)} began. "
            "A file that a task reads but does not name belongs under its `watch`."
        )
    with open_view() as view:
        run = LocalRun(planner, plans, arguments.jobs or max(2, os.cpu_count() or 0), view)
        run.run()
    return _summarise(run)


def _require_secrets(plans: Sequence[Plan], wishes: Wishes) -> None:
    due = (p for p in plans if p.standing is not Standing.CACHED or wishes.policy(p) == "override")
    for task in (plan.task for plan in due):
        for name in task.settings.secrets:
            if name not in os.environ:
                raise task.place.error(
                    f'task "{task.name}" needs the secret {name}, which is not in the environment'
                )


def _summarise(run: LocalRun) -> int:
    counts = Counter(job.phase for job in run.jobs.values())
    print(", ".join(f"{counts[phase]} {phase.value}" for phase in Phase if counts[phase]))
    if failed := [job.task.label for job in run.jobs.values() if job.phase is Phase.FAILED]:
        print(f"Failed: {name_some(failed)}. See `respot logs {shlex.quote(failed[0])}`.")
    if run.stopped_by and not all(phase.is_finished for phase in counts):
        print("Stopped. The same command goes on from here.")
        return 128 + run.stopped_by
    return 1 if failed else 0
