"""A script that runs without respot resumes only its own unfinished run."""

import subprocess
import sys

import pytest

from tests.sandbox import Running

SCRIPT = """
import os, signal, sys, respot
task = respot.current()
start = int(task.resume_from.name[5:]) if task.resume_from else 0
for step in range(start + 1, start + 6):
    with task.checkpoint(step):
        pass
(task.output / "rate").write_text(sys.argv[1])
print("from", start, "in", task.output.parent.name, flush=True)
exec(os.environ.get("END", ""))
"""


def run(box, rate, end=""):
    box.write("train.py", SCRIPT)
    command, env = [sys.executable, "train.py", rate], box.env | {"END": end}
    return subprocess.run(command, cwd=box.dir, env=env, capture_output=True, text=True).stdout


@pytest.mark.parametrize("end", ["1 / 0", "raise SystemExit(3)", "os.kill(os.getpid(), 9)"])
def test_it_resumes_until_it_has_finished_and_keeps_the_last_three_saves(box, end):
    starts = [run(box, "1", how).split()[1] for how in (end, "sys.exit(0)", "", "")]

    assert starts == ["0", "5", "0", "0"]
    kept = sorted(path.name for path in (box.dir / ".respot/alone/train/checkpoints").iterdir())
    assert kept == ["step-3", "step-4", "step-5"]


def test_other_arguments_start_afresh_and_lose_nothing(box):
    said = [run(box, rate, "1 / 0") for rate in ("1", "2", "1")]

    assert said == ["from 0 in train\n", "from 0 in train\n", "from 5 in train\n"]
    assert sorted(p.read_text() for p in box.dir.glob(".respot/alone/*/output/rate")) == ["1", "2"]


def test_a_run_that_is_at_work_keeps_its_folder(box):
    box.write("train.py", SCRIPT)
    env = box.env | {"END": "signal.pause()"}
    first = Running([sys.executable, "train.py", "1"], cwd=box.dir, env=env)
    first.expect("from 0 in train")

    assert run(box, "2") == "from 0 in train.1\n"
    assert (box.dir / ".respot/alone/train/output/rate").read_text() == "1"
    first.process.kill()
    first.wait()
