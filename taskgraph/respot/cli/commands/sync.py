"""`respot sync`."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from respot.base.errors import RespotError, name_some
from respot.cli import flags
from respot.cli.selection import selected_tasks
from respot.tracking.sync import sync


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_selection(parser)


def run(arguments: Namespace) -> int:
    failed = []
    for task in selected_tasks(arguments):
        results = sync(task.latest, os.environ)
        said = "; ".join(
            f"{tracker}: {problem or 'up to date'}" for tracker, problem in results.items()
        )
        print(f"{task.label}: {said or 'nothing to send'}")
        failed += [task.label] * any(results.values())
    if failed:
        raise RespotError(
            f"some metrics of {name_some(failed)} were not sent. Nothing is lost, so run `respot "
            "sync` again."
        )
    return 0
