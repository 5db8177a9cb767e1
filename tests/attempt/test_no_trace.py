"""The main promise: an interruption leaves no trace."""

import random
import signal

import pytest

STEPS = 120


def train(box, key, *options):
    """Run attempts as an orchestrator would, and return their exit codes."""
    command = ["--output", f"../{key}", "--", "python", "trainer.py", "--steps", STEPS, *options]
    codes = []
    while not codes or codes[-1] in (75, -signal.SIGKILL):
        codes.append(box.exec(*command, key=key, code=None).returncode)
    assert codes[-1] == 0
    return codes


def weights(box, key):
    return (box.top / key / "weights.txt").read_text()


def signals(seed, kinds):
    rng = random.Random(seed)
    steps = sorted(rng.sample(range(1, STEPS - 50), len(kinds)))
    order = rng.sample(kinds, len(kinds))
    return ",".join(f"{step}:{kind}" for step, kind in zip(steps, order, strict=True))


@pytest.fixture
def undisturbed(box):
    box.add("trainer.py")
    assert train(box, "undisturbed") == [0]


@pytest.mark.parametrize(
    "seed", [0, pytest.param(1, marks=pytest.mark.e2e), pytest.param(2, marks=pytest.mark.e2e)]
)
def test_notices_and_kills_give_the_same_weights_and_curve(box, undisturbed, seed):
    codes = train(
        box, "interrupted", "--signals", signals(seed, ["TERM", "INT", "KILL", "KILL", "KILL"])
    )

    assert {75, -signal.SIGKILL} <= set(codes)
    assert weights(box, "interrupted") == weights(box, "undisturbed")
    curve = box.curve("--key", "interrupted")
    assert curve == box.curve("--key", "undisturbed")
    assert [row["step"] for row in curve] == list(range(1, STEPS + 1))
    assert len({attempt["wandb_id"] for attempt in box.attempts("interrupted")}) == 1


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.e2e)])
def test_a_notice_costs_no_repeated_step(box, undisturbed, seed):
    schedule = "1:TERM," + signals(seed, ["TERM", "TERM", "INT"])
    codes = train(box, "interrupted", "--save-every", 1000, "--signals", schedule)

    assert codes.count(75) >= 2
    computed = [line.split()[1] for line in box.lines("steps") if line.startswith("interrupted")]
    assert computed == [str(step) for step in range(1, STEPS + 1)]
    assert weights(box, "interrupted") == weights(box, "undisturbed")


def test_the_comparison_catches_a_trainer_that_forgets_its_random_state(box, undisturbed):
    train(box, "interrupted", "--signals", "5:TERM", "--forget-random-state")

    assert weights(box, "interrupted") != weights(box, "undisturbed")


def test_a_resume_voids_the_rows_past_its_checkpoint(box):
    box.write(
        "rows.py",
        """
        import os, sys, respot
        task, attempt = respot.current(), int(os.environ["RESPOT_ATTEMPT"])
        for step in range(3 if task.resume_from else 1, 5 if attempt else 7):
            task.log({"by": attempt}, step=step)
            if step == 2:
                with task.checkpoint(step):
                    pass
                task.log({"validation": 0.5}, step=step)
        sys.exit(0 if attempt else 1)
        """,
    )
    box.exec("python", "rows.py", code=1)
    box.exec("python", "rows.py")

    assert box.curve("--key", "job") == [
        {"step": 1, "metrics": {"by": 0}},
        {"step": 2, "metrics": {"by": 0, "validation": 0.5}},
        {"step": 3, "metrics": {"by": 1}},
        {"step": 4, "metrics": {"by": 1}},
    ]
