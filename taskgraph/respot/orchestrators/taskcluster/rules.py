"""What a key's last task means for the key. Pure: ordered rules over the queue and the journal."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from respot.journal import rules
from respot.journal.records import Outcome, State
from respot.journal.retries import RUN_AGAIN, Ending, Policy, is_superseded, should_move
from respot.orchestrators.taskcluster.client import Status
from respot.orchestrators.taskcluster.ids import last_moments

_LONG_WAIT = 3600
_CLOCKS = 5  # seconds by which a worker's and the queue's may differ


class Fate(Enum):
    AGAIN = "again"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Finding:
    fate: Fate
    reason: str
    state: State  # with what the queue has shown
    moves: bool = False


def judge(
    task: Status, state: State, *, policy: Policy, grace: float, max_run_time: float
) -> Finding:
    """For a task that has ended without completing."""
    run, attempt = task.runs[-1], state.attempt
    own = attempt if attempt and attempt.claimant.job == task.id else None
    if run.reason == "canceled":
        return Finding(Fate.CANCELLED, "it was cancelled", state)
    if own and own.end and own.end.exit_code not in (0, *RUN_AGAIN):
        return Finding(Fate.FAILED, own.end.reason, state)
    state = rules.mark_killed(state, task.id)
    moves, ended = should_move(state), run.resolved or 0
    if run.reason == "malformed-payload":
        return Finding(Fate.FAILED, "the worker refuses its payload. See `respot logs`", state)
    if run.reason == "deadline-exceeded":
        is_starved = not run.started and ended - run.scheduled > _LONG_WAIT
        return Finding(Fate.AGAIN, "its deadline has passed", state, moves or is_starved)
    if run.state == "exception":
        return Finding(Fate.AGAIN, f"its reruns are used up ({run.reason})", state, moves)
    if own and own.end and own.end.outcome is Outcome.MOVED:
        return Finding(Fate.AGAIN, own.end.reason, state, True)
    if ended > task.deadline - last_moments(grace) - _CLOCKS:
        return Finding(Fate.AGAIN, "its deadline is near", state, moves)
    if ended - (run.started or ended) >= max_run_time:
        return Finding(Fate.AGAIN, "it was killed at maxRunTime", state, moves)
    if is_superseded(state, task.id, run.started or ended):
        return Finding(Fate.AGAIN, "another attempt took its key", state, moves)
    if own and own.claimant.orchestrator_id == f"{task.id}/{len(task.runs) - 1}":
        ending = Ending(Outcome.FAILED, "it was killed on its worker, as for lack of memory", 137)
    else:
        ending = Ending(
            Outcome.SETUP_ERROR, "it failed before its attempt began. See `respot logs`"
        )
    state = rules.count_failure(state, task.id, ending, policy, ended)
    fate = Fate.FAILED if state.failed or ending.outcome is Outcome.SETUP_ERROR else Fate.AGAIN
    return Finding(fate, state.note or ending.reason, state, moves)
