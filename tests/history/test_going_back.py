"""Rollbacks, asked for and not, and what `keep` leaves to go back to."""

import signal

import pytest

from tests.history.conftest import kept, printed, rates

TRAIN = ["--keep-every=10", "python", "valley.py"]


def rollback(box, *arguments, **options):
    return box.respot("checkpoints", "rollback", *box.store, "--key=job", *arguments, **options)


def test_a_rollback_sets_later_work_aside_cuts_the_curve_and_can_be_undone(box):
    box.exec(*TRAIN, "--steps=40")
    assert "It has step 10, step 20, step 30, step 40." in rollback(box, "--step=25", code=1).stderr
    assert "Set aside: step 30, step 40, its output" in rollback(box, "--back=2").stdout
    assert rates(box, "--key=job") == [1] * 20
    assert kept(box, "--key=job")[40] == ["set aside"]

    assert "from 20" in box.exec(*TRAIN, "--steps=30", "--rate=2").stdout
    assert rates(box, "--key=job") == [1] * 20 + [2] * 10
    assert len({attempt["wandb_id"] for attempt in box.attempts()}) == 2
    rollback(box, "--undo")
    assert rates(box, "--key=job") == [1] * 40
    assert "already finished" in box.exec(*TRAIN, "--steps=40").stderr

    rollback(box, "--step=10")
    assert "from step 40" in rollback(box, "--step=40").stdout  # It was set aside.
    rollback(box, "--step=10")
    box.respot("checkpoints", "gc", "--key=job")
    assert "has deleted" in rollback(box, "--undo", code=1).stderr
    assert list(kept(box, "--key=job")) == [10]


def test_it_is_refused_while_the_task_runs(box):
    (box.probe / "hold").write_text("20")
    attempt = box.start_exec(*TRAIN)
    attempt.expect("step 20 is in the store")

    assert "job is running" in rollback(box, "--back=1", code=1).stderr
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75


def test_a_checkpoint_that_cannot_be_loaded_gives_way_to_the_one_before(box):
    box.exec("--retries=2", *TRAIN, "--steps=20", "--fail", code=75)
    (box.probe / "unloadable").write_text("20")
    said = [box.exec("--retries=2", *TRAIN, "--rate=2", code=code).stderr for code in (75, 75, 0)]

    assert "resuming from step 20 has failed twice" in said[2]
    assert rates(box, "--key=job") == [1] * 10 + [2] * 50
    [aside] = printed(box, "checkpoints", "ls", "--key=job")["set_aside"]
    assert (aside["step"], aside["attempt"]) == (20, 0)


def test_saves_that_outrun_the_store_lose_neither_the_best_nor_the_last_healthy(box):
    (box.probe / "nan").write_text("55")
    keep = ["--keep=1", "--keep-every=80", "--keep-best=val_loss"]
    said = box.exec(*keep, "python", "valley.py", "--steps=120").stderr

    assert "loss became nan at step 55" in said
    assert kept(box, "--key=job") == {
        30: ["lowest val_loss"],
        50: ["last healthy"],
        80: ["every 80"],
        120: ["last"],
    }
    assert "the last healthy checkpoint is step 50" in box.respot("status", "--key=job").stdout
    box.respot("checkpoints", "get", "--key=job", "--best", "--to=best")
    assert (box.dir / "best/step-30/total").read_text() == "30.0"


def test_a_metric_is_found_under_the_name_that_a_tracker_gives_it(box):
    said = box.exec("--keep-best=val/loss", "python", "valley.py").stderr
    box.respot("checkpoints", "get", "--key=job", "--best", "--to=best")

    assert "warning" not in said
    assert [path.name for path in (box.dir / "best").iterdir()] == ["step-30"]


def test_an_unknown_metric_is_named_at_the_first_checkpoint_after_an_evaluation(box):
    script = """
import respot, signal
(task := respot.current()).log({"eval/loss": 1}, 1)
with task.checkpoint(1):
    pass
signal.pause()
"""
    attempt = box.start_exec("--keep-best=eval_los", "--keep-best-mode=min", "python", "-c", script)

    assert "These have: eval/loss" in attempt.expect('"eval_los" has not been logged')
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75


def test_a_continued_task_keeps_its_past_in_the_report_and_the_logs(box):
    box.add("trainer.py")
    run = "echo for {{ n }}; python trainer.py --steps {{ n }} --signals 50:TERM"
    box.pipeline(f"name: p\nvars: {{n: 100}}\ntasks:\n  train: {{run: '{run}'}}\n")
    box.respot("run")
    box.respot("run", "--set=n=200", "--continue=train")
    box.respot("report", "--set=n=200", "--to=page.html")

    assert "1 interruption" in (box.dir / "page.html").read_text()
    said = box.respot("logs", "--set=n=200").stdout.splitlines()
    assert [line for line in said if line.startswith("for ")] == ["for 100", "for 100", "for 200"]


def test_a_metric_that_was_never_logged_is_answered_with_those_that_were(box):
    said = box.exec("--keep-best=eval_loss", "python", "valley.py", "--steps=10").stderr

    assert "These have: loss, rate, val_loss" in said
    refusal = box.respot("checkpoints", "get", "--key=job", "--best", code=1).stderr
    assert "Its checkpoints have val_loss, loss, rate" in refusal


@pytest.mark.e2e
def test_a_changed_task_goes_back_and_a_continued_one_keeps_its_best(box):
    box.pipeline("""
    name: p
    vars: {rate: 1, steps: 60}
    tasks:
      train:
        run: python valley.py --rate {{ rate }} --steps {{ steps }}
        checkpoint: {keep: {last: 2, best: val_loss}}
    """)
    box.respot("run")
    assert "rollback train --step 50" in box.respot("run", "--continue=train@50", code=2).stderr
    changed = ["--set=rate=2", "--set=steps=70"]
    assert (
        "--continue train@STEP"
        in box.respot("checkpoints", "rollback", *changed, "--back=1", code=1).stderr
    )
    assert "It has step 30," in box.respot("run", *changed, "--continue=train@7", code=1).stderr
    for _ in range(2):
        box.respot("run", *changed, "--continue=train@50")

    assert rates(box, *changed) == [1] * 50 + [2] * 20
    assert rates(box) == [1] * 60
    ids = [box.status(*how)["train"]["attempts"][0]["wandb_id"] for how in ([], changed)]
    assert ids[0] != ids[1]
    box.respot("checkpoints", "gc", "--keep=1")
    assert "step 30" in box.respot("checkpoints", "get", *changed, "--best").stdout


@pytest.mark.e2e
def test_a_scripts_own_run_is_made_anew_and_filled_up_to_the_step(box, wandb):
    box.add("own_run.py")
    arguments = ["--keep-every=10", "--checkpoint-dir=out", "python", "own_run.py", "axis"]
    arguments.append("wait=10")
    box.exec(*arguments)
    rollback(box, "--step=10")
    box.exec(*arguments)

    old, new = (run.received[1:] for run in wandb.runs.values())
    assert [(row["_step"], row["by"]) for row in old] == [(s, 0) for s in range(1, 31)]
    assert [(row["_step"], row["by"]) for row in new] == [(s, s > 10) for s in range(1, 31)]
    [run] = printed(box, "runs")["runs"]
    assert run["wandb_url"].endswith(f"/own/runs/{list(wandb.runs.values())[1].id}")
