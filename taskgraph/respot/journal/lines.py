"""A line of checkpoints that begins anew: from nothing, from an earlier one, or another key's."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import replace

from respot.journal.records import Checkpoint, Loan, Origin, Start, State
from respot.journal.retention import hold, lasting_until, set_aside
from respot.journal.suspects import acquit


def run_id(key: str, salt: str) -> str:
    """A W&B run id. The salt is random, so that a wiped store never lands on an old run."""
    return hashlib.sha256(f"{key}\n{salt}".encode()).hexdigest()[:16]


def resubmit(state: State, *, may_reset: bool) -> State:
    """Give an unfinished task its retries afresh."""
    state = replace(state, failed=False, cancelled=False, on_demand=False, note="")
    state = replace(state, may_reset=may_reset, hold=None)
    return replace(state, failures=0, interruptions=0, doubts=0, unloaded=0, suspected=None)


def reset(state: State, record: int) -> State:
    """Start the key from nothing. What it had as of `record` is set aside, and can come back."""
    return go_back(state, State(state.key), record)


def override(state: State, record: int) -> State:
    """Start afresh at the user's word, which `undo` takes back."""
    return replace(reset(state, record), rolled_back=record)


def outdate(state: State, record: int) -> State:
    """Start afresh, as a project file that the finished task read has changed."""
    return replace(reset(state, record), is_outdated=True)


def go_back(state: State, earlier: State, record: int) -> State:
    """Go on from a state that was set aside. Attempt numbers go on, so no file is written over."""
    return replace(
        resubmit(earlier, may_reset=False),
        label=state.label,
        next_attempt=state.next_attempt,
        lent=state.lent,
        aside=state.aside,
        loans=state.loans,
        earlier_record=record,
        collected=state.collected,
        unknown=state.unknown,
    )


def forget_set_aside(state: State) -> State:
    lent = tuple(one for one in state.lent if one.files.path not in state.aside)
    collected = max(state.collected, state.earlier_record or -1)
    return replace(state, collected=collected, lent=lent, aside=())


def switch_to(state: State, earlier: State, record: int) -> State:
    """Go back to a state on purpose. That starts no task which had been stopped."""
    kept = set_aside(state, state.checkpoints)
    return replace(go_back(kept, earlier, record), cancelled=state.cancelled and not earlier.output)


def roll_back(state: State, line: State, checkpoint: Checkpoint, record: int, salt: str) -> State:
    """Resume from a checkpoint of `line`: the state itself, or one that it has set aside."""
    line = acquit(line)
    earlier = line.checkpoints[: [c.files for c in line.checkpoints].index(checkpoint.files)]
    return replace(
        _at(switch_to(state, line, record), checkpoint, line),
        checkpoints=(*earlier, replace(checkpoint, is_unread=False)),
        failed=state.failed,
        note=state.note,
        output=None,
        is_outdated=False,
        wandb_id=run_id(state.key, salt),
        wandb_url="",
        rolled_back=record,
    )


def lend(state: State, line: State, checkpoint: Checkpoint) -> State:
    """Keep what a key takes over that continues `line` from a checkpoint."""
    return functools.reduce(hold, lasting_until(line, checkpoint), state)


def give_run(state: State, salt: str) -> State:
    """Another key goes on in its run, so it needs a new one."""
    return replace(state, wandb_id=run_id(state.key, salt), wandb_url="")


def settle(state: State, to: str, checkpoint: Checkpoint | None) -> State:
    """Record where a task branches off or, with None, that it waits for that checkpoint."""
    loan = Loan(to, checkpoint.files.path) if checkpoint else Loan(to)
    if loan not in state.loans:
        state = replace(state, loans=(*state.loans, loan))
    return hold(state, checkpoint) if checkpoint else state


def adopt(state: State, own_record: int, source: State, record: int) -> State:
    """Begin with the newest checkpoint and the run of `source`, as of its journal's `record`."""
    assert source.checkpoint
    taken = fork(state, own_record, source, record, source.checkpoint, "")
    return replace(taken, wandb_id=source.wandb_id, wandb_url=source.wandb_url)


def fork(
    state: State, own_record: int, source: State, record: int, checkpoint: Checkpoint, salt: str
) -> State:
    """Likewise from any of its checkpoints, with a new run."""
    first_key = source.origin.first_key if source.origin else source.key
    return replace(
        _at(reset(state, own_record), checkpoint, source),
        label=source.label,
        wandb_id=run_id(state.key, salt),
        origin=Origin(source.key, record, first_key, checkpoint.step),
        checkpoints=tuple(lasting_until(source, checkpoint)),
        keep=source.keep,
    )


def as_branch(forked: State, label: str) -> State:
    """Its source goes on, so it has a folder of its own. It may count its steps anew."""
    assert forked.origin
    origin = replace(forked.origin, first_key=forked.key, is_branch=True)
    own = forked.checkpoints[-1]
    forked = replace(forked, label=label, origin=origin, start=Start(origin.key, own))
    return replace(forked, checkpoints=(own,), keep=None, highest_step=None)


def delete(state: State) -> State:
    """Nothing refers to what the key has any more. If it runs again, its attempt numbers go on."""
    return State(state.key, next_attempt=state.next_attempt, is_deleted=True)


def _at(state: State, checkpoint: Checkpoint, line: State) -> State:
    return replace(
        state,
        highest_step=checkpoint.step,
        step=checkpoint.step,
        metrics=checkpoint.metrics,
        diverged=line.diverged if checkpoint.health else None,
    )
