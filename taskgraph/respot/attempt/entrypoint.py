"""The entrypoint: claim the key, or join the node that does, and make one attempt."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from respot.attempt.claim import Claim
from respot.attempt.console import Console
from respot.attempt.environment import secret_values
from respot.attempt.lifecycle import FirstNode, OtherNode, command_for
from respot.attempt.nodes.group import NodeGroup
from respot.attempt.nodes.rendezvous import Rendezvous
from respot.attempt.notices import NoticedError, Notices
from respot.attempt.outputs import fetch_output
from respot.attempt.recording.recorder import Recorder
from respot.attempt.recording.script_runs import ScriptRuns
from respot.attempt.recording.sender import SenderControl
from respot.attempt.runtime import Identity, find_runtime, open_runtime
from respot.attempt.store_retry import StoreRetry
from respot.attempt.workspace import with_own_workdir
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.journal import rules
from respot.journal.records import State
from respot.journal.retries import Exit
from respot.settings.exec import ExecSettings
from respot.store import inputs, project_copy
from respot.store.api import Store
from respot.store.heartbeat import this_process
from respot.store.journal import Journal
from respot.store.opening import open_store


def run_attempt(options: ExecSettings) -> int:
    """Return the exit code for the orchestrator."""
    notices = Notices(options.grace, options.time_limit)
    console = Console(())
    try:
        if options.taskcluster_secret:
            open_runtime("taskcluster").load_secrets(options.taskcluster_secret, options.secrets)
        console = Console(secret_values(options))
        options = with_own_workdir(options)
        return _claim_and_run(options, notices, console)
    except NoticedError:
        console.say(f"{notices.cause} while waiting for the other nodes")
        return Exit.AGAIN
    except StoreUnavailableError as error:
        console.say(str(error))
        return Exit.STORE_UNAVAILABLE
    except (RespotError, OSError) as error:
        console.say(explain(error))
        return Exit.SETUP_ERROR


def _claim_and_run(options: ExecSettings, notices: Notices, console: Console) -> int:
    runtime, identity = find_runtime(os.environ, options.nodes)
    if not (key := options.key or identity.key):
        raise RespotError(
            "there is no key to tell this task's attempts from another's. Give --key NAME."
        )
    if not options.key:
        console.say(f"no --key, so the key is {key}; a new {identity.noun} would start afresh")
    command_for(options, None)  # A fault in the resume arguments shows now, not at a resume.
    if options.cloud:
        from respot.attempt.cloud_notices import watch_cloud

        watch_cloud(options.cloud, options.cloud_endpoint, notices.give, console.say)
    if (too_late := runtime.watch(notices.give, notices.grace)) is not None:
        console.say("the deadline is too near, so the key goes on in a new task")
        return too_late
    retry_store = StoreRetry(options.store_timeout, notices, console)
    store = retry_store(lambda: open_store(options.store, write=True, holder=key))
    sources = retry_store(lambda: _find_sources(store, options))
    journal = Journal(store, key)
    meeting = Rendezvous(journal, options.nodes, options.node, console.say_once)
    while not (
        state := retry_store(lambda: _enter(journal, meeting, identity, options, sources, console))
    ):
        if notices.received:
            meeting.withdraw()
            raise NoticedError
        time.sleep(0.2)
    if finished := state.output:
        console.say(f"{key} has already finished, so the command does not run")
        if output := options.output:
            retry_store(lambda: fetch_output(store, finished, output))
        return Exit.DONE
    with tempfile.TemporaryDirectory(prefix="respot-", ignore_cleanup_errors=True) as folder:
        claim, scratch = Claim(journal, state, options.node), Path(folder)
        recorder = Recorder(claim, console, scratch)
        trackers = SenderControl(options, claim, scratch, recorder, console)
        with closing(recorder), closing(trackers):
            recorder.start()
            gang = NodeGroup(claim, recorder, notices, meeting.host)
            parts = (recorder, trackers, ScriptRuns(claim, scratch), notices, console, retry_store)
            role = OtherNode if options.node else FirstNode
            return role(options, claim, gang, scratch, *parts).run(sources)


def _find_sources(store: Store, options: ExecSettings) -> list[inputs.Source]:
    """Check that the code and the inputs are there, before the journal is touched."""
    if options.code:
        project_copy.require_code(store, options.code)
    wanted = inputs.get_inputs(store, options.inputs) if options.inputs else []
    return [inputs.resolve(store, item, lambda key: Journal(store, key).state()) for item in wanted]


def _enter(
    journal: Journal,
    meeting: Rendezvous,
    identity: Identity,
    options: ExecSettings,
    sources: Sequence[inputs.Source],
    console: Console,
) -> State | None:
    """The state with this attempt in it, or that of a finished key. None until all nodes meet."""
    read, state = inputs.fingerprint((s.path, s.content) for s in sources), journal.state()
    if state.output and state.inputs == read:
        return state
    if options.node:
        return journal.state() if meeting.is_chosen() else None
    if (gang := meeting.gather() if options.nodes > 1 else ()) is None:
        return None
    if state.inputs not in ("", read):
        console.say("the inputs are not the ones that earlier attempts read; starting afresh")
    return journal.append(
        "claim",
        lambda state, number: rules.claim(
            state,
            this_process(identity.orchestrator_id, identity.job),
            after=number,
            label=options.label or state.label or journal.key,
            inputs=read,
            code=options.code or "",
            salt=os.urandom(16).hex(),
            now=time.time(),
            gang=gang,
        ),
    )
