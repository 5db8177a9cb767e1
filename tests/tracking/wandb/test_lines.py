"""Scripts of several shapes, cut at every point, against what they log when left alone."""

import itertools
import json

import pytest

from respot.attempt.recording.run_choice import choose_run
from respot.store.curve.script_rows import past_of
from respot.store.curve.wandb_runs import Opened
from respot.trainer.wandb.lines import Lines, Past

SAVE = object()


def call(values, step=None, commit=None):
    return values, step, commit


SHAPES = {  # what a step does
    "step=": lambda s: [call({"loss": s}, s), SAVE],
    "tokens as the step": lambda s: [call({"loss": s}, 1000 * s, True), SAVE],
    "step= after the save": lambda s: [call({"loss": s}, s), SAVE, call({"val": s}, s)],
    "step= and none": lambda s: [call({"loss": s}, s), call({"val": s}), SAVE],
    "counted": lambda s: [call({"loss": s}), SAVE],
    "commit=False": lambda s: [call({"loss": s}, commit=False), call({"lr": s}), SAVE],
    "counted, two kinds": lambda s: [call({"loss": s}), SAVE, call({"val": s})],
    "an axis": lambda s: [call({"loss": s, "step": s}), SAVE, call({"val": s, "step": s})],
    "an axis, after the save": lambda s: [SAVE, call({"loss": s, "step": s})],
}


class Task:
    def __init__(self, shape, opening):
        self.shape, self.opening = shape, opening
        self.clock, self.saved = itertools.count(1), (0, 0)  # its step and time
        self.attempts, self.wandb = [], {}

    def attempt(self, cut=None, store_lag=0, wandb_lag=0):
        for earlier in self.attempts:
            earlier[0] = min(earlier[0], self.saved[1])
        next_line = max(self.wandb, default=-1) + 1
        past = past_of(self.attempts, next_line=next_line, first_line=0, saved_step=self.saved[0])
        kept = []
        lines = Lines(Past(**json.loads(json.dumps(vars(past)))), kept.append)
        steps = range(self.saved[0] + 1, 10)
        work = [(0, c) for c in self.opening] + [(s, c) for s in steps for c in self.shape(s)]
        while cut and work[cut - 1 :][1:] and work[cut - 1][1] is SAVE:
            cut += 1  # What a script never logs, as it was killed right after a save, is lost.
        for step, action in work[:cut]:
            if action is SAVE:
                self.saved = (step, next(self.clock)) if step % 3 == 2 else self.saved
            elif lines.counts(action[1]):
                lines.count(action[0], action[2], ["step"], lambda _: next(self.clock))
            else:
                assert lines.log(*action, next(self.clock))
        if cut is None:
            lines.close(["step"], next(self.clock), is_whole=True)
        due = [row for row in lines.complete if row.line >= next_line]
        for row in due[: max(0, len(due) - wandb_lag)]:
            assert row.line > max(self.wandb, default=-1)
            self.wandb[row.line] = row.values
        # A row of the saved step is the store's last chance, so only later ones may lag.
        is_late = [row for row in kept if row.time > self.saved[1]][1:]
        lost = is_late[max(0, len(is_late) - store_lag) :]
        self.attempts.append([float("inf"), [r for r in kept if r not in lost and not r.is_repeat]])
        return self


@pytest.mark.parametrize("opening", [[], [call({"size": 7})]], ids=["plain", "with a baseline"])
@pytest.mark.parametrize("shape", SHAPES)
def test_after_any_two_kills_wandb_has_what_an_undisturbed_run_gives_it(shape, opening):
    expected = Task(SHAPES[shape], opening).attempt().wandb
    assert len(expected) >= 9
    for first, second, lags in itertools.product(range(19), (0, 1, 4, 9), [(0, 0), (0, 3), (2, 0)]):
        task = Task(SHAPES[shape], opening).attempt(first, *lags).attempt(second, *lags).attempt()
        assert task.wandb == expected, (first, second, lags)


def run(*marks, place="", finished=0):
    return Opened("", place=place, marks=marks, finished=finished)


@pytest.mark.parametrize(
    ("known", "taken", "asked", "number"),
    [
        ([Opened("of 0.1.0")], [], run("a"), 1),
        ([run("a")], [1], run("a"), 2),
        ([run("monday")], [], run("tuesday"), 1),
        ([run("monday", finished=11)], [], run("tuesday"), 1),
        ([run("a", finished=9)], [], run("a", "--resume"), 1),
        ([run("a", finished=9)], [], run("b"), 2),
        ([run("a", finished=11), run("b")], [], run("b"), 2),
        ([run("a", finished=9), run("b", finished=9)], [2], run("a"), 1),
        ([run(place="0", finished=9), run(place="1")], [], run(place="1"), 2),
        ([run(place="0")], [], run(place="1"), 2),
        ([run(finished=9), run()], [2], run(), 3),
    ],
)
def test_a_call_of_init_finds_its_run_when_the_checkpoint_is_of_time_10(
    known, taken, asked, number
):
    assert choose_run(dict(enumerate(known, 1)), taken, asked, 10) == number
