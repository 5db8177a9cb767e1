"""`checkpoint.from`."""

import signal

import pytest

from respot.base.errors import UsageError
from respot.pipeline.load import load_pipeline
from tests.history.conftest import kept, rates

SWEEP = """
name: p
vars: {rates: [2, 3], from: base}
tasks:
  base: {run: python valley.py --steps 90, checkpoint: {keep: 1}}
  tune:
    matrix: {rate: "{{ rates }}"}
    run: python valley.py --steps 100 --rate {{ rate }}
    checkpoint: {from: "{{ vars['from'] }}"}
"""


@pytest.mark.e2e
def test_a_sweep_starts_from_one_step_of_a_running_task_however_late_an_instance_comes(box):
    box.pipeline(SWEEP)
    (box.probe / "hold").write_text("20")
    base = box.start("run", "--only=base")
    base.expect("step 20 is in the store")
    assert "from step 20 of base" in box.respot("run", "--only=tune", "--set=rates=[2]").stdout
    (box.probe / "hold").unlink()
    assert base.wait() == 0
    box.respot("checkpoints", "gc", "base", "--keep=1")
    box.respot("run")

    for rate in (2, 3):
        assert rates(box, f"tune[rate={rate}]") == [1] * 20 + [rate] * 80
    assert (rates(box, "base"), kept(box, "base")) == (
        [1] * 90,
        {20: ["start of another key"], 90: ["last"]},
    )
    assert len({task["attempts"][0]["wandb_id"] for task in box.status().values()}) == 3


@pytest.mark.e2e
@pytest.mark.parametrize(("source", "step"), [("base", 90), ("base@40", 40)])
def test_it_waits_for_a_source_that_has_not_run_also_after_a_ctrl_c(box, source, step):
    box.pipeline(SWEEP)
    arguments = ["--set=rates=[2]", f"--set=from={source}"]
    (box.probe / "hold").write_text("20")
    first = box.start("run", *arguments)
    first.expect("step 20 is in the store")
    first.signal(signal.SIGINT)
    assert first.wait() == 130
    (box.probe / "hold").unlink()

    assert "once that has finished" in box.respot("run", *arguments).stdout
    assert rates(box, "tune", *arguments) == [1] * step + [2] * (100 - step)


@pytest.mark.e2e
def test_a_bare_exec_branches_by_key_and_then_goes_by_its_own_checkpoints(box):
    box.exec("--keep-every=10", "python", "valley.py", "--steps=30", key="base")
    branch = ["python", "valley.py", "--rate=2", "--steps=40"]
    for source, problem in [("base@15", "It has step 10, step 20, step 30"), ("bass", "no such")]:
        assert problem in box.exec(f"--checkpoint-from={source}", *branch, code=78).stderr

    assert "from 10" in box.exec("--checkpoint-from=base@10", *branch, "--fail", code=1).stdout
    assert "from 40" in box.exec("--checkpoint-from=base@10", *branch).stdout
    assert rates(box, "--key=job") == [1] * 10 + [2] * 30


def load(box, source, matrix="{size: [s, l]}"):
    box.pipeline(f"""
    name: p
    tasks:
      tune: {{run: "true", matrix: {matrix}, checkpoint: {{from: "{source}"}}}}
      base: {{run: "true", matrix: {{size: [s, l]}}}}
    """)
    return load_pipeline(box.dir / "respot.yaml", {}).tasks


def test_the_source_is_paired_by_the_matrix_and_counts_in_the_key(box):
    tasks = load(box, "base@5")

    assert tasks["tune[size=l]"].checkpoint_from == f"{tasks['base[size=l]'].key}@5"
    assert load(box, "base[size=l]@5")["tune[size=l]"].key == tasks["tune[size=l]"].key
    assert load(box, "base@6")["tune[size=l]"].key != tasks["tune[size=l]"].key


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("base", r"exactly one of base\[size=s\], base\[size=l\]"),
        ("base[size=m]", "with size=m, which its matrix does not have"),
        ("tune", "need one another: tune → tune"),
        ("base@last", "with or without @STEP"),
        ("../base", "neither a task nor a key"),
    ],
)
def test_a_source_that_is_not_one_task_is_refused_at_its_line(box, source, problem):
    with pytest.raises(UsageError, match=f"respot.yaml:3: .*{problem}"):
        load(box, source, "{lr: 1}")


@pytest.mark.e2e
def test_it_runs_again_only_when_the_source_has_another_checkpoint_at_that_step(box):
    box.pipeline("""
    name: p
    tasks:
      base: {run: "python valley.py --steps 40 --rate $(cat $PROBE/rate)", checkpoint: {keep: 9}}
      tune: {run: python valley.py --steps 50 --rate 5, checkpoint: {from: base@20}}
    """)

    def after_rollback(step, rate):
        (box.probe / "rate").write_text(str(rate))
        box.respot("checkpoints", "rollback", "base", f"--step={step}", code=None)
        return box.respot("run").stdout

    after_rollback(10, 1)
    assert "1 done, 1 cached" in after_rollback(30, 2)
    assert "1 done, 1 cached" in after_rollback(10, 1)  # It has saved the same bytes again.
    assert "2 done" in after_rollback(10, 3)
    assert rates(box, "tune") == [1] * 10 + [3] * 10 + [5] * 30

    box.respot("checkpoints", "rollback", "base", "--undo")
    assert "must run again" in box.respot("get", "tune", code=1).stderr
    assert "its output counts again" in box.respot("run").stdout
    assert rates(box, "tune") == [1] * 20 + [5] * 30


@pytest.mark.e2e
def test_so_does_a_bare_exec(box):
    branch = ("--checkpoint-from=base@20", "python", "valley.py", "--rate=5", "--steps=30")
    box.exec("python", "valley.py", "--steps=20", key="base")
    box.exec(*branch)
    box.respot("checkpoints", "rollback", "--key=base", "--step=10")
    assert "no checkpoint at step 20" in box.exec(*branch, code=78).stderr
    box.exec("python", "valley.py", "--steps=20", "--rate=2", key="base")
    box.exec(*branch)

    assert rates(box, "--key=job") == [1] * 10 + [2] * 10 + [5] * 10
