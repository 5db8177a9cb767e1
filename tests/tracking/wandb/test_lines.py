"""Scripts of several shapes, cut at every point, against what they log when left alone."""

import itertools
import json
from collections import Counter
from random import Random

import pytest

from respot.attempt.recording.run_choice import choose_run
from respot.store.curve.script_rows import past_of
from respot.store.curve.wandb_runs import Opened
from respot.trainer.wandb.lines import Lines, Past

SAVE = object()
AXES = ["step"]


def call(values, step=None, commit=None):
    return values, step, commit


SHAPES = {  # what a step does
    "step=": lambda s: [call({"loss": s}, s), SAVE],
    "tokens as the step": lambda s: [call({"loss": s}, 1000 * s, True), SAVE],
    "step= after the save": lambda s: [call({"loss": s}, s), SAVE, call({"val": s}, s)],
    "step= and none": lambda s: [call({"loss": s}, s), call({"val": s}), SAVE],
    "counted": lambda s: [call({"loss": s}), SAVE],
    "counted, after the save": lambda s: [SAVE, call({"epoch": s, "accuracy": 0.5})],
    "commit=False": lambda s: [call({"loss": s}, commit=False), call({"lr": s}), SAVE],
    "counted, two kinds": lambda s: [call({"loss": s}), SAVE, call({"val": s})],
    "an axis": lambda s: [call({"loss": s, "step": s}), SAVE, call({"val": s, "step": s})],
    "an axis, after the save": lambda s: [SAVE, call({"loss": s, "step": s})],
}


class Task:
    def __init__(self, shape, opening, every=3, steps=9):
        self.shape, self.opening, self.every, self.steps = shape, opening, every, steps
        self.clock, self.saved = itertools.count(1), (0, 0)  # its step and time
        self.attempts, self.wandb = [], {}

    def attempt(self, cut=None, store_lag=0, wandb_lag=0):
        for earlier in self.attempts:
            earlier[0] = min(earlier[0], self.saved[1])
        next_line = max(self.wandb, default=-1) + 1
        past = past_of(self.attempts, next_line=next_line, first_line=0, saved_step=self.saved[0])
        past.is_fresh, kept, safe = not self.saved[0], [], self.saved[1]
        last = {name: value for row in self.wandb.values() for name, value in row.items()}
        lines = Lines(Past(**json.loads(json.dumps(vars(past)))), kept.append, last)
        steps = range(self.saved[0] + 1, self.steps + 1)
        work = [(0, c) for c in self.opening] + [(s, c) for s in steps for c in self.shape(s)]
        for place, (step, action) in enumerate(work):
            # What a script never logs, as it was killed between a save and its rows, is lost.
            if cut is not None and place >= cut and (step != self.saved[0] or not step):
                break
            if action is SAVE:
                is_due = step % self.every == self.every - 1
                self.saved = (step, next(self.clock)) if is_due else self.saved
            elif lines.counts(action[1]):
                lines.count(action[0], action[2], AXES, lambda _: next(self.clock))
            else:
                assert lines.log(*action, next(self.clock))
            safe = next(self.clock) if step == self.saved[0] else safe
        if cut is None:
            lines.close(AXES, next(self.clock), is_whole=True)
        due = [row for row in lines.complete if row.line >= next_line]
        for row in due[: max(0, len(due) - wandb_lag)]:
            assert row.line > max(self.wandb, default=-1)
            self.wandb[row.line] = row.values
        # The rows of the saved step are stored at once, so only later ones may lag.
        is_late = [row for row in kept if row.time > safe][1:]
        lost = is_late[max(0, len(is_late) - store_lag) :]
        self.attempts.append([float("inf"), [r for r in kept if r not in lost and not r.is_repeat]])
        return self

    @property
    def rows(self):
        return list(self.wandb.values())


def has_all(rows, expected):
    wanted, found = (Counter(p for row in own for p in row.items()) for own in (expected, rows))
    return not wanted - found


@pytest.mark.parametrize("opening", [[], [call({"size": 7})]], ids=["plain", "with a baseline"])
@pytest.mark.parametrize("shape", SHAPES)
def test_after_any_two_kills_wandb_has_what_an_undisturbed_run_gives_it(shape, opening):
    expected = Task(SHAPES[shape], opening).attempt()
    assert len(expected.wandb) >= 9
    for first, second, lags in itertools.product(range(19), (0, 1, 4, 9), [(0, 0), (0, 3), (2, 0)]):
        task = Task(SHAPES[shape], opening).attempt(first, *lags).attempt(second, *lags).attempt()
        # Of a row with no step that only W&B has, nothing shows whether it is redone.
        if lags[0] and shape.startswith(("counted", "commit")):
            assert has_all(task.rows, expected.rows), (first, second)
        else:
            assert task.wandb == expected.wandb, (first, second, lags)


@pytest.mark.parametrize("commit", [None, True])
@pytest.mark.parametrize("calls", [1, 2])
def test_a_row_that_only_a_resume_logs_voids_no_step(commit, calls):
    def shape(step):
        return [SAVE, call({"loss": step}, 10 * step, commit)]

    task = Task(shape, []).attempt(11, wandb_lag=9)
    task.opening = [call({"resumed": n}) for n in range(calls)]
    expected = [{"loss": step} for step in range(1, 10)] + [v for v, _, _ in task.opening]

    assert has_all(task.attempt().rows, expected)


def test_a_row_that_only_wandb_has_is_known_again_though_its_timings_differ():
    def shape(step):
        return [call({"loss": step, "step": step, "runtime": next(times)}), SAVE]

    times = itertools.count()
    task = Task(shape, []).attempt(8, store_lag=1).attempt()

    assert [row["step"] for row in task.rows] == list(range(1, 10))


def random_loop(random):
    """Gives it, and whether each of its rows shows where in the training it is."""
    plateau = [random.choice([0.5, 0.75, 1.0]) for _ in range(30)]
    kinds = {
        "stated": lambda s, n: call({f"a{n}": plateau[s]}, s),
        "axis": lambda s, n: call({f"b{n}": plateau[s], "step": s}),
        "counter": lambda s, n: call({f"c{n}": plateau[s], "epoch": s}),
        "more at times": lambda s, n: call({f"epoch{n}": s} | ({} if s % 7 else {"page": s})),
        "loss": lambda s, n: call({f"loss{n}": 1 / s, "seconds": 0}),
        "plateau": lambda s, n: call({f"accuracy{n}": plateau[s]}),
        "constant": lambda s, n: call({f"lr{n}": 0.1}),
    }
    names = ["stated"] if random.random() < 0.15 else list(kinds)[1:]
    chosen = [
        (random.choice(names), random.choice([1, 1, 2, 5])) for _ in range(random.randint(1, 4))
    ]
    at = random.randint(0, len(chosen))

    def shape(step):
        calls = [[kinds[k](step, n)] * (step % every == 0) for n, (k, every) in enumerate(chosen)]
        return [one for own in [*calls[:at], [SAVE], *calls[at:]] for one in own]

    return shape, not {"plateau", "constant"} & {kind for kind, _ in chosen}


def test_no_random_loop_loses_a_row():
    for seed in range(1500):
        shape, is_telling = random_loop(random := Random(seed))
        opening, every = [call({"size": 7})] * (seed % 4 == 0), random.randint(2, 7)
        expected, task = (Task(shape, opening, every, 25) for _ in range(2))
        store_lag = random.choice([0, 0, 3])
        for _ in range(random.randint(1, 4)):
            task.attempt(random.randint(0, 40), store_lag, random.choice([0, 4]))
        rows, wanted = task.attempt().rows, expected.attempt().rows

        assert has_all(rows, wanted), seed
        assert rows == wanted or store_lag or opening or not is_telling, seed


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
