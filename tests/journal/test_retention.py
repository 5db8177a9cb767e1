"""`keep`, against a model that has the whole history."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from respot.journal import retention
from respot.journal.readings import Readings
from respot.journal.records import BAD, Checkpoint, FileSet, Retention, State

RULES = st.builds(
    Retention,
    last=st.integers(1, 4),
    every=st.none() | st.integers(1, 30),
    metric=st.sampled_from([None, "score"]),
    mode=st.sampled_from(["min", "max"]),
    count=st.integers(1, 3),
)
SAVES = st.lists(
    st.tuples(
        st.integers(1, 25), st.sampled_from([None, "nan", -1.0, 0.0, 1.0, 2.0, 7.5]), st.booleans()
    ),
    min_size=1,
    max_size=25,
)


def checkpoint(step, metrics=None, health=""):
    files = FileSet(str(step), "", "", 0)
    return Checkpoint(str(step), step, 0, step, files, step, metrics=metrics or {}, health=health)


@given(RULES, SAVES)
def test_dropping_as_it_goes_keeps_what_a_look_at_all_of_them_would(keep, saves):
    state, steps, scores, bad = State("key"), [], {}, []
    for gap, score, is_bad in saves:
        steps.append(step := gap + max(steps, default=0))
        scores |= {step: score} if isinstance(score, float) else {}
        bad += [step] * is_bad
        metrics = {"loss": "nan" if is_bad else 1.0} | ({} if score is None else {"score": score})
        state = retention.add(state, checkpoint(step, metrics, BAD * is_bad), keep)

        wanted = set(steps[-keep.last :])
        for multiple in range(keep.every, step + 1, keep.every) if keep.every else ():
            wanted.add(min(s for s in steps if s >= multiple))
        if keep.metric:
            best = sorted(scores, key=scores.get, reverse=keep.mode == "max")
            wanted.update(best[: keep.count])
        if bad:
            wanted.update([s for s in steps if s < bad[0]][-1:])
            wanted.update([s for s in steps if s not in bad][-1:])
        assert [one.step for one in state.checkpoints] == sorted(wanted)
        assert all(retention.reasons(state.checkpoints, keep))


@pytest.mark.parametrize("name", ["loss", "train/Loss", "val_loss_epoch", "cost", "train-cost"])
def test_a_loss_is_known_by_its_name(name):
    assert retention.is_loss(name)


@pytest.mark.parametrize("name", ["grad_norm", "best_val_loss", "costume"])
def test_other_metrics_may_be_infinite(name):
    (readings := Readings(None, None)).hear(1, 0, {name: math.inf}, is_step=True)
    assert not readings.diverged


def test_a_checkpoint_has_the_metrics_of_its_step_however_early_or_late_they_come():
    readings = Readings("score", None)
    for step in (9, 10, 11):  # The save is seen only after the next step.
        readings.hear(step, step, {"loss": math.nan if step == 11 else step}, is_step=True)
    readings.saved(10, 10)
    state = State("key", checkpoints=(readings.of(checkpoint(10)),))
    readings.hear(10, 12, {"score": 3}, is_step=True)
    state = readings.record(state)

    assert (state.checkpoint.metrics, state.checkpoint.health) == ({"score": 3, "loss": 10}, "")
    assert str(state.diverged) == "loss became nan at step 11"


@pytest.mark.parametrize(("name", "step"), [("model_000200.pkl", 200), ("last-0.200.pt", None)])
def test_a_row_that_is_read_just_after_its_save_belongs_to_it_and_confirms_its_name(name, step):
    readings = Readings(None, None)
    for at, heard in ((100, 5), (200, 10.01), (300, 15)):
        readings.hear(at, heard, {"score": at}, is_step=True)
    readings.saved(None, 10, name)
    saved = readings.of(replace(checkpoint(10), step=None))

    assert (saved.step, saved.metrics) == (step, {"score": 200})
