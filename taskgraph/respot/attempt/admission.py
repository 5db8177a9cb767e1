"""Claiming the key for the inputs that there are now, which may not be those that it read."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from respot.attempt.console import Console
from respot.attempt.runtime import Identity
from respot.base.errors import RespotError
from respot.journal import rules
from respot.journal.records import State
from respot.settings.exec import ExecSettings
from respot.store import changed_inputs, inputs
from respot.store.heartbeat import this_process
from respot.store.journal import Journal


def settle_inputs(
    journal: Journal, sources: Sequence[inputs.Source], node: int, console: Console
) -> State:
    """Go back to what the key had with these inputs. Raises if a retry would lose its work."""
    read, state = inputs.fingerprint((s.path, s.content) for s in sources), journal.state()
    if state.inputs in ("", read):
        return state
    if earlier := changed_inputs.set_aside_for(journal, state, read):
        console.say_once(f"the inputs are as they were, so {earlier.work} counts again")
        return (
            state
            if node
            else journal.append(
                "go back", lambda s, n: s if s.inputs == read else rules.go_back(s, earlier, n)
            )
        )
    differing = changed_inputs.differences(journal.store, state, inputs.versions_of(sources))
    changed = "the inputs are not the ones that earlier attempts read" + f": {differing}" * bool(
        differing
    )
    if not state.work:
        console.say_once(f"{changed}; starting afresh")
    elif state.may_reset:
        console.say_once(f"{changed}; starting afresh. To go back to {state.work}, put them back")
    else:
        problem = (
            f"{changed}. A retry will not give up {state.work} for that. Put the inputs back and "
            "submit again to go on; submit with --continue to go on with the new ones; or submit "
            "as it is, or with `--if-exists override`, to start afresh"
        )
        if not node:
            journal.append("refuse", lambda s, _: rules.refuse(s, problem))
        raise RespotError(problem)
    return state


def claim_key(
    journal: Journal,
    settings: ExecSettings,
    identity: Identity,
    sources: Sequence[inputs.Source],
    group: tuple[str, ...],
) -> State:
    read = inputs.fingerprint((source.path, source.content) for source in sources)
    if sources and journal.state().inputs != read:
        changed_inputs.remember(journal.store, journal.key, read, inputs.versions_of(sources))
    return journal.append(
        "claim",
        lambda state, number: rules.claim(
            state,
            this_process(identity.orchestrator_id, identity.job),
            after=number,
            label=settings.label or state.label or journal.key,
            inputs=read,
            code=settings.code or "",
            salt=os.urandom(16).hex(),
            now=time.time(),
            group=group,
        ),
    )
