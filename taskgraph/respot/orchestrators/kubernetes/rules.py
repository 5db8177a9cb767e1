"""When a Job has to go, and why. Pure: these are ordered rules over what the cluster shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from respot.base.units import duration_text, parse_size
from respot.journal import rules
from respot.journal.records import Outcome, State
from respot.journal.retries import Ending, Exit, Policy, is_superseded
from respot.orchestrators.kubernetes.objects import INSTALLER, Job, Pod, is_invalid, newest

# Long enough to push an image or make a secret, and short enough for CI to end.
STUCK_FOR = 3600.0
_FURTHER_STARTS = 3
_INTERRUPTED = (Exit.AGAIN, Exit.MOVE, 137, 143)


class Kind(Enum):
    COMPLETE = "complete"
    INTERRUPTED = "interrupted"
    OUT_OF_MEMORY = "out of memory"
    OUT_OF_DISK = "out of disk"
    UNLUCKY = "could not start"
    STARVED = "starved"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    reason: str = ""


def review(
    job: Job,
    pods: Sequence[Pod],
    *,
    nodes: int,
    seen: int,
    spot_wait: float | None,
    now: float,
    refused: str = "",
) -> Finding | None:
    """`seen` is how many Pods the Job has had: an evicted one leaves no object behind.

    `refused` is why the cluster makes none.
    """
    current = newest(pods)
    ended = [pod for pod in current if pod.has_ended]
    # With a sidecar the Job neither completes nor fails, so its Pods' own codes decide.
    if job.is_complete or sum(pod.exit_code == 0 for pod in ended) == nodes:
        return Finding(Kind.COMPLETE)
    if spot_wait and job.queued_since and now - job.queued_since > spot_wait:
        return Finding(Kind.STARVED, f"its queue had no spot node in {duration_text(spot_wait)}")
    if job.is_suspended:
        return None
    if is_invalid(refused):
        return Finding(Kind.FAILED, f"its Pod is refused: {refused}")
    if any(pod.is_out_of_memory for pod in ended):
        return Finding(Kind.OUT_OF_MEMORY, "it ran out of memory")
    for pod in ended:
        if pod.has_outgrown or pod.is_unlucky:
            return Finding(Kind.OUT_OF_DISK if pod.has_outgrown else Kind.UNLUCKY, pod.trouble)
    if job.failure or any(pod.lingers and pod.exit_code for pod in ended):
        return _of_failure(job, ended)
    if any(pod.is_overdue(now) for pod in current):
        return Finding(Kind.INTERRUPTED, "its node has vanished")
    # The Job would replace it too, but after a wait that grows, and without its peers.
    if any(pod.is_disrupted or pod.exit_code in _INTERRUPTED for pod in ended):
        return Finding(Kind.INTERRUPTED, "its Pod has ended")
    if len(current) < nodes and seen > len(pods):
        return Finding(Kind.INTERRUPTED, "its Pod has gone")
    for pod in current:
        if spot_wait and pod.unschedulable_since and now - pod.unschedulable_since > spot_wait:
            return Finding(Kind.STARVED, f"no spot node took it in {duration_text(spot_wait)}")
        if pod.is_invalid or (pod.is_stuck and now - pod.created > STUCK_FOR):
            return Finding(Kind.FAILED, pod.trouble)
    return None


def record(
    state: State, finding: Finding, *, uid: str, created: float, policy: Policy, now: float
) -> State:
    """What the journal keeps of a finding about the Job with this UID."""
    if finding.kind is Kind.COMPLETE or state.faulted == uid:
        return state
    if finding.kind is Kind.STARVED:
        return rules.move(state)
    if finding.kind in (Kind.OUT_OF_MEMORY, Kind.OUT_OF_DISK):
        ending = Ending(Outcome.FAILED, finding.reason, 137)
    elif finding.kind is Kind.UNLUCKY:
        ending = Ending(Outcome.FAILED, finding.reason)
        policy = Policy(policy.retries + _FURTHER_STARTS)
    elif finding.kind is Kind.FAILED and not is_superseded(state, uid, created + 1):
        # A new Pod that cannot read the journal does not know that its task has worked before.
        outcome = Outcome.FAILED if state.checkpoints and not state.failed else Outcome.SETUP_ERROR
        ending, policy = Ending(outcome, finding.reason), Policy(policy.retries)
    else:
        return rules.mark_killed(state, uid)
    return rules.count_failure(state, uid, ending, policy, now)


def size_for(state: State, sizes: Sequence[str]) -> int:
    """Which of a task's sizes of memory is due."""
    larger = (at for at, size in enumerate(sizes) if parse_size(size) > state.outgrown)
    return next(larger, len(sizes) - 1)


def with_more_memory(
    state: State, pods: Sequence[Pod], sizes: Sequence[str], *, uid: str, now: float
) -> State:
    """It is unchanged unless the Job has failed for lack of memory, and there is a larger size."""
    own = state.attempt if state.attempt and state.attempt.claimant.job == uid else None
    has_failed = own and own.end and own.end.outcome is Outcome.FAILED
    ended = [pod for pod in newest(pods) if pod.has_ended]
    is_cause = any(pod.is_out_of_memory or (pod.had_oom_kill and has_failed) for pod in ended)
    if not is_cause or state.output or (at := size_for(state, sizes)) + 1 >= len(sizes):
        return state
    reason = f"it ran out of memory with {sizes[at]}, so it gets {sizes[at + 1]}"
    return rules.outgrow(state, uid, parse_size(sizes[at]), reason, now)


def _of_failure(job: Job, ended: Sequence[Pod]) -> Finding:
    passing = (0, *_INTERRUPTED, *[Exit.STORE_UNAVAILABLE] * (not job.failure))
    own = [pod for pod in ended if not pod.is_disrupted and pod.exit_code not in passing]
    # A node that is full or shutting down rejects Pods, and the Job counts that as a failure.
    culprits = [pod for pod in own if pod.has_started or pod.container == INSTALLER]
    if culprits:
        return Finding(Kind.FAILED, culprits[0].trouble)
    if job.failure in ("", "BackoffLimitExceeded", "PodFailurePolicy"):
        return Finding(Kind.INTERRUPTED, "its Job has ended")
    return Finding(Kind.FAILED, f"its Job failed: {job.failure}")
