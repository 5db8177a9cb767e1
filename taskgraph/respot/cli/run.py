"""`respot run`."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

from respot.cli.loading import load_graph
from respot.cli.progress import open_view
from respot.cli.text import table
from respot.errors import name_some
from respot.orchestrators.local import LocalRun
from respot.orchestrators.plan import Plan, Planner, Standing
from respot.orchestrators.reconcile import Phase
from respot.orchestrators.submission import Submission
from respot.store.location import open_store


def main(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    tasks = graph.with_needs(graph.select(arguments.only))
    planner = Planner(Submission(graph), open_store(graph.store, write=True))
    plans = planner.plan(tasks)
    _require_secrets(plans)
    print(table([[plan.standing.value, plan.task.label, plan.why] for plan in plans]))
    for paths, labels in planner.unwatched_changes(plans).items():
        print(
            f"note: {name_some(paths)} changed since {name_some(labels)} began. "
            "A file that a task reads but does not name belongs under its `watch`."
        )
    with open_view() as view:
        run = LocalRun(planner, plans, arguments.jobs or max(2, os.cpu_count() or 0), view)
        run.run()
    return _summarise(run)


def _require_secrets(plans: Sequence[Plan]) -> None:
    for task in (plan.task for plan in plans if plan.standing is not Standing.CACHED):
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
