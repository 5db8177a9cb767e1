"""A finished task stays finished only while what it read and what it gave are as they were."""

import subprocess

import pytest

from tests.sandbox import RESPOT

pytestmark = pytest.mark.e2e

PIPELINE = """
name: p
tasks:
  train: {run: sh train.sh, retries: 0}
  report: {needs: [train], run: "cat {{ inputs.train }}/lr >> $PROBE/reported"}
"""
TRAIN = """
import os, pathlib, sys, respot
task, lr = respot.current(), pathlib.Path(sys.argv[1]).read_text()
print(lr.strip(), task.resume_from is not None, file=open(os.environ["PROBE"] + "/runs", "a"))
with task.checkpoint(1) as folder:
    (folder / "lr").write_text(lr)
(task.output / "lr").write_text(lr)
sys.exit(os.path.exists(os.environ["PROBE"] + "/crash"))
"""


@pytest.fixture
def project(box):
    box.pipeline(PIPELINE)
    box.write("train.sh", "cd conf && python ../train.py current")
    box.write("train.py", TRAIN)
    box.write("notes.txt", "unread")
    box.write("conf/lr.txt", "1\n")
    (box.dir / "conf/current").symlink_to("lr.txt")
    return box


def test_an_edit_to_a_file_that_it_read_runs_it_again_and_undoing_that_goes_back(project):
    keys = project.keys()
    project.respot("run")
    project.write("notes.txt", "edited")
    assert "2 cached" in project.respot("run").stdout

    project.write("conf/lr.txt", "2\n")
    assert "conf/lr.txt changed since it read that" in project.respot("status").stdout
    assert "conf/lr.txt changed since it read that" in project.respot("run").stdout
    project.write("conf/lr.txt", "1\n")
    assert "as they were then" in project.respot("run").stdout

    assert project.lines("runs") == ["1 False", "2 False"]
    assert project.lines("reported") == ["1", "2"]
    project.respot("get", "train", "--to", project.top / "got")
    assert (project.top / "got/lr").read_text() == "1\n"
    assert project.keys() == keys


def test_work_that_going_back_set_aside_can_come_back_too(project):
    project.respot("run", "--only", "train")
    (project.probe / "crash").touch()
    for lr, code in (("2", 1), ("1", 0), ("2", 1)):
        project.write("conf/lr.txt", f"{lr}\n")
        project.respot("run", "--only", "train", code=code)

    assert project.lines("runs") == ["1 False", "2 False", "2 True"]


def test_an_unfinished_task_resumes_and_names_the_file(project):
    (project.probe / "crash").touch()
    project.respot("run", code=1)
    (project.probe / "crash").unlink()
    project.write("conf/lr.txt", "2\n")

    assert "from step 1, though conf/lr.txt changed" in project.respot("run").stdout
    assert "conf/lr.txt changed since step 1" in project.respot("logs", "train").stdout
    assert "2 cached" in project.respot("run").stdout
    assert project.lines("runs") == ["1 False", "2 True"]


def test_a_task_whose_output_has_gone_runs_again(project):
    project.respot("run", "--only", "train")
    for file in list((project.dir / ".respot/store/tasks").rglob("lr")):
        file.unlink()

    assert "its output has gone from the store (lr)" in project.respot("run").stdout
    assert project.lines("reported") == ["1"]


def test_files_that_are_still_growing_do_not_stop_a_run(box):
    box.pipeline("name: p\ntasks: {t: {data: {logs: logs}, run: 'cat {{ inputs.logs }}/a'}}")
    box.write("logs/a", "")
    script = 'while echo more; do :; done | tee logs/a > b & "$@" > run.log 2>&1; code=$?'
    script += "; kill $!; exit $code"
    done = subprocess.run(["sh", "-c", script, "sh", *RESPOT, "run"], cwd=box.dir, env=box.env)

    assert done.returncode == 0, (box.dir / "run.log").read_text()[-2000:]
    box.wait_until_idle()


def test_going_back_to_earlier_inputs_brings_no_output_of_other_project_files(project):
    project.pipeline(PIPELINE.replace("retries: 0", "data: {text: corpus.txt}"))
    for corpus, lr in ("a1", "b2", "a2"):
        project.write("corpus.txt", corpus)
        project.write("conf/lr.txt", f"{lr}\n")
        project.respot("run", "--only=train")
    project.write("corpus.txt", "b")

    assert project.lines("runs") == ["1 False", "2 False", "2 False"]
    assert "must run again" in project.respot("get", "train", code=1).stderr


def test_what_needs_an_overridden_task_runs_again_and_the_override_can_be_undone(box):
    first = "{run: 'date +%N > {{ output }}/time', if_exists: '{{ policy }}'}"
    tasks = f"{{first: {first}, second: {{run: 'true', needs: first}}}}"
    box.pipeline(f"name: p\nvars: {{policy: resume}}\ntasks: {tasks}")
    box.respot("run")
    box.respot("get", "first", "--to", box.top / "before")

    assert "2 done" in box.respot("run", "--set=policy=override").stdout
    assert "is finished again" in box.respot("checkpoints", "rollback", "first", "--undo").stdout
    box.respot("get", "first", "--to", box.top / "after")
    assert (box.top / "after/time").read_text() == (box.top / "before/time").read_text()
