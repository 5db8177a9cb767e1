from dataclasses import replace

import pytest

from respot.journal import rules
from respot.journal.records import Checkpoint, FileSet, Outcome, State
from respot.journal.retries import Ending, Policy
from respot.orchestrators.kubernetes.objects import Job, Pod
from respot.orchestrators.kubernetes.rules import (
    STUCK_FOR,
    Finding,
    Kind,
    record,
    review,
    size_for,
    with_more_memory,
)
from tests.journal.test_retries import running

NOW = 10_000
JOB, FAILED = Job("name", "job", "label", "", 0), {"failure": "BackoffLimitExceeded"}
POD = Pod("name", "pod", "job", "", NOW - 1)


def exited(code, **fields):
    return {"has_started": True, "has_ended": True, "exit_code": code, **fields}


def kind(job, pods, *, nodes=1, seen=None, spot_wait=60):
    pods = [replace(POD, **pod) for pod in pods]
    seen = len(pods) if seen is None else seen
    found = review(replace(JOB, **job), pods, nodes=nodes, seen=seen, spot_wait=spot_wait, now=NOW)
    return found and found.kind


@pytest.mark.parametrize(
    ("job", "pods", "expected"),
    [
        ({}, [], None),
        ({}, [{"has_started": True}], None),
        ({"is_complete": True}, [exited(0, is_disrupted=True)], Kind.COMPLETE),
        ({"is_suspended": True}, [exited(137)], None),
        (FAILED, [exited(137, is_out_of_memory=True)], Kind.OUT_OF_MEMORY),
        *(({}, [exited(code)], Kind.INTERRUPTED) for code in (75, 76, 137, 143)),
        ({}, [exited(1, is_disrupted=True)], Kind.INTERRUPTED),
        ({}, [exited(69)], None),  # The Job's own growing wait suits an outage.
        ({}, [exited(75, created=0), {"has_started": True}], None),
        (FAILED, [exited(78)], Kind.FAILED),
        (FAILED, [exited(78, is_disrupted=True)], Kind.INTERRUPTED),
        (FAILED, [{"has_ended": True}], Kind.INTERRUPTED),  # Its node rejected it.
        (FAILED, [{"has_ended": True, "container": "install"}], Kind.FAILED),
        ({"failure": "DeadlineExceeded"}, [], Kind.FAILED),
        ({}, [{"deadline": NOW - 1}], None),
        ({}, [{"deadline": NOW - 10}], Kind.INTERRUPTED),
        ({}, [{"unschedulable_since": NOW - 59}], None),
        ({}, [{"unschedulable_since": NOW - 61}], Kind.STARVED),
        ({}, [{"is_stuck": True}], None),
        ({}, [{"is_stuck": True, "is_invalid": True}], Kind.FAILED),
        ({"is_suspended": True, "queued_since": NOW - 59}, [], None),
        ({"is_suspended": True, "queued_since": NOW - 61}, [], Kind.STARVED),
        ({}, [exited(0, lingers=True)], Kind.COMPLETE),
        ({}, [exited(1, lingers=True)], Kind.FAILED),
        *(({}, [exited(code, lingers=True)], Kind.INTERRUPTED) for code in (69, 75)),
        ({}, [{"is_stuck": True, "created": NOW - STUCK_FOR - 1}], Kind.FAILED),
    ],
)
def test_what_the_cluster_shows_says_whether_a_job_must_go(job, pods, expected):
    assert kind(job, pods) is expected


def test_a_pod_that_has_gone_is_told_from_one_that_is_yet_to_come():
    assert kind({}, [{"index": "0"}], nodes=2, seen=1) is None
    assert kind({}, [{"index": "0"}], nodes=2, seen=2) is Kind.INTERRUPTED


def test_a_task_that_cannot_move_waits_for_good():
    assert kind({}, [{"unschedulable_since": 1}], spot_wait=None) is None


def recorded(state, kind, retries=1):
    finding = Finding(kind, "why")
    return record(state, finding, uid="job", created=50, policy=Policy(retries), now=NOW)


def test_only_a_jobs_own_failures_are_counted_and_each_once():
    assert recorded(running(), Kind.COMPLETE) == running()
    assert recorded(State("key"), Kind.STARVED).on_demand
    interrupted = recorded(running(), Kind.INTERRUPTED)
    assert (interrupted.attempt.gone, interrupted.failures) == (True, 0)
    twice = recorded(recorded(running(), Kind.OUT_OF_MEMORY), Kind.OUT_OF_MEMORY)
    assert (twice.failures, twice.failed) == (1, False)
    assert recorded(running(), Kind.OUT_OF_MEMORY, retries=0).failed
    assert recorded(running("earlier", started=10), Kind.FAILED).failed
    assert recorded(running("later", started=100), Kind.FAILED) == running("later", started=100)


def test_a_pod_that_fails_to_start_does_not_end_a_task_that_has_a_checkpoint():
    checkpoint = Checkpoint("c", 1, 0, 0, FileSet("path", "sum", "content", 1))
    trained = replace(running("earlier", started=10), checkpoints=(checkpoint,))

    assert not recorded(trained, Kind.FAILED).failed
    assert recorded(trained, Kind.FAILED, retries=0).failed


def test_a_command_that_alone_was_killed_for_memory_gets_its_retry_back_once():
    state, sizes = running(), ["1Gi", "2Gi", "4Gi"]
    state = rules.end(state, Ending(Outcome.FAILED, "killed", 137), Policy(0), None, 0)
    uid = state.attempt.claimant.job
    state = replace(state, faulted="another")
    assert with_more_memory(state, [replace(POD, **exited(1))], sizes, uid=uid, now=0) == state

    for _ in range(2):
        pods = [replace(POD, **exited(75, had_oom_kill=True))]
        state = with_more_memory(state, pods, sizes, uid=uid, now=0)
        assert (state.failed, state.failures, size_for(state, sizes)) == (False, 0, 1)
