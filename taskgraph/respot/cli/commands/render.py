"""`respot render`."""

from __future__ import annotations

import gc
import sys
from argparse import ArgumentParser, Namespace

from respot.base.addresses import is_bucket
from respot.base.registry import ORCHESTRATORS
from respot.cli import flags
from respot.cli.loading import load_graph, open_planner
from respot.cli.text import note
from respot.orchestrators.kubernetes import manifests
from respot.orchestrators.taskcluster import definitions
from respot.planning.submission import Submission
from respot.store.opening import open_store


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser)
    add = parser.add_argument
    add("--to", required=True, choices=ORCHESTRATORS.names, help="the orchestrator")
    add("--upload", action="store_true", help="also store the code and data that the tasks read")


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    gc.disable()  # It would walk the growing definitions again and again, and find nothing.
    submission, tasks = Submission(graph, note), graph.select(arguments.only)
    if arguments.to == "kubernetes":
        text = manifests.render(submission, tasks)
        if arguments.upload:
            submission.send(open_store(graph.store), tasks)
    elif arguments.upload:
        from respot.orchestrators.taskcluster.orchestrator import TaskclusterOrchestrator

        text = TaskclusterOrchestrator(open_planner(graph), None).render(tasks)
    else:
        _, text = definitions.render(submission, tasks)
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    if not is_bucket(graph.store):
        note(f"the store is the folder {graph.store}, which every machine must have at that path")
    if arguments.to == "kubernetes" and any(task.needs for task in tasks):
        note("a Job does not wait for its needs: use `respot submit`, or apply each with --only")
    return 0
