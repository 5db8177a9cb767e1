"""How a task's state changes. Each rule may be applied twice, since a reply can be lost."""

from __future__ import annotations

from dataclasses import replace

from respot.journal.records import Attempt, Bundle, Checkpoint, Claimant, Outcome, State
from respot.journal.verdict import Ending, Policy, judge, tally


def afresh(state: State) -> State:
    """Start the key from nothing. Attempt numbers go on, so no earlier file is written over."""
    return State(state.key, state.label, next_attempt=state.next_attempt)


def resubmit(state: State) -> State:
    """Give an unfinished task its retries afresh."""
    return replace(state, failures=0, interruptions=0, failed=False)


def claim(
    state: State,
    claimant: Claimant,
    *,
    after: int,
    label: str,
    inputs: str,
    code: str,
    salt: str,
    now: float,
) -> State:
    """Begin the next attempt, following record `after`. A finished key stays as it is."""
    if state.attempt and state.attempt.claimant == claimant:
        return state
    if state.inputs != inputs:
        state = afresh(state)
    if state.output:
        return state
    if state.attempt is None:
        state = replace(state, salt=salt, inputs=inputs, code=code)
    elif state.attempt.end is None:
        state = tally(state, Outcome.INTERRUPTED)
    attempt = Attempt(
        number=state.next_attempt,
        claimant=claimant,
        started=now,
        wandb_id=state.wandb_id,
        previous=after if state.attempt else None,
        resumed=state.checkpoint,
    )
    return replace(
        state, label=label, attempt=attempt, next_attempt=attempt.number + 1, failed=False
    )


def commit(state: State, checkpoint: Checkpoint, keep: int) -> State:
    """Make a checkpoint the one to resume from, and drop all but the newest `keep`."""
    assert state.attempt
    if state.checkpoint == checkpoint:
        return state
    attempt = replace(state.attempt, saved=checkpoint)
    if is_progress(state, checkpoint):
        attempt = replace(attempt, progressed=True)
        state = replace(state, failures=0, interruptions=0, highest_step=checkpoint.step)
    return replace(state, attempt=attempt, checkpoints=(*state.checkpoints, checkpoint)[-keep:])


def is_progress(state: State, checkpoint: Checkpoint) -> bool:
    """Progress is a higher step or, where steps are unknown, new content."""
    if checkpoint.step is None:
        return all(kept.files.content != checkpoint.files.content for kept in state.checkpoints)
    return state.highest_step is None or checkpoint.step > state.highest_step


def fall_back(state: State, sound: Checkpoint) -> State:
    """Resume from an older checkpoint, and drop the damaged ones after it."""
    assert state.attempt
    return replace(
        state,
        attempt=replace(state.attempt, resumed=sound),
        checkpoints=state.checkpoints[: state.checkpoints.index(sound) + 1],
        highest_step=sound.step,
    )


def end(state: State, ending: Ending, policy: Policy, output: Bundle | None, now: float) -> State:
    """Close the current attempt."""
    attempt = state.attempt
    assert attempt
    if attempt.end:
        return state
    state = tally(state, ending.outcome)
    verdict = judge(state, ending, policy)
    return replace(
        state,
        attempt=replace(attempt, end=verdict.as_end(now)),
        failed=verdict.is_final_failure,
        output=output,
    )
