"""`respot reconcile`: what the driver Job and follow-up tasks run."""

from __future__ import annotations

import os
import signal
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable

from respot.attempt.runtime import open_runtime
from respot.base.errors import RespotError, UsageError
from respot.cli import values
from respot.cli.text import note
from respot.journal.retries import Exit
from respot.orchestrators.reconcile import Phase
from respot.planning.submitted import get_submitted
from respot.store.opening import open_store


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--store", type=values.address, required=True, metavar="URL", help="the store")
    add("--submission", type=values.digest, required=True, metavar="DIGEST", help="the graph in it")
    add(
        "--after",
        type=values.key,
        metavar="KEY",
        help="for a follow-up, the key whose task has ended",
    )
    add("--taskcluster-secret", metavar="NAME", help="take each --secret from this secret's fields")
    add("--secret", action="append", default=[], metavar="NAME", help="a variable for the store")


def run(arguments: Namespace) -> int:
    # A container's first process ignores a signal that has no handler. There is nothing to save.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        counts = Counter(phase.value for phase in _reconcile(arguments))
    except RespotError as error:
        if not error.may_pass:
            raise
        note(str(error))
        return Exit.STORE_UNAVAILABLE
    note(", ".join(f"{count} {word}" for word, count in counts.items()) or "nothing to do")
    return 0


def _reconcile(arguments: Namespace) -> Iterable[Phase]:
    if arguments.taskcluster_secret:
        open_runtime("taskcluster").load_secrets(arguments.taskcluster_secret, arguments.secret)
    store = open_store(arguments.store)
    graph = get_submitted(store, arguments.submission)
    if graph.orchestrator == "kubernetes":
        from respot.orchestrators.kubernetes.driver import Driver

        return Driver(store, graph, note).run().values()
    if not arguments.after:
        raise UsageError("on Taskcluster, --after must name the key whose task has ended")
    from respot.orchestrators.taskcluster.client import Client
    from respot.orchestrators.taskcluster.reconcile import Successors

    standings = Successors(Client(), store, graph, note).follow(arguments.after)
    return [standing.phase for standing in standings.values()]
