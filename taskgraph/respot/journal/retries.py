"""The retry rules: from how an attempt ended to what the orchestrator is told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from respot.journal.records import End, Outcome, State
from respot.journal.suspects import to_try


class Exit(IntEnum):
    """The entrypoint's exit codes."""

    DONE = 0
    FAILED = 1
    STORE_UNAVAILABLE = 69
    AGAIN = 75
    MOVE = 76
    SETUP_ERROR = 78
    TIMED_OUT = 124
    CANCELLED = 143  # in place of 75, where that would have a cancelled job run again


RUN_AGAIN = (Exit.STORE_UNAVAILABLE, Exit.AGAIN, Exit.MOVE)
KILLED = 137  # by SIGKILL, as a shell tells it
MOVE_AFTER = 3
GIVE_UP_AFTER = 20
_MOST_DOUBTS = 10
_AS_IT_CRASHED, _SOON = 60, 15 * 60  # seconds from a save to the failure
_FAILURES = (Outcome.FAILED, Outcome.STALLED, Outcome.TIMED_OUT)


class Policy(NamedTuple):
    retries: int = 0
    move_after: int | None = None
    give_up_after: int | None = None
    retry_on: Sequence[int] = ()  # With none, any failure is retried.


@dataclass(frozen=True)
class Ending:
    """What the entrypoint saw."""

    outcome: Outcome
    reason: str = ""
    code: int = Exit.FAILED  # the command's own
    is_final: bool = False  # whatever retries are left
    is_at_start: bool = False  # The command had reported no step beyond its checkpoint.


class Verdict(NamedTuple):
    outcome: Outcome
    exit_code: int
    reason: str

    @property
    def is_final_failure(self) -> bool:
        return self.exit_code not in (Exit.DONE, *RUN_AGAIN)

    def as_end(self, now: float) -> End:
        return End(self.outcome, int(self.exit_code), self.reason, now)


def tally(state: State, outcome: Outcome) -> State:
    """Count the current attempt's outcome."""
    assert state.attempt
    if outcome in _FAILURES:
        return replace(state, failures=state.failures + 1, interruptions=0)
    if outcome is Outcome.INTERRUPTED and not state.attempt.progressed:
        return replace(state, interruptions=state.interruptions + 1)
    return state


def doubt(state: State, outcome: Outcome, now: float) -> State:
    """Before a failure is counted. New bytes are no progress if the crash itself wrote them."""
    attempt = state.attempt
    if outcome not in (Outcome.FAILED, Outcome.STALLED) or not (attempt and attempt.saved):
        return state
    if not attempt.doubted or now - attempt.doubted > _SOON:
        return replace(state, doubts=0) if attempt.progressed else state
    is_only_save = attempt.saved.step is None and attempt.saved.written == attempt.doubted
    is_of_crash = is_only_save and outcome is Outcome.FAILED
    if is_of_crash and now - attempt.doubted < _AS_IT_CRASHED:
        return replace(state, failures=attempt.failures)
    return replace(state, doubts=state.doubts + 1)


def interruptions(state: State) -> int:
    """In a row and without progress, when the newest attempt is known not to be running."""
    was_killed = state.attempt and not state.attempt.end
    return (tally(state, Outcome.INTERRUPTED) if was_killed else state).interruptions


def should_move(state: State) -> bool:
    """Whether a task that can move is due on-demand machines, once its attempt is not running."""
    return state.on_demand or interruptions(state) >= MOVE_AFTER


def is_superseded(state: State, job: str, began: float) -> bool:
    """Whether another has taken the key since a job began. That job's failure is then no fault."""
    attempt = state.attempt
    return attempt is not None and attempt.claimant.job != job and attempt.started > began


def reason_to_stop(state: State, policy: Policy) -> Ending | None:
    """Why another try on the same machines is not worth it, if it is not."""
    reason = f"interrupted {state.interruptions} times in a row with no new checkpoint"
    if policy.give_up_after and state.interruptions >= policy.give_up_after:
        return Ending(Outcome.GAVE_UP, f"{reason}. Save more often, or use on-demand machines")
    if policy.move_after and state.interruptions >= policy.move_after:
        return Ending(Outcome.MOVED, f"{reason}, so it should move to on-demand machines")
    return None


def judge(state: State, ending: Ending, policy: Policy) -> Verdict:
    """Choose the exit code. `state` has this ending tallied already."""
    if ending.outcome is Outcome.INTERRUPTED:
        ending = reason_to_stop(state, policy) or ending
    outcome, reason = ending.outcome, ending.reason
    if outcome not in _FAILURES:
        return Verdict(outcome, _PLAIN[outcome], reason)
    code = ending.code if outcome is Outcome.FAILED else Exit.TIMED_OUT
    if policy.retry_on and code not in policy.retry_on and not ending.is_final:
        ending = replace(ending, is_final=True)
        reason += f"; retry_on does not list {code:d}"
    if policy.retries and not ending.is_final and (older := to_try(state)):
        return Verdict(outcome, Exit.AGAIN, f"{reason}; the next attempt tries {older}")
    if state.failures > policy.retries or ending.is_final:
        reason += "; no retries left" if policy.retries and not ending.is_final else ""
    elif state.doubts > max(_MOST_DOUBTS, policy.retries):
        reason += f"; {state.doubts} attempts in a row have failed soon after their first save"
    else:
        return Verdict(outcome, Exit.AGAIN, f"{reason}; retry {state.failures} of {policy.retries}")
    again = {*RUN_AGAIN, *policy.retry_on}  # An orchestrator may have been told the same codes.
    return Verdict(outcome, next((c for c in (code, *range(1, 256)) if c not in again), 1), reason)


_PLAIN = {
    Outcome.DONE: Exit.DONE,
    Outcome.INTERRUPTED: Exit.AGAIN,
    Outcome.SETUP_ERROR: Exit.SETUP_ERROR,
    Outcome.MOVED: Exit.MOVE,
    Outcome.GAVE_UP: Exit.FAILED,
}
