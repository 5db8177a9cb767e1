"""`respot render`."""

from __future__ import annotations

import gc
import sys
from argparse import ArgumentParser, Namespace

from respot.base.addresses import is_artifacts, is_bucket
from respot.base.registry import ORCHESTRATORS
from respot.cli import flags
from respot.cli.loading import load_graph
from respot.cli.text import note
from respot.orchestrators.api import connect
from respot.planning import branches
from respot.planning.if_exists import Overrides, allow_resets
from respot.planning.submission import Submission


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser)
    parser.add_argument("--to", required=True, choices=ORCHESTRATORS.names, help="the orchestrator")
    flags.add(parser, "--upload", "also store the code and data that the tasks read")


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    gc.disable()  # It would walk the growing definitions again and again, and find nothing.
    orchestrator = connect(arguments.to, Submission(graph, note))
    tasks = graph.select(arguments.only)
    if not arguments.upload or is_artifacts(graph.store):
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
