"""`respot run`."""

from __future__ import annotations

import functools
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from respot.base.addresses import is_artifacts
from respot.base.errors import UsageError
from respot.base.folders import DEFAULT_STORE
from respot.cli import flags
from respot.cli.loading import load_graph, open_planner
from respot.cli.planning import apply_and_show, summarise, wanted, with_needs, with_reuse
from respot.cli.progress import open_progress
from respot.orchestrators.local import devices
from respot.orchestrators.local.run import LocalRun, is_locked
from respot.orchestrators.reconcile import Phase
from respot.planning import reuse
from respot.planning.if_exists import Overrides
from respot.planning.plan import Plan, PlanKind
from respot.settings import values


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_earlier_state(parser)
    about = "how many tasks to run at once (one for each core or GPU, and at least 2)"
    flags.add(parser, "--jobs -j N", about, values.positive)


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    if is_artifacts(graph.store):
        raise UsageError(
            f"only a task can write artifacts. To run here, give --store {DEFAULT_STORE}"
        )
    labels, overrides = wanted(graph, arguments)
    planner = open_planner(graph, write=True)
    tasks, graph = with_reuse(planner, labels, overrides), planner.submission.graph
    with planner.submission.lease(planner.store, graph.with_needs(tasks)):
        reuse.record(planner, graph.with_needs(tasks))
        plans: Sequence[Plan] = planner.plan(with_needs(planner, tasks, overrides))
        _require_secrets(plans, overrides)
        plans = apply_and_show(planner, plans, overrides, functools.partial(is_locked, graph))
        with open_progress() as progress:
            has_gpus = any(plan.task.settings.resources.gpu for plan in plans)
            slots = arguments.jobs or max(
                2, os.cpu_count() or 0, len(devices.visible()) if has_gpus else 0
            )
            (local := LocalRun(planner, plans, slots, progress)).run()
    summarise(local.phases)
    if local.stopped_by and not all(phase.is_finished for phase in local.phases.values()):
        print("Stopped. The same command goes on from here.")
        return 128 + local.stopped_by
    return 1 if Phase.FAILED in local.phases.values() else 0


def _require_secrets(plans: Sequence[Plan], overrides: Overrides) -> None:
    due = (p for p in plans if p.kind is not PlanKind.CACHED or overrides.policy(p) == "override")
    for task in (plan.task for plan in due):
        for name in task.settings.secrets:
            if name not in os.environ:
                raise task.place.error(
                    f'task "{task.name}" needs the secret {name}, which is not in the environment'
                )
