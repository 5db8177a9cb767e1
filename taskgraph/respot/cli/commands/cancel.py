"""`respot cancel`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from respot.base.errors import UsageError
from respot.cli import flags
from respot.cli.loading import load_graph, open_planner
from respot.orchestrators.api import find
from respot.store.leases import end_submitted


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser, by_name=True)
    flags.add_orchestrator(parser, "--on", flags.LAST_SUBMITTED)


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments)
    tasks = graph.select(arguments.only) if arguments.only else None
    planner = open_planner(graph)
    if not (orchestrator := find(arguments.on, planner, arguments.context)):
        raise UsageError(f"{graph.name} has not been submitted from this store. Give --on.")
    cancelled = orchestrator.cancel(tasks)
    if tasks is None:
        end_submitted(planner.store, graph.name)
    for label, key in cancelled.items():
        checkpoint = planner.journal(key).state().checkpoint
        print(f"{label}: cancelled" + f"; {checkpoint} is in the store" * bool(checkpoint))
    print("`respot submit` goes on from here." if cancelled else "No task was running.")
    return 0
