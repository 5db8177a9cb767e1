"""Which key an attempt is of, and claiming it. Its inputs or its output may have changed."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from respot.attempt.console import Console
from respot.attempt.runtime import Identity
from respot.base.errors import RespotError, differing_words
from respot.base.secrets import masked
from respot.files.checksums import digest
from respot.journal import lines, rules
from respot.journal.records import About, State
from respot.settings.exec import ExecSettings
from respot.settings.values import at_step
from respot.store.ancestry import Line
from respot.store.api import Store
from respot.store.catalog.descriptions import Uses, checkout_of, read_description
from respot.store.heartbeat import is_live, last_seen, this_process
from respot.store.inputs import project_copy
from respot.store.inputs.changes import differences, remember, set_aside_for
from respot.store.inputs.sources import Source, fingerprint, versions_of
from respot.store.journal import Journal
from respot.store.transfers.presence import what_has_gone

_LONGEST_COMMAND = 1000  # in a record


def command_digest(settings: ExecSettings) -> str:
    """What tells one `exec` line from another. A pipeline's task has its command in its key."""
    if settings.code:
        return ""
    words = list(settings.command)
    if not settings.key:
        words += map(str, (settings.output, settings.checkpoint_dir, *settings.env.items()))
    if settings.nodes > 1:  # Each node may have its rank in them.
        words = [re.sub(r"\d+", "", word) for word in words]
    return digest(words)[:16]


def own_key(store: Store, settings: ExecSettings, identity: Identity) -> str:
    """With no --key: the job's id for its first `exec` line, and a key beside it for any other."""
    command = command_digest(settings)
    further = f"{identity.key}-{command[:8]}"
    if not store.is_browsable:  # An artifact store has one key to a task.
        return identity.key
    if Journal(store, further).confirmed().attempt:
        return further

    def take(state: State, _: int) -> State:
        attempt = state.attempt
        # A line may differ from one restart to the next, as by a port's number.
        is_restart = attempt and attempt.claimant.orchestrator_id != identity.orchestrator_id
        is_free = not state.command or (is_restart and not state.output)
        is_of_old = state.output and not state.command  # respot 0.1.0 kept no command.
        return replace(state, command=command) if is_free and not is_of_old else state

    taken_by = Journal(store, identity.key).append("name", take).command
    return identity.key if taken_by in ("", command) else further


def is_finished(journal: Journal, state: State, node: int, console: Console) -> bool:
    """A key whose output has gone from the store is not, and starts afresh."""
    if not (output := state.output):
        return False
    if gone := what_has_gone(journal.store, output):
        console.say_once(f"the output has gone from the store ({gone}), so the task runs again")
        if not node:
            journal.append("expire", lambda s, n: lines.reset(s, n) if s.output == output else s)
    return not gone


def has_lost_its_start(journal: Journal, settings: ExecSettings) -> bool:
    """Whether a branch is to begin anew. An automatic retry gives up no work for that."""
    if not settings.checkpoint_from:
        return False
    line = Line.of(journal)
    is_asked_for = line.state.output or line.state.may_reset or not settings.code
    return bool(is_asked_for and line.has_lost_its_start())


def settle_inputs(
    journal: Journal, sources: Sequence[Source], settings: ExecSettings, console: Console
) -> State:
    """Go back to what the key had with these inputs. Raises if a retry would lose its work."""
    read, state = fingerprint((s.path, s.content) for s in sources), journal.state()
    is_same, node = state.inputs in ("", read), settings.node
    if is_same and not has_lost_its_start(journal, settings):
        return state
    code = project_copy.require_code(journal.store, settings.code) if settings.code else []
    checksums = {entry.path: entry.checksum for entry in code}
    if earlier := set_aside_for(journal, state, read, checksums.get):
        console.say_once(f"the inputs are as they were, so {earlier.work} counts again")

        def go_back(now: State, record: int) -> State:
            is_due = now.earlier_record == state.earlier_record
            return lines.go_back(now, earlier, record) if is_due else now

        return state if node else journal.append("go back", go_back)
    if is_same:
        return state
    changed = "the inputs are not the ones that earlier attempts read"
    if differing := differences(journal.store, state, versions_of(sources)):
        changed += f": {differing}"
    if not state.work:
        console.say_once(f"{changed}; starting afresh")
    elif state.may_reset:
        console.say_once(
            f"{changed}; starting afresh. To go back to {state.work}, restore the earlier inputs"
        )
    else:
        problem = (
            f"{changed}. An automatic retry will not give up {state.work} for that. To go on as "
            "before, restore the inputs and submit again. To go on with the new inputs, submit "
            "with --continue. To start afresh, submit as it is, or with `--if-exists override`"
        )
        if not node:
            journal.append("refuse", lambda s, _: rules.refuse(s, problem))
        raise RespotError(problem)
    return state


def branch_off(
    journal: Journal, settings: ExecSettings, read: str, is_anew: bool, console: Console
) -> None:
    """Take another key's checkpoint, unless the task has one that still counts."""
    before = journal.state()

    def has_own(state: State) -> bool:
        is_void = is_anew and state.earlier_record == before.earlier_record
        return bool(state.work) and state.inputs in ("", read) and not is_void

    if not settings.checkpoint_from or has_own(before):
        return
    from respot.store.gc.leases import leased
    from respot.store.going_back import borrow  # Most attempts do without both.

    (key, step), label = at_step(settings.checkpoint_from), settings.label or journal.key
    with leased(journal.store, (), Uses(keys=(key,)), console.say):
        checkpoint, line, record = borrow(Journal(journal.store, key), label, step)
        salt = os.urandom(16).hex()

        def change(state: State, own: int) -> State:
            forked = lines.fork(state, own, line, record, checkpoint, salt)
            return state if has_own(state) else lines.as_branch(forked, label)

        journal.append("branch", change)
    why = f", as it began with another. That sets {before.work} aside" * is_anew
    console.say(f"it branches off from {checkpoint} of {line.label}{why}")


def other_command(state: State, settings: ExecSettings) -> str:
    """How a bare `exec`'s command differs from the one that the key last ran, if it does."""
    before, now = state.about.command if state.about else "", _command_text(settings)
    if settings.code or settings.node or not state.command:
        return ""
    if before and before != now:
        then, today = differing_words(before, now)
        return f"`{then}` is now `{today}`"
    return "" if state.command == command_digest(settings) else "the store does not say in what"


def _command_text(settings: ExecSettings) -> str:
    return str(masked(shlex.join(settings.command)))[:_LONGEST_COMMAND]


def _about(journal: Journal, settings: ExecSettings) -> About | None:
    if settings.code:
        description = read_description(journal.store, journal.key)
        return description.about if description else None
    scripts = {*map(os.path.normpath, settings.command), *map(str, Path().glob("*.py"))}
    own = [path for path in scripts if path.endswith((".py", ".sh"))]
    return replace(checkout_of(Path(), own), command=_command_text(settings))


def is_anothers(store: Store, state: State, identity: Identity) -> bool:
    """Whether another job's attempt is running."""
    if not state.attempt:
        return False
    claimant, own = state.attempt.claimant, this_process(identity.orchestrator_id, identity.job)
    is_own = claimant == own or (identity.job and claimant.job == identity.job)
    return not is_own and is_live(store, state)


def claim_key(
    journal: Journal,
    settings: ExecSettings,
    identity: Identity,
    sources: Sequence[Source],
    group: tuple[str, ...],
) -> State | None:
    """None if the task is shared, and another job was first."""
    read = fingerprint((source.path, source.content) for source in sources)
    about, own = _about(journal, settings), this_process(identity.orchestrator_id, identity.job)
    if sources and journal.state().inputs != read:
        remember(journal.store, journal.key, read, versions_of(sources))

    def claim(state: State, number: int) -> State:
        if settings.shared and is_anothers(journal.store, state, identity):
            return state
        return rules.claim(
            state,
            own,
            after=number,
            label=settings.label or state.label or journal.key,
            inputs=read,
            code=settings.code or "",
            salt=os.urandom(16).hex(),
            now=time.time(),
            group=group,
            command=command_digest(settings),
            last_seen=last_seen(journal.store, state),
            about=about,
        )

    state = journal.append("claim", claim)
    is_taken = settings.shared and state.attempt and state.attempt.claimant != own
    return None if is_taken else state
