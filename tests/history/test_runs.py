"""Finding old work, and following new."""

import shutil
import subprocess

import pytest

from tests.history.conftest import printed

PIPELINE = """
name: p
vars: {rate: 1}
tasks:
  train: {run: "python valley.py --steps 20 --rate {{ rate }}"}
"""


def test_runs_are_found_with_no_pipeline_file_and_no_matter_what_was_set(box):
    box.pipeline(PIPELINE)
    git = "git init -q && git -c user.name=a -c user.email=a@a commit -qm a --allow-empty"
    subprocess.run(git, shell=True, cwd=box.dir, env=box.env, check=True)
    for rate in (2, 3):
        box.respot("run", f"--set=rate={rate}")
    assert "(done rate=3), train-" in box.respot("status").stderr
    (box.dir / "respot.yaml").unlink()

    new, old = runs = printed(box, "runs", "tr*")["runs"]
    assert [run["values"] for run in runs] == [{"rate": "3"}, {"rate": "2"}]
    assert (new["state"], new["step"], new["metrics"]["val_loss"]) == ("done", 20, 13)
    assert (len(new["commit"]), new["size"] > 0) == (40, True)
    differences = printed(box, "runs", "--diff", old["key"][:-4], new["key"])["differences"]
    assert differences["variable rate"] == ["2", "3"]
    assert "task" not in differences
    assert old["key"] in box.respot("logs", "--key=train", code=2).stderr
    assert 'Did you mean "train"' in box.respot("runs", "trian", code=2).stderr

    shutil.rmtree(box.dir / ".respot/store/index")  # as an earlier release leaves a store
    assert printed(box, "runs")["runs"] == runs


@pytest.mark.e2e
def test_watch_follows_a_pipeline_to_its_end(box):
    box.pipeline(PIPELINE + "  later: {run: 'true', needs: train}")
    (box.probe / "hold").write_text("10")
    run = box.start("run")
    run.expect("step 10 is in the store")
    watch = box.start("status", "--watch")
    watch.expect_all("train: running, attempt 0, step 10, saved 10, val_loss=21", "later: new")
    assert printed(box, "runs")["runs"][0]["state"] == "running"
    (box.probe / "hold").unlink()

    assert (run.wait(), watch.wait()) == (0, 0)
    assert watch.output.splitlines()[-1].startswith("later: done")


@pytest.mark.e2e
def test_it_marks_uncommitted_code_shows_the_changed_lines_and_gives_the_code_back(box):
    def commit():
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"]):
            git = ["git", "-c", "user.name=x", "-c", "user.email=x@example.com"]
            subprocess.run([*git, *words], cwd=box.dir, env=box.env, check=True)

    def run():
        box.respot("run")
        newest = printed(box, "runs")["runs"][0]
        return newest["key"], newest["is_uncommitted"]

    box.pipeline("name: p\ntasks: {train: {run: python train.py}}")
    box.write("train.py", "rate = 1\nopen('conf.txt').read()\n")
    box.write("conf.txt", "small\n")
    commit()
    first = run()
    box.write("train.py", "rate = 2\nopen('conf.txt').read()\n")
    box.write("conf.txt", "large\n")
    second = run()

    assert (first[1], second[1]) == (False, True)
    assert box.respot("runs").stdout.count("+ uncommitted") == 1
    lines = box.respot("runs", "--diff", first[0], second[0]).stdout.splitlines()
    assert {"-rate = 1", "+rate = 2", "-small", "+large"} <= set(lines)
    box.respot("get", "--code", "--key", first[0], "--to", box.top / "got")
    assert (box.top / "got/conf.txt").read_text() == "small\n"

    commit()
    box.write("new.py", "")
    box.exec("python", "new.py")
    assert printed(box, "runs", "--key=job")["runs"][0]["is_uncommitted"]
    assert "no project copy" in box.respot("get", "--code", "--key=job", code=1).stderr
