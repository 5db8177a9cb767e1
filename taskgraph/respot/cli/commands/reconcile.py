"""`respot reconcile`: what the driver Job and follow-up tasks run."""

from __future__ import annotations

import logging
import os
import signal
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping

from respot.attempt.runtime import open_runtime
from respot.base.errors import RespotError
from respot.base.registry import ORCHESTRATORS
from respot.base.version import VERSION
from respot.cli import flags
from respot.cli.text import note
from respot.journal.retries import Exit
from respot.orchestrators.api import Orchestrator
from respot.orchestrators.errors import TasksFailedError
from respot.orchestrators.lookout import require_apprise
from respot.orchestrators.reconcile import Phase
from respot.planning.submitted import Submitted, VersionError, get_submitted
from respot.settings import values
from respot.store.api import Store
from respot.store.opening import open_store

_TASKS_FAILED = 3  # 1 and 2 mean that reconcile itself cannot run.
_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    flags.add(parser, "--store URL", "the store", values.address, required=True)
    about = "the digest of the submitted graph in that store"
    flags.add(parser, "--submission DIGEST", about, values.digest, required=True)
    about = "in a follow-up task, the key of the task that has ended"
    flags.add(parser, "--after KEY", about, values.key)
    about = "read each --secret from the fields of this Taskcluster secret"
    flags.add(parser, "--taskcluster-secret NAME", about)
    about = "an environment variable that is needed to reach the store"
    flags.add(parser, "--secret NAME ...", about)


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """A newer submitter may give flags that are not known here. The submission tells which one."""
    arguments, unknown = parser.parse_known_args(words)
    arguments.unknown = unknown
    return arguments


def run(arguments: Namespace) -> int:
    # A container's first process ignores a signal that has no handler. There is nothing to save.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        counts = Counter(phase.value for phase in _reconcile(arguments).values())
    except TasksFailedError as error:
        note(str(error))
        return _TASKS_FAILED
    except VersionError as error:
        note(f"{error.problem}. Upgrade respot in the driver's or control image.")
        return 2 if arguments.unknown else 1
    except RespotError as error:
        if not error.may_pass:
            raise
        note(str(error))
        return Exit.STORE_UNAVAILABLE
    note(", ".join(f"{count} {word}" for word, count in counts.items()) or "nothing to do")
    return 0


def _reconcile(arguments: Namespace) -> Mapping[str, Phase]:
    if arguments.unknown:
        try:
            version = _open(arguments)[1].version
        except RespotError as error:
            version = error.version if isinstance(error, VersionError) else None
        raise VersionError(f"it does not know {' '.join(arguments.unknown)}", version)
    store, submitted = _open(arguments)
    if submitted.orchestrator not in ORCHESTRATORS.names:
        raise VersionError(
            f'it knows no orchestrator "{submitted.orchestrator}"', submitted.version
        )
    require_apprise(submitted)
    orchestrator: type[Orchestrator] = ORCHESTRATORS.load(submitted.orchestrator)
    try:
        return orchestrator.reconcile(store, submitted, after=arguments.after, say=note)
    except (LookupError, TypeError, AttributeError) as error:
        # Definitions are free in shape, so a change in one shows only when it is used.
        if submitted.version in (None, VERSION):
            raise
        _log.debug("the submission has another shape", exc_info=True)
        raise VersionError(f"a definition has changed ({error!r})", submitted.version) from None


def _open(arguments: Namespace) -> tuple[Store, Submitted]:
    if arguments.taskcluster_secret:
        open_runtime("taskcluster").load_secrets(arguments.taskcluster_secret, arguments.secret)
    store = open_store(arguments.store)
    return store, get_submitted(store, arguments.submission)
