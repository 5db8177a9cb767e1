"""The entrypoint: claim the key, or join the node that does, and make one attempt."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from respot.attempt.admission import claim_key, settle_inputs
from respot.attempt.claim import Claim
from respot.attempt.console import Console
from respot.attempt.context import Context, Reaper
from respot.attempt.environment import secret_values
from respot.attempt.lifecycle import FirstNode, OtherNode, command_for
from respot.attempt.nodes.rendezvous import Rendezvous
from respot.attempt.notices import NoticedError, Notices
from respot.attempt.outputs import fetch_output
from respot.attempt.runtime import Identity, find_runtime, open_runtime
from respot.attempt.store_retry import StoreRetry
from respot.attempt.workspace import with_own_workdir
from respot.base import debug
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.journal.records import State
from respot.journal.retries import Exit
from respot.settings.exec import ExecSettings
from respot.store import inputs, project_copy
from respot.store.api import Store
from respot.store.journal import Journal
from respot.store.opening import open_store


def run_attempt(settings: ExecSettings, reaper: Reaper) -> int:
    """Return the exit code for the orchestrator."""
    notices = Notices(settings.grace, settings.time_limit)
    console = Console(())
    try:
        if settings.taskcluster_secret:
            open_runtime("taskcluster").load_secrets(settings.taskcluster_secret, settings.secrets)
        console = Console(secret_values(settings))
        settings = with_own_workdir(settings)
        debug.show_if_asked(console.say)
        # What a dead thread was to do stays undone, so the command saves and the attempt ends.
        threading.excepthook = lambda crash: notices.give(console.report_crash(crash.exc_value))
        return _claim_and_run(settings, reaper, notices, console)
    except NoticedError:
        console.say(f"{notices.cause} while waiting for the other nodes")
        return Exit.AGAIN
    except StoreUnavailableError as error:
        console.say(str(error))
        return Exit.STORE_UNAVAILABLE
    except (RespotError, OSError) as error:
        console.say(explain(error))
        return Exit.SETUP_ERROR


def _claim_and_run(
    settings: ExecSettings, reaper: Reaper, notices: Notices, console: Console
) -> int:
    runtime, identity = find_runtime(os.environ, settings.nodes)
    if not (key := settings.key or identity.key):
        raise RespotError(
            "there is no key to tell this task's attempts from another's. Give --key NAME."
        )
    if not settings.key:
        console.say(f"no --key, so the key is {key}; a new {identity.noun} would start afresh")
    command_for(settings, None)  # A fault in the resume arguments shows now, not at a resume.
    if settings.cloud:
        from respot.attempt.cloud_notices import watch_cloud

        watch_cloud(settings.cloud, settings.cloud_endpoint, notices.give, console.say)
    if (too_late := runtime.watch(notices.give, notices.grace)) is not None:
        console.say("the deadline is too near, so the key goes on in a new task")
        return too_late
    retry_store = StoreRetry(settings.store_timeout, notices, console)
    store = retry_store(lambda: open_store(settings.store, write=True, holder=key))
    sources = retry_store(lambda: _find_sources(store, settings))
    journal = Journal(store, key)
    rendezvous = Rendezvous(journal, settings.nodes, settings.node, console.say_once)
    while not (
        state := retry_store(
            lambda: _enter(journal, rendezvous, identity, settings, sources, console)
        )
    ):
        if notices.received:
            rendezvous.withdraw()
            raise NoticedError
        time.sleep(0.2)
    if finished := state.output:
        console.say(f"{key} has already finished, so the command does not run")
        if output := settings.output:
            retry_store(lambda: fetch_output(store, finished, output))
        return Exit.DONE
    with tempfile.TemporaryDirectory(prefix="respot-", ignore_cleanup_errors=True) as folder:
        claim = Claim(journal, state, settings.node)
        context = Context(settings, claim, notices, console, retry_store, Path(folder), reaper)
        return (OtherNode if settings.node else FirstNode)(context, rendezvous.host).run(sources)


def _find_sources(store: Store, settings: ExecSettings) -> list[inputs.Source]:
    """Check that the code and the inputs are there, before the journal is touched."""
    if settings.code:
        project_copy.require_code(store, settings.code)
    wanted = inputs.get_inputs(store, settings.inputs) if settings.inputs else []
    return [inputs.resolve(store, item, lambda key: Journal(store, key).state()) for item in wanted]


def _enter(
    journal: Journal,
    rendezvous: Rendezvous,
    identity: Identity,
    settings: ExecSettings,
    sources: Sequence[inputs.Source],
    console: Console,
) -> State | None:
    """The state with this attempt in it, or that of a finished key. None until all nodes meet."""
    read = inputs.fingerprint((source.path, source.content) for source in sources)
    state = settle_inputs(journal, sources, settings.node, console)
    if state.output and state.inputs == read:
        return state
    if settings.node:
        return journal.state() if rendezvous.is_chosen() else None
    group = rendezvous.gather() if settings.nodes > 1 else ()
    return None if group is None else claim_key(journal, settings, identity, sources, group)
