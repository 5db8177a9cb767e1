"""Trainers with random layouts are interrupted, and the next attempt finds their last save.

`pytest tests/attempt/checkpoints/random_trainers -k many --seeds 17` runs one again, and
`--seeds 0-999` a range. A failed one's folder is kept, with its whole plan in probe/plan.json.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.attempt.checkpoints.random_trainers.plans import make_plan
from tests.attempt.checkpoints.random_trainers.trial import Trial
from tests.sandbox import RESPOT, numbers_in


def check(seeds, top, at_once):
    def run(seed):
        return Trial(make_plan(seed), top / str(seed), [*RESPOT, "exec"]).run()

    with ThreadPoolExecutor(at_once) as pool:
        trials = list(pool.map(run, seeds))
    failed = [trial for trial in trials if trial.faults]
    excused = {trial.plan["seed"]: trial.excused for trial in trials if trial.excused}
    slow = [trial.plan["seed"] for trial in trials if trial.longest_wait > 20]
    print(f"{len(trials)} trainers, of which {len(failed)} failed")
    print(f"{len(excused)} lost files that a warning named: {excused}")
    print(f"{len(slow)} waited over 20 s for a save to be stored: {slow}")
    if failed:
        pytest.fail("\n\n".join(trial.report() for trial in failed), pytrace=False)
    assert len(excused) <= 1 + len(trials) // 50, "a warning is no way to keep a file"


def test_a_few_trainers_get_back_what_they_had_at_their_last_save(tmp_path):
    check(range(3), tmp_path, at_once=3)


@pytest.mark.e2e
@pytest.mark.timeout(0)  # Each attempt has a limit of its own.
def test_many_trainers_get_back_what_they_had_at_their_last_save(tmp_path, request):
    seeds = numbers_in(request.config.getoption("seeds"))
    check(seeds, tmp_path, request.config.getoption("trainers_at_once"))
