"""A checkpoint that is sound and cannot be loaded."""

from respot.journal import rules
from respot.journal.records import Outcome, State
from respot.journal.retries import Ending, Policy
from tests.journal.test_rules import claim, save


def fail(state, *, at_start=True):
    return rules.end(state, Ending(Outcome.FAILED, "", 9, is_at_start=at_start), Policy(2), None, 0)


def resumes(count, **how):
    """The steps that attempts resume from, each of which fails, and the state after them."""
    state, steps = save(save(claim(State("key")), 1), 2), []
    state = rules.end(state, Ending(Outcome.INTERRUPTED), Policy(2), None, 0)
    while len(steps) < count and not state.failed:
        state = claim(state)
        steps.append(state.attempt.resumed.step)
        state = fail(state, **how)
    return steps, state


def test_the_one_before_is_tried_once_and_if_that_fails_too_nothing_is_set_aside():
    steps, state = resumes(9)

    assert steps == [2, 2, 1]
    assert ([c.step for c in state.checkpoints], state.lent) == ([1, 2], ())
    assert "step 2 is not the cause" in state.reason


def test_a_failure_after_a_further_step_is_not_the_checkpoints():
    assert resumes(9, at_start=False)[0] == [2, 2, 2]


def test_it_is_set_aside_only_once_the_task_has_got_beyond_it():
    state = save(claim(resumes(2)[1]), 2)
    assert not state.lent
    state = save(state, 3)

    assert [(c.attempt, c.step) for c in state.lent] == [(0, 2)]
    assert [(c.attempt, c.step) for c in state.checkpoints] == [(3, 2), (3, 3)]
    assert state.failures == 0
