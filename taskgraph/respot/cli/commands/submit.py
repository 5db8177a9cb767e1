"""`respot submit`."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from respot.attempt.runtime import open_runtime
from respot.base.addresses import is_artifacts
from respot.cli import flags
from respot.cli.loading import load_graph, open_planner
from respot.cli.planning import settle_and_show, summarise, wanted
from respot.cli.text import note
from respot.orchestrators.api import Orchestrator, connect
from respot.orchestrators.reconcile import Phase
from respot.pipeline.graph import Task
from respot.planning.plan import PlanKind


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_earlier_state(parser)
    flags.add_orchestrator(parser, "--to", "the orchestrator", required=True)
    parser.add_argument("--wait", action="store_true", help="stay, and exit with the result")


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    tasks, overrides = wanted(graph, arguments)
    if "TASKCLUSTER_PROXY_URL" in os.environ and not is_artifacts(graph.store):
        _load_secrets(tasks[0])
    planner = open_planner(graph)
    cluster = connect(arguments.to, planner, arguments.context)
    with cluster.submitting(tasks) as is_taken:
        before = planner.plan(tasks)
        plans = settle_and_show(planner, before, overrides, is_taken)
        cluster.stage(plans)
    if all(plan.kind is PlanKind.CACHED for plan in plans):
        print("Nothing to do.")
        return 0
    is_changed = any(
        old.state.failed or old.state.cancelled or old.kind is not new.kind
        for old, new in zip(before, plans, strict=True)
    )
    print(cluster.start(is_changed))
    if not arguments.wait:
        print("It goes on without this machine. See `respot status`, `logs` and `cancel`.")
        return 0
    try:
        return _wait(cluster, {p.task.label for p in plans if p.kind is PlanKind.CACHED})
    except KeyboardInterrupt:
        note("the pipeline goes on. `respot cancel` stops it.")
        raise


def _load_secrets(task: Task) -> None:
    """A decision task reaches the bucket as the pipeline's first task does."""
    if task.settings.secrets and (secret := task.settings.taskcluster.secret):
        open_runtime("taskcluster").load_secrets(secret, task.settings.secrets)


def _wait(cluster: Orchestrator, cached: set[str]) -> int:
    shown = dict.fromkeys(cached, (Phase.CACHED, ""))
    for now in cluster.follow():
        for label, (phase, text) in now.items():
            if label not in cached and shown.get(label) != (phase, text):
                shown[label] = (phase, text)
                if phase is not Phase.WAITING or text:
                    print(f"{label}: {phase.value}" + f" ({text})" * bool(text))
    summarise({label: phase for label, (phase, _) in shown.items()})
    return 0 if all(phase.is_finished for phase, _ in shown.values()) else 1
