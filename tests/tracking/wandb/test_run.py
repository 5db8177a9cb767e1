"""The real W&B SDK, against a stand-in for its server."""

import signal

import pytest

SCRIPT = """
import os, signal, time, respot, wandb

task, attempt = respot.current(), int(os.environ["RESPOT_ATTEMPT"])
start = int(task.resume_from.name.removeprefix("step-")) if task.resume_from else 0
run = wandb.init()
if attempt == 1:
    print("kill me")
    signal.pause()
for step in range(start + 1, 11):
    run.log({"loss": 1 / step}, step=step, commit=True)
    if step == 4:
        print("interrupt me")
        while not task.should_save():
            time.sleep(0.01)
        with task.checkpoint(step):
            pass
"""


def test_a_plain_wandb_init_lands_in_one_run_over_all_attempts(box, wandb):
    box.write("train.py", SCRIPT)
    box.pipeline("""
        name: en-de
        tracking: {wandb: {project: translations, tags: [base, v2]}}
        tasks:
          train: {matrix: {lr: [1e-3]}, run: python train.py}
    """)
    run = box.start("run")
    for cue, number in [("interrupt me", signal.SIGTERM), ("kill me", signal.SIGKILL)]:
        run.expect(cue)
        box.entrypoint("train[lr=1e-3]").send_signal(number)
    assert run.wait() == 0, run.output

    attempts = box.status()["train[lr=1e-3]"]["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["interrupted", "killed", "done"]
    [only] = wandb.runs.values()
    assert {attempt["wandb_id"] for attempt in attempts} == {only.id}
    assert [row["_step"] for row in only.received] == list(range(1, 11))
    assert (only.project, only.summary["respot/resume"]) == ("translations", attempts[1]["resume"])
    shown = [only.fields[name] for name in ("displayName", "groupName", "tags")]
    assert shown == ["train[lr=1e-3]", "en-de", ["base", "v2"]]


@pytest.mark.e2e
def test_tasks_with_different_settings_never_share_a_run(box, wandb):
    box.pipeline("""
        name: en/de
        vars: {seed: 1}
        tasks:
          train: {run: "python -c 'import wandb; wandb.init()' {{ seed }}"}
    """)
    box.respot("run")
    box.respot("run", "--set", "seed=2")

    assert [run.project for run in wandb.runs.values()] == ["en-de", "en-de"]
