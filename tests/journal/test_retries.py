from dataclasses import replace

import pytest

from respot.journal.records import Attempt, Claimant, End, Outcome, State
from respot.journal.retries import Ending, Policy, is_superseded, judge, should_move, tally


def running(job="job", *, started=100, run="pod", **fields):
    """A key whose newest attempt has written no end."""
    attempt = Attempt(0, Claimant(run, "machine", 1, 0, job), started, "id", None)
    return State("key", attempt=attempt, **fields)


def ended(state, outcome, code):
    return replace(state, attempt=replace(state.attempt, end=End(outcome, code, "its reason", 0)))


@pytest.mark.parametrize(
    ("outcome", "progressed", "counts"),
    [
        (Outcome.FAILED, False, (2, 0)),
        (Outcome.STALLED, True, (2, 0)),
        (Outcome.TIMED_OUT, False, (2, 0)),
        (Outcome.INTERRUPTED, False, (1, 2)),
        (Outcome.INTERRUPTED, True, (1, 1)),
        (Outcome.SETUP_ERROR, False, (1, 1)),
    ],
)
def test_failures_and_interruptions_without_progress_are_counted(outcome, progressed, counts):
    state = running(failures=1, interruptions=1)
    state = tally(replace(state, attempt=replace(state.attempt, progressed=progressed)), outcome)

    assert (state.failures, state.interruptions) == counts


@pytest.mark.parametrize(
    ("counts", "ending", "outcome", "code", "is_final"),
    [
        ({}, Ending(Outcome.DONE), Outcome.DONE, 0, False),
        ({"failures": 1}, Ending(Outcome.FAILED, code=9), Outcome.FAILED, 75, False),
        ({"failures": 2}, Ending(Outcome.FAILED, code=9), Outcome.FAILED, 9, True),
        ({"failures": 2}, Ending(Outcome.FAILED, code=75), Outcome.FAILED, 1, True),
        ({"failures": 2}, Ending(Outcome.STALLED), Outcome.STALLED, 124, True),
        ({}, Ending(Outcome.SETUP_ERROR), Outcome.SETUP_ERROR, 78, True),
        ({"interruptions": 2}, Ending(Outcome.INTERRUPTED), Outcome.INTERRUPTED, 75, False),
        ({"interruptions": 3}, Ending(Outcome.INTERRUPTED), Outcome.MOVED, 76, False),
        ({"interruptions": 5}, Ending(Outcome.INTERRUPTED), Outcome.GAVE_UP, 1, True),
    ],
)
def test_an_ending_gives_an_exit_code(counts, ending, outcome, code, is_final):
    verdict = judge(running(**counts), ending, Policy(retries=1, move_after=3, give_up_after=5))

    assert (verdict.outcome, verdict.exit_code) == (outcome, code)
    assert verdict.is_final_failure == is_final


def test_a_task_moves_at_its_third_interruption_a_kill_included_and_stays_moved():
    assert not should_move(running(interruptions=1))
    assert should_move(running(interruptions=2))
    assert not should_move(ended(running(interruptions=2), Outcome.INTERRUPTED, 75))
    assert should_move(ended(running(interruptions=3), Outcome.INTERRUPTED, 75))
    assert should_move(State("key", on_demand=True))


def test_only_a_later_attempt_of_another_job_supersedes():
    assert is_superseded(running("other", started=100), "job", 99)
    assert not is_superseded(running("other", started=100), "job", 100)
    assert not is_superseded(running("job", started=100), "job", 99)
    assert not is_superseded(State("key"), "job", 99)
