"""What a command writes outside its checkpoint and output folders is kept, and said."""

import json
import signal

import pytest

from tests.attempt.checkpoints.test_folders import files_in

SCRIPT = """
import os, pathlib, signal, sys
import helper
def put(path, text="x"):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_text(text)
attempt = os.environ["RESPOT_ATTEMPT"]
"""


def project(box, script, **task):
    box.write("train.py", SCRIPT + script)
    box.write("helper.py", "")
    tasks = {"train": {"run": "python train.py", **task}}
    tasks["next"] = {"needs": ["train"], "run": "echo has $(ls -A {{ inputs.train }}) only"}
    box.pipeline(json.dumps({"name": "p", "tasks": tasks}))


def work(box, code=0):
    box.respot("get", "train", "--to=got", code=code)
    return files_in(box.dir / "got/.respot-work")


def test_they_are_stored_beside_the_output_and_no_task_gets_them(box):
    box.write("notes.txt", "the user's")
    script = """
put(os.environ["RESPOT_OUTPUT_DIR"] + "/result")
for path in ("final.pt", "a/b c.json", "notes.txt", "out/last.pt", "runs/events.out.tfevents.1"):
    put(path)
for path in ("wandb/run/a", "mlruns/1", ".cache/a", ".pytest_cache/a", "env/pyvenv.cfg", "env/a"):
    put(path)
os.symlink("/etc", "elsewhere")
"""
    project(box, script, checkpoint={"dir": "out"})
    said = box.respot("run").stdout

    assert said.count("does not come back on a resume") == 1
    assert "has result only" in said
    assert "final.pt" in box.respot("status").stdout
    box.respot("checkpoints", "gc", "train")
    assert work(box) == {"final.pt": "x", "a/b c.json": "x", "notes.txt": "x"}
    assert files_in(box.dir / "got") == {"result": "x"}


def test_each_attempts_are_kept_and_none_comes_back_on_a_resume(box):
    script = """
print("finds", sorted(os.listdir("logs")) if os.path.exists("logs") else None)
put(f"logs/{attempt}.txt"); put("last.txt", attempt)
sys.exit(attempt == "0")
"""
    project(box, script, retries=0)
    box.respot("run", code=1)
    assert work(box, code=1) == {"logs/0.txt": "x", "last.txt": "0"}

    assert "finds None" in box.respot("run").stdout
    box.respot("checkpoints", "gc", "train")
    assert work(box) == {"logs/0.txt": "x", "logs/1.txt": "x", "last.txt": "1"}
    assert (box.dir / "got/.respot-work.1/last.txt").read_text() == "0"

    box.respot("gc", "--key", box.keys()["train"], "--key", box.keys()["next"], "--yes")
    assert not list(box.dir.glob(".respot/store/tasks/*/attempts/*/work/**/*.txt"))


def test_past_the_limit_the_rest_is_named_and_stays_on_the_disk(box):
    project(box, "put('small.txt'); open('huge.pt', 'w').truncate(2_000_000_001)")
    said = box.respot("run").stdout

    assert "not stored, as respot stores at most 2 GB and 10,000 files from there: huge.pt" in said
    assert work(box) == {"small.txt": "x"}
    assert len(list(box.dir.glob(".respot/work/*/code/huge.pt"))) == 1


def test_a_file_with_a_secret_is_named_and_not_stored(box):
    script = "put('a.txt'); put('.netrc'); put('conf/key.json', 'is ' + os.environ['TOKEN'])"
    project(box, script, secrets=["TOKEN"])
    said = box.respot("run", env={"TOKEN": "dummy-token"}).stdout

    assert "not stored, as it holds a secret: .netrc, conf/key.json" in said
    assert work(box) == {"a.txt": "x"}


def test_they_are_stored_at_a_notice(box):
    project(box, "put('half.txt'); signal.pause()")
    run = box.start("run")
    run.expect("wrote half.txt outside")
    run.signal(signal.SIGINT)
    run.wait()

    assert work(box, code=1) == {"half.txt": "x"}


def test_a_bare_command_is_told_while_it_runs_and_its_files_stay_where_they_are(box):
    project(box, "put('slurm-7.out'); put('models/final.pt'); signal.pause()")
    attempt = box.start_exec("python", "train.py")
    line = attempt.expect("warning")
    attempt.signal(signal.SIGTERM)
    attempt.wait()

    assert "wrote models/final.pt outside" in line
    assert "(--checkpoint-dir) to models" in line
    assert (attempt.output.count("final.pt"), "slurm-7" in attempt.output) == (1, False)
    assert [path.parent.name for path in box.dir.rglob("final.pt")] == ["models"]


@pytest.mark.e2e
def test_another_nodes_are_kept_apart(box):
    project(box, "put('same.txt'); put('own.txt', os.environ['NODE_RANK'])", nodes=2)
    box.respot("run")

    assert work(box) == {"same.txt": "x", "own.txt": "0"}
    assert files_in(box.dir / "got/.respot-work/.respot-nodes") == {"1/own.txt": "1"}
