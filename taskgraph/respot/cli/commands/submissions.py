"""`respot submissions`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace

from respot.base.errors import RespotError
from respot.cli import flags
from respot.cli.loading import find_file, load_graph, open_planner
from respot.cli.selection import store_of
from respot.cli.text import note, one_line, pairs, table
from respot.orchestrators.api import find
from respot.orchestrators.submissions import Standing, standings
from respot.settings import values
from respot.store import json_records

_HEADER = ["id", "state", "who", "when", "commit", "where", "pipeline", "set"]


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser, only=False)
    flags.add_orchestrator(parser, "--on", flags.LAST_SUBMITTED)
    about = "show this many of those that have ended, and all that have not (20)"
    flags.add(parser, "--limit N", about, values.count, default=20)
    flags.add(parser, "--json", "print JSON")


def run(arguments: Namespace) -> int:
    found = _standings(arguments)[::-1]
    hidden = [one for one in found if not one.is_at_work][arguments.limit :]
    shown = [one for one in found if not any(one is other for other in hidden)]
    if arguments.json:
        print(json_records.encode({"submissions": list(map(_fields, shown))}, indent=2).decode())
    elif shown:
        has_several = len({one.sent.pipeline for one in shown}) > 1
        print(table([_HEADER, *(_row(one, has_several) for one in shown)], without_empty=True))
    if hidden:
        note(f"{len(hidden)} more have ended. --limit shows them")
    elif not shown:
        note("nothing has been submitted")
    return 0


def _standings(arguments: Namespace) -> list[Standing]:
    """With no pipeline file, those of the whole store."""
    if not find_file(arguments):
        return standings(store_of(arguments), None, None, ended=True)
    planner = open_planner(graph := load_graph(arguments))
    try:
        orchestrator = find(arguments.on, planner, arguments.context)
        return standings(planner.store, graph.name, orchestrator, ended=True)
    except RespotError as error:
        if arguments.on:
            raise
        found = standings(planner.store, graph.name, None, ended=True)
        note(f"warning: the orchestrator could not be asked, so this comes from the store. {error}")
        return found


def _fields(one: Standing) -> dict[str, object]:
    sent = one.sent
    return {
        "id": sent.id,
        "pipeline": sent.pipeline,
        "state": one.state,
        "user": sent.user,
        "time": sent.time,
        "commit": sent.about.commit,
        "is_uncommitted": sent.about.is_uncommitted,
        "values": sent.about.values,
        "orchestrator": sent.target.orchestrator,
        "namespace": sent.target.namespace,
        "keys": {task.label: task.key for task in sent.tasks},
    }


def _row(one: Standing, with_pipeline: bool) -> list[str]:
    sent, about = one.sent, one.sent.about
    return [
        sent.id,
        one.state,
        one_line(sent.user),
        time.strftime("%b %d %H:%M", time.localtime(sent.time)),
        about.commit[:8] + "+" * about.is_uncommitted,
        sent.where,
        one_line(sent.pipeline) * with_pipeline,
        pairs(about.values),
    ]
