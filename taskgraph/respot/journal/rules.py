"""How a task's state changes. Each rule may be applied twice, since a reply can be lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from respot.base.errors import RespotError
from respot.base.version import VERSION
from respot.journal import suspects
from respot.journal.lines import reset, run_id, settle
from respot.journal.records import (
    About,
    Attempt,
    Checkpoint,
    Claimant,
    End,
    FileSet,
    Outcome,
    Retention,
    State,
)
from respot.journal.retention import add, is_reserved, pass_over
from respot.journal.retries import Ending, Exit, Policy, doubt, judge, tally

_MOST_EARLIER = 63


def refuse(state: State, problem: str) -> State:
    return replace(state, failed=True, note=problem)


def cancel(state: State) -> State:
    return replace(state, cancelled=True)


def mark_killed(state: State, job: str) -> State:
    """Note that an attempt of a job has ended with no record, so nobody waits for its heartbeat."""
    attempt = state.attempt
    if attempt and not attempt.end and attempt.claimant.job == job:
        return replace(state, attempt=replace(attempt, gone=True))
    return state


def move(state: State) -> State:
    """Go on with on-demand machines."""
    return replace(state, on_demand=True)


def set_note(state: State, note: str) -> State:
    return replace(state, note=note)


def count_failure(state: State, job: str, ending: Ending, policy: Policy, now: float) -> State:
    """Count a failure that only the orchestrator saw. Its attempt may never have been claimed."""
    attempt = state.attempt
    own = attempt if attempt and attempt.claimant.job == job else None
    is_counted = own and own.end and own.end.outcome is not Outcome.INTERRUPTED
    if state.faulted == job or is_counted:
        return state
    state = doubt(state, ending.outcome, now) if own else state
    state = replace(state, faulted=job, failures=state.failures + 1, interruptions=0)
    verdict = judge(state, ending, policy)
    attempt = replace(own, end=verdict.as_end(now)) if own else attempt
    return replace(state, attempt=attempt, failed=verdict.is_final_failure, note=verdict.reason)


def outgrow(state: State, job: str, size: float, reason: str, now: float) -> State:
    """A job has run out of `size` bytes, and the next gets more. That costs no retry."""
    if state.faulted == job:
        return state
    if (own := state.attempt) and own.claimant.job == job:
        was_counted = bool(own.end and own.end.outcome is Outcome.FAILED)
        own = replace(own, end=End(Outcome.FAILED, int(Exit.AGAIN), reason, now))
        state = replace(state, attempt=own, failures=max(0, state.failures - was_counted))
        state = replace(state, failed=False, unloaded=0, interruptions=0)
    return replace(state, faulted=job, outgrown=size, note=reason)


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
    group: tuple[str, ...] = (),
    command: str = "",
    last_seen: float = 0,
    about: About | None = None,
) -> State:
    """Begin the next attempt, following record `after`. A finished key stays as it is.

    `last_seen` is when the attempt before was last known to run.
    """
    if state.attempt and state.attempt.claimant == claimant:
        return state
    if state.inputs not in ("", inputs):
        state = reset(state, after)
    if state.output:
        return state
    if state.attempt is None:
        wandb_id = state.wandb_id or run_id(state.key, salt)
        state = replace(state, wandb_id=wandb_id, began=now, inputs=inputs, code=code)
    else:
        outcome = state.attempt.end and state.attempt.end.outcome
        state = replace(state, spent=state.spent + max(0, last_seen - state.attempt.started))
        losses = state.losses + (outcome in (None, Outcome.FAILED, Outcome.STALLED))
        notices = state.notices + (outcome in (Outcome.INTERRUPTED, Outcome.MOVED))
        state = replace(state, losses=losses, notices=notices)
    if state.attempt and not state.attempt.end:
        state = tally(state, Outcome.INTERRUPTED)
    state = suspects.begin_trial(state if command == state.command else replace(state, unloaded=0))
    if not (state.checkpoint and state.checkpoint.health):  # The resume voids that row.
        state = replace(state, diverged=None)
    attempt = Attempt(
        number=state.next_attempt,
        claimant=claimant,
        started=now,
        wandb_id=state.wandb_id,
        previous=after if state.attempt else None,
        earlier=_earlier(state.attempt),
        resumed=state.checkpoint,
        gang=group,
        version=VERSION,
        failures=state.failures,
        on_demand=state.on_demand,
        code=code,
    )
    state = replace(state, about=about or state.about, is_deleted=False)
    state = replace(state, failed=False, note="", may_reset=False, command=command, hold=None)
    return replace(state, label=label, attempt=attempt, next_attempt=attempt.number + 1)


def _earlier(last: Attempt | None) -> str:
    if not last or last.previous is None:
        return ""
    return " ".join([str(last.previous), *last.earlier.split()][:_MOST_EARLIER])


def commit(state: State, checkpoint: Checkpoint, keep: Retention) -> State:
    """Make a checkpoint the one to resume from, and drop those that `keep` no longer wants."""
    assert state.attempt
    if state.checkpoint == checkpoint:
        return state
    attempt = replace(state.attempt, saved=checkpoint)
    if is_progress(state, checkpoint):
        is_shown = checkpoint.step is not None and not checkpoint.is_label
        doubted = attempt.doubted if attempt.progressed else checkpoint.written
        attempt = replace(attempt, progressed=True, doubted=0 if is_shown else doubted)
        step = state.highest_step if checkpoint.step is None else checkpoint.step
        state = replace(suspects.convict(state), failures=0, interruptions=0, highest_step=step)
    if is_reserved(state, checkpoint):
        state = settle(state, f"@{checkpoint.step}", checkpoint)
    return add(replace(state, attempt=attempt, unloaded=0), checkpoint, keep)


def recover(state: State, checkpoint: Checkpoint, keep: Retention) -> State:
    """Commit what an earlier attempt saved and could not upload, and resume from it."""
    state = commit(state, checkpoint, keep)
    assert state.attempt
    own = replace(state.attempt, resumed=checkpoint, saved=None, doubted=0, failures=state.failures)
    return replace(state, attempt=own)


def as_a_line(attempts: Sequence[Attempt], newest: Checkpoint | None = None) -> list[Attempt]:
    """An attempt that went back, and got nowhere, is outdone by a resume from a later save."""
    line: list[Attempt] = []
    for attempt in reversed(attempts):
        later = line[-1].resumed if line else newest
        if later and later.attempt < attempt.number and not (attempt.saved and attempt.progressed):
            own = attempt.resumed
            is_behind = not own or own.written < later.written
            attempt = replace(attempt, resumed=later) if is_behind else attempt
        line.append(attempt)
    return line[::-1]


def is_progress(state: State, checkpoint: Checkpoint) -> bool:
    """Progress is a higher step in the same series or, where that cannot be told, a new save."""
    kept = [c for c in state.checkpoints if not c.is_unread or c.files.path == state.suspect]
    newest = state.checkpoint
    if checkpoint.step is None:
        return all(_content(other) != _content(checkpoint) for other in kept)
    if newest and (checkpoint.is_label or newest.series not in ("", checkpoint.series)):
        return all(_label(other) != _label(checkpoint) for other in kept)
    # Within one attempt, a step that goes back begins a second stage.
    is_stage = (
        newest and newest.attempt == checkpoint.attempt and checkpoint.step < (newest.step or 0)
    )
    return bool(is_stage) or state.highest_step is None or checkpoint.step > state.highest_step


def _label(checkpoint: Checkpoint) -> tuple[str, int | None]:
    return checkpoint.within or checkpoint.name, checkpoint.step


def _content(checkpoint: Checkpoint) -> str:
    return checkpoint.content or checkpoint.files.content


def warn(state: State, warnings: Sequence[str]) -> State:
    assert state.attempt
    return replace(state, attempt=replace(state.attempt, warnings=tuple(warnings)))


def choose(state: State, logger: str, value: str | float) -> State:
    """Of several ranks, the first has the word."""
    assert state.attempt
    loggers = {logger: value} | state.attempt.loggers
    return replace(state, attempt=replace(state.attempt, loggers=loggers))


def fall_back(state: State, sound: Checkpoint) -> State:
    """Resume from an older checkpoint, as the ones after it cannot be read."""
    assert state.attempt
    if state.attempt.resumed == state.checkpoint == replace(sound, is_unread=False):
        return state
    if sound not in state.checkpoints:
        raise RespotError(f"`gc` dropped {sound} while it was being restored")
    attempt = replace(state.attempt, resumed=replace(sound, is_unread=False))
    return replace(pass_over(state, sound), attempt=attempt, highest_step=sound.step)


def end(state: State, ending: Ending, policy: Policy, output: FileSet | None, now: float) -> State:
    """Close the current attempt."""
    attempt = state.attempt
    assert attempt
    if attempt.end:
        return state
    state = tally(doubt(state, ending.outcome, now), ending.outcome)
    if ending.outcome is Outcome.DONE:
        state = suspects.convict(state)
    elif ending.outcome in (Outcome.FAILED, Outcome.STALLED):
        if suspect := suspects.suspect_of(state):
            reason = f"{ending.reason}, from {attempt.resumed} too, so {suspect} is not the cause"
            state, ending = suspects.acquit(state), replace(ending, reason=reason)
        is_unloaded = ending.is_at_start and attempt.resumed and not attempt.saved
        state = replace(state, unloaded=state.unloaded + 1 if is_unloaded else 0)
    verdict = judge(state, ending, policy)
    return replace(
        state,
        attempt=replace(attempt, end=verdict.as_end(now)),
        failed=verdict.is_final_failure,
        on_demand=state.on_demand or verdict.outcome is Outcome.MOVED,
        output=output,
    )
