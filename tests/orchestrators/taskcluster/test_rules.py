import pytest

from respot.journal.records import Outcome, State
from respot.journal.retries import Policy
from respot.orchestrators.taskcluster.client import Run, Status
from respot.orchestrators.taskcluster.rules import Fate, judge
from tests.journal.test_retries import ended, running

DEADLINE, LIMIT = 100_000, 1000
NEW, OWN = State("key"), running("task", run="task/0")


def failed(started=50, resolved=200):
    return Run("failed", "failed", 0, started, resolved)


def exception(reason, started=50, resolved=200):
    return Run("exception", reason, 0, started, resolved)


def judged(run, state, retries=1):
    task = Status("task", run.state, DEADLINE, "", [run])
    return judge(task, state, policy=Policy(retries), grace=30, max_run_time=LIMIT)


@pytest.mark.parametrize(
    ("run", "state", "fate", "reason"),
    [
        (exception("canceled"), OWN, Fate.CANCELLED, "cancelled"),
        (failed(), ended(OWN, Outcome.FAILED, 9), Fate.FAILED, "its reason"),
        (exception("malformed-payload"), NEW, Fate.FAILED, "refuses its payload"),
        (exception("deadline-exceeded"), OWN, Fate.AGAIN, "deadline has passed"),
        (exception("worker-shutdown"), OWN, Fate.AGAIN, "reruns are used up"),
        (failed(DEADLINE - 50, DEADLINE - 40), NEW, Fate.AGAIN, "deadline is near"),
        (failed(50, 50 + LIMIT), OWN, Fate.AGAIN, "maxRunTime"),
        (failed(), running("other", started=100), Fate.AGAIN, "another attempt took"),
        (failed(), running("other", started=10), Fate.FAILED, "before its attempt began"),
        (failed(), NEW, Fate.FAILED, "before its attempt began"),
    ],
)
def test_the_last_run_and_the_journal_say_what_becomes_of_a_key(run, state, fate, reason):
    finding = judged(run, state)

    assert (finding.fate, finding.moves) == (fate, False)
    assert reason in finding.reason
    assert fate is not Fate.AGAIN or finding.state.failures == 0


@pytest.mark.parametrize(("retries", "fate"), [(1, Fate.AGAIN), (0, Fate.FAILED)])
def test_a_kill_on_the_worker_costs_one_retry(retries, fate):
    finding = judged(failed(), OWN, retries)

    assert (finding.fate, finding.state.failures) == (fate, 1)


@pytest.mark.parametrize(
    ("run", "state"),
    [
        (failed(), ended(OWN, Outcome.MOVED, 76)),
        (exception("worker-shutdown"), running("task", interruptions=2)),
        (exception("deadline-exceeded", None, DEADLINE), NEW),
    ],
)
def test_a_task_that_gets_nowhere_on_spot_machines_moves(run, state):
    finding = judged(run, state)

    assert (finding.fate, finding.moves) == (Fate.AGAIN, True)
