"""Real scripts whose rows follow their saves, or that count from 0 again."""

import signal

import pytest

from respot.base.recount import Before, Recount

BOOSTER = """
import json, os, sys, time
file = os.environ["RESPOT_CHECKPOINT_DIR"] + "/model.json"
trees, how = json.load(open(file))["trees"] if os.path.exists(file) else 0, sys.argv[1]
if how != "print":
    import wandb
    wandb.init()
for turn in range(12 - trees):
    trees += 1
    if trees % 4 == 0:
        print("saving")
        while not os.path.exists("go"):
            time.sleep(0.01)
        json.dump({"trees": trees}, open(file, "w"))
    row = {"error": 1 / trees}
    if how == "print":
        print(json.dumps({"step": turn, **row}))
    else:
        wandb.log(row, step=turn) if how == "step" else wandb.log({**row, "epoch": trees})
    if trees == int(sys.argv[2]) and os.environ["RESPOT_ATTEMPT"] == "0":
        print("holding")
        time.sleep(600)
"""


@pytest.mark.parametrize(
    ("how", "hold"),
    [("print", 4), ("print", 7)]
    + [
        pytest.param(how, hold, marks=pytest.mark.e2e)
        for how in ("step", "none")
        for hold in (4, 7)
    ],
)
def test_a_trainer_that_logs_after_its_save_and_counts_from_0_has_one_curve(box, wandb, how, hold):
    box.write("boost.py", BOOSTER)
    flags = ["--metrics=json", "--wandb-mode=disabled"] * (how == "print")
    attempt = box.start_exec(*flags, "python", "boost.py", how, hold)
    attempt.expect("saving")
    box.write("go", "")
    attempt.expect_all("holding", "is in the store")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75
    assert "warning" not in box.exec(*flags, "python", "boost.py", how, hold).stderr

    expected = [(trees - 1, 1 / trees) for trees in range(1, 13)]
    assert [(r["step"], r["metrics"]["error"]) for r in box.curve("--key=job")] == expected
    sent = [[(r["_step"], r["error"]) for r in run.received] for run in wandb.runs.values()]
    assert sent == [expected] * (how != "print")


@pytest.mark.parametrize(
    ("new", "steps"),
    [
        ([(0, 0.35), (10, 0.3)], [40, 50]),  # Nothing shows that step 30 is redone.
        ([(0, 0.4), (10, 0.3)], [30, 40]),
        ([(0, 0.9), (10, 0.8)], [0, 10]),  # It has started over.
        ([(0, 0.5), (30, 0.4)], [0, 30]),  # a baseline
        ([(0, 0.5)], [0]),
        ([(21, 0.5), (22, 0.4)], [21, 22]),
    ],
)
def test_only_a_count_from_the_start_with_new_values_is_moved(new, steps):
    recount = Recount(Before([(0, {"x": 0.9})], 20, [(30, {"x": 0.4})]))
    ready = [row for step, x in new for row in recount.add(step, {"x": x, "seconds": x}, step)]

    assert [step + recount.offset for step in ready + recount.finish()] == steps


@pytest.mark.parametrize(("named", "first"), [(10, 20), (20, 30), (30, 40), (40, 40), (7, 40)])
def test_where_the_values_differ_a_step_in_the_saves_name_places_them(named, first):
    later = [(step, {"x": 0.4}) for step in (10, 20, 30, 40)]
    recount = Recount(Before([(0, {"x": 0.9})], 20, later, named))
    for step in (0, 10):
        recount.add(step, {"x": 0.3}, step)

    assert recount.offset == first


@pytest.mark.parametrize(("flags", "count"), [([], 1), (["--wandb-mode=offline"], 0)])
def test_rows_that_no_tracker_gets_for_lack_of_a_key_are_mentioned_once(box, flags, count):
    box.env.pop("WANDB_MODE", None)
    done = box.exec(*flags, "--metrics=marian", "echo", "Ep. 1 : Up. 10 : Cost 3.5")

    assert done.stderr.count("there is no W&B API key") == count
