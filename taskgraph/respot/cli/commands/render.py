"""`respot render`."""

from __future__ import annotations

import gc
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout

from respot.base.addresses import is_artifacts, is_bucket
from respot.base.registry import ORCHESTRATORS
from respot.cli import flags
from respot.cli.loading import load_graph
from respot.cli.planning import plan_for_sending, with_needs
from respot.cli.text import note
from respot.orchestrators.api import IsTaken, Orchestrator, Planned, connect
from respot.pipeline.graph import Task
from respot.pipeline.standing_in import as_last_seen
from respot.planning import branches, reuse
from respot.planning.if_exists import Overrides, allow_resets
from respot.planning.submission import Submission
from respot.settings import values

_SCHEDULE = r"@[a-z]+|@every \w+|[\w*?/,-]+( +[\w*?/,-]+){4}"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser)
    parser.add_argument("--to", required=True, choices=ORCHESTRATORS.names, help="the orchestrator")
    flags.add(parser, "--upload", "also store the code and data that the tasks read")
    flags.add(parser, "--driver", "print the Kubernetes Job that runs the whole pipeline")
    about = 'print a CronJob that runs it afresh on this schedule, such as "0 3 * * *"'
    flags.add(
        parser, "--cron SCHEDULE", about, values.matching(_SCHEDULE, "five fields, or @daily")
    )
    flags.add_hold(parser)


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    gc.disable()  # It would walk the growing definitions again and again, and find nothing.
    orchestrator = connect(arguments.to, Submission(graph, note, arguments.hold_on_failure))
    if arguments.upload:
        reuse.resolve(orchestrator.planner)
    else:
        orchestrator.submission.graph = as_last_seen(graph)
    graph = orchestrator.submission.graph
    chosen = graph.select(arguments.only)
    if not (tasks := [task for task in chosen if not task.own_key]):
        note("there is nothing to render, as each of these tasks reuses a finished key")
        return 0
    if arguments.driver or arguments.cron:
        text = _driver(orchestrator, chosen, arguments)
    elif not arguments.upload or is_artifacts(graph.store):
        text = orchestrator.render(tasks, upload=arguments.upload)
    else:
        planner, overrides = orchestrator.planner, Overrides({}, {})
        with planner.submission.lease(planner.store, tasks) as hand_over:
            branches.free_from_sources(planner, tasks, overrides)
            text = orchestrator.render(tasks, upload=True)
            plans = planner.plan(tasks)
            branches.settle(planner, plans, overrides)
            allow_resets(planner, plans)
            hand_over()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    if not is_bucket(graph.store):
        note(f"the store is the folder {graph.store}, which every machine must have at that path")
    return 0


def _driver(orchestrator: Orchestrator, chosen: Sequence[Task], arguments: Namespace) -> str:
    graph, overrides = orchestrator.submission.graph, Overrides({}, {})
    if not arguments.upload:
        text = orchestrator.render_driver(graph.with_needs(chosen), arguments.cron, None)
        note("the driver reads the pipeline from the store, so give --upload before you apply it")
        return text
    tasks = with_needs(orchestrator.planner, chosen, overrides)

    def plan(is_taken: IsTaken) -> Planned:
        with redirect_stdout(sys.stderr):
            return plan_for_sending(orchestrator.planner, tasks, overrides, is_taken, leases)

    with ExitStack() as leases:
        return orchestrator.render_driver(tasks, arguments.cron, plan)
