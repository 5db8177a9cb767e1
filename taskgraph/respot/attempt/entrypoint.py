"""The entrypoint: claim the key, or join the node that does, and make one attempt."""

from __future__ import annotations

import functools
import os
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from respot.attempt.admission import (
    branch_off,
    claim_key,
    has_lost_its_start,
    is_anothers,
    is_finished,
    other_command,
    own_key,
    settle_inputs,
)
from respot.attempt.claim import Claim, SupersededError
from respot.attempt.command_line import command_for, without_the_absent
from respot.attempt.console import Console
from respot.attempt.context import Context, Reaper
from respot.attempt.environment import note_secrets
from respot.attempt.lifecycle import FirstNode, OtherNode
from respot.attempt.nodes.rendezvous import Rendezvous
from respot.attempt.notices import NoticedError, Notices
from respot.attempt.process.endings import may_pass
from respot.attempt.recording.reads import Reads
from respot.attempt.recording.recorder import Recorder
from respot.attempt.runtime import Identity, Runtime, find_runtime, open_runtime
from respot.attempt.store_retry import StoreRetry
from respot.attempt.workspace import has_run_here, with_own_workdir
from respot.base import debug, folders
from respot.base.errors import RespotError, explain, name_some
from respot.base.units import parse_rate
from respot.journal.readings import Readings
from respot.journal.records import State
from respot.journal.retries import Exit
from respot.settings.exec import ExecSettings
from respot.store.api import Store
from respot.store.backends.traffic import TRAFFIC
from respot.store.inputs import project_copy
from respot.store.inputs.sources import ABSENT, Input, Source, fingerprint, get_inputs, resolve
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.store.rereading import AbsentError, DamagedError, reread

_IDLE_AFTER = 3.0  # seconds, by when a slow import delays no start


def run_attempt(settings: ExecSettings, runtime: Runtime, reaper: Reaper) -> int:
    """Return the exit code for the orchestrator."""
    notices = Notices(settings.grace, settings.time_limit)
    console = Console()
    code = _run(settings, runtime, reaper, notices, console)
    return runtime.finish(code, notices)


def _run(
    settings: ExecSettings, runtime: Runtime, reaper: Reaper, notices: Notices, console: Console
) -> int:
    TRAFFIC.rate = parse_rate(settings.transfer_rate) if settings.transfer_rate else None
    TRAFFIC.is_urgent, TRAFFIC.say = lambda: notices.received, console.say_once
    try:
        if (code := runtime.hand_over(settings, notices, console.say)) is not None:
            return code
        if settings.taskcluster_secret:
            open_runtime("taskcluster").load_secrets(settings.taskcluster_secret, settings.secrets)
            names = [secret.partition("=")[0] for secret in settings.secrets]
            settings = replace(settings, secrets=names)
        note_secrets(settings)
        settings = with_own_workdir(settings)
        debug.show_if_asked(console.say)
        # What a dead thread was to do stays undone, so the command saves and the attempt ends.
        threading.excepthook = lambda crash: notices.give(console.report_crash(crash.exc_value))
        return _claim_and_run(settings, runtime, reaper, notices, console)
    except NoticedError:
        awaited = "another job" if settings.shared else "the other nodes"
        console.say(f"{notices.cause} while waiting for {awaited}")
        return Exit.AGAIN
    except (RespotError, OSError) as error:
        console.say(explain(error))
        if may_pass(error):
            return Exit.STORE_UNAVAILABLE
        is_ours = not (settings.node or (settings.code and runtime.is_reconciled))
        if settings.notify and is_ours and not isinstance(error, SupersededError):
            from respot.attempt.alerts import tell_of_false_start

            identity = find_runtime(os.environ, settings.nodes)[1]
            tell_of_false_start(settings, identity, explain(error), console)
        return Exit.SETUP_ERROR


def _claim_and_run(
    settings: ExecSettings, runtime: Runtime, reaper: Reaper, notices: Notices, console: Console
) -> int:
    identity = find_runtime(os.environ, settings.nodes)[1]
    if not (key := settings.key or identity.key):
        raise RespotError(
            "there is no key, so respot cannot tell which task's checkpoints to resume from. "
            "Give --key NAME."
        )
    command_for(settings, None)  # A fault in the resume arguments shows now, not at a resume.
    if settings.cloud:
        from respot.attempt.cloud_notices import watch_cloud

        watch_cloud(settings.cloud, settings.cloud_endpoint, notices, console.say)
    if (too_late := runtime.watch(notices)) is not None:
        console.say("the deadline is too near, so the key goes on in a new task")
        return too_late
    retry_store = StoreRetry(settings.store_timeout, notices, console)
    retry_store.has_run = identity.is_retry or has_run_here(settings, key)
    store = retry_store(
        lambda: open_store(settings.store, write=True, holder=key, patience=settings.store_timeout)
    )
    (timer := threading.Timer(_IDLE_AFTER, store.prepare)).daemon = True
    timer.start()  # The first large upload may come at a notice.
    if not settings.key:
        key = retry_store(lambda: own_key(store, settings, identity))
        console.say(f"no --key, so the key is {key}; a new {identity.noun} would start afresh")
    journal = Journal(store, key)
    retry_store.has_run = (found := retry_store(journal.confirmed)).has_run
    if found.is_deleted:
        from respot.store.gc.leases import await_gc

        retry_store(lambda: await_gc(store, console.say_once))
    sources = retry_store(lambda: _find_sources(store, settings))
    absent = [source.path for source in sources if source.content == ABSENT]
    settings = without_the_absent(settings, absent) if settings.inputs else settings
    rendezvous = Rendezvous(journal, settings.nodes, settings.node, console.say_once)
    while not (
        state := retry_store(
            lambda: _enter(journal, rendezvous, identity, settings, sources, console)
        )
    ):
        if notices.received:
            rendezvous.withdraw()
            raise NoticedError
        notices.await_news(1 if settings.shared else 0.2)
    differing = other_command(state if state.output else found, settings)
    if state.output:
        console.say(f"{key} has already finished, so the command does not run")
        if differing:
            console.say(
                f"warning: it was another command that finished {key}: {differing}. "
                "To run this one, give it a --key of its own"
            )
        if settings.output or settings.checkpoint_folder:
            from respot.attempt.finished import fetch_result  # Few attempts need it.

            retry_store(lambda: fetch_result(journal, state, settings, console, retry_store.step))
        runtime.publish(journal, settings.publish, retry_store)
        return Exit.DONE
    if differing and state.checkpoint and found.checkpoint:
        console.say(
            f"{key} resumes from {state.checkpoint}, which another command saved: {differing}. "
            "To start afresh, give this one a --key of its own"
        )
    with retry_store(_make_scratch) as folder:
        folders.keep_from_cleaners(Path(folder))
        readings, reads = Readings(settings.keep_best, state.checkpoint), Reads(store, state)
        claim = Claim(journal, state, settings.node, [readings.record, reads.record])
        context = Context(settings, claim, notices, console, retry_store, Path(folder), reaper)
        node = OtherNode if settings.node else FirstNode
        recorder = Recorder(context, readings, reads)
        if absent:
            console.say(f"it goes on without {name_some(absent, 20)}, which did not finish")
        code = node(context, recorder, rendezvous.host).run(sources)
    if code == Exit.DONE:
        runtime.publish(journal, settings.publish, retry_store)
    return code


def _make_scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="respot-", ignore_cleanup_errors=True)


def _find_sources(store: Store, settings: ExecSettings) -> list[Source]:
    """Check that the code and the inputs are there, before the journal is touched."""
    if settings.code:
        project_copy.require_code(store, settings.code)
    wanted = get_inputs(store, settings.inputs) if settings.inputs else []

    def find(item: Input) -> Source:
        try:
            return resolve(store, item, lambda key: Journal(store, key).confirmed())
        except AbsentError as error:  # It would end the task for good, so it has to last.
            raise DamagedError(str(error)) from None

    return [reread(store, functools.partial(find, item)) for item in wanted]


def _enter(
    journal: Journal,
    rendezvous: Rendezvous,
    identity: Identity,
    settings: ExecSettings,
    sources: Sequence[Source],
    console: Console,
) -> State | None:
    """The state with this attempt in it, or that of a finished key. None while it must wait."""
    if settings.shared and is_anothers(journal.store, journal.state(), identity):
        console.say_once("another job is running this shared task, so this one waits for it")
        return None
    read = fingerprint((source.path, source.content) for source in sources)
    state = settle_inputs(journal, sources, settings, console)
    is_anew = has_lost_its_start(journal, settings)
    if state.inputs == read and not is_anew and is_finished(journal, state, settings.node, console):
        return state
    if settings.node:
        return journal.state() if rendezvous.is_chosen() else None
    branch_off(journal, settings, read, is_anew, console)
    group = rendezvous.gather() if settings.nodes > 1 else ()
    return None if group is None else claim_key(journal, settings, identity, sources, group)
