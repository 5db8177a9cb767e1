"""What respot can tell of a resume with no hook."""

import signal

import pytest

from respot.journal.resumes import row_differences

SAVER = """
import json, mmap, os, sys, time
how, attempt = sys.argv[1], int(os.environ["RESPOT_ATTEMPT"])
name = {"dated": f"run_2026-01-0{attempt + 1}_10-00/", "folds": f"fold_{attempt}/"}.get(how, "")
os.makedirs(folder := f"{os.environ['RESPOT_CHECKPOINT_DIR']}/{name}", exist_ok=True)
if attempt and how in ("reads", "maps"):
    with open(f"{folder}/model.json", "rb") as file:
        kept = file.read() if how == "reads" else mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
with open(f"{folder}/model.tmp", "w") as file:
    json.dump([attempt], file)
os.rename(f"{folder}/model.tmp", f"{folder}/model.json")
time.sleep(0 if attempt else 600)
"""
NOISY = """
import random, respot, sys, os, time
task, noise = respot.current(), random.Random(0)
start = int((task.resume_from / "step").read_text()) if task.resume_from else 0
[noise.random() for _ in range(start * (sys.argv[1] == "keeps"))]
for step in range(start + 1, 6):
    task.log({"loss": noise.random(), "dt": time.time(), "lr": 0.5}, step)
    if step == 2:
        with task.checkpoint(step) as folder:
            (folder / "step").write_text("2")
sys.exit(not start)
"""


@pytest.mark.parametrize(
    ("how", "flags", "verdict", "said"),
    [
        ("overwrites", [], "differs", "warning: the command has not opened model.json"),
        ("dated", [], "differs", "warning: the command has not opened"),
        ("folds", [], "unchecked", "unchecked: the command has not opened"),
        ("folds", ["--resume-args={path}"], "differs", "warning: the command has not opened"),
        ("reads", [], "unchecked", "unchecked: the command has opened model.json"),
        ("maps", [], "unchecked", "unchecked: the command has opened model.json"),
    ],
)
def test_a_command_that_never_opens_its_save_has_started_over(box, how, flags, verdict, said):
    box.write("save.py", SAVER)
    attempt = box.start_exec(*flags, "python", "save.py", how)
    attempt.expect("is in the store")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75
    log = box.exec(*flags, "python", "save.py", how).stderr

    assert (said in log, "warning" in log) == (True, verdict == "differs")
    assert [attempt["resume"] for attempt in box.attempts()] == [None, verdict]


def test_the_first_step_that_is_done_again_decides(box):
    box.write("noisy.py", NOISY)
    for how in ("keeps", "forgets"):
        box.exec("python", "noisy.py", how, key=how, code=1)
    kept, lost = (
        box.exec("python", "noisy.py", how, key=how).stderr for how in ("keeps", "forgets")
    )
    box.respot("report", "--key=forgets", "--to=page.html")

    assert "the resume is the same, by step 3" in kept
    assert [box.attempts(key)[1]["resume"] for key in ("keeps", "forgets")] == ["same", "differs"]
    assert box.attempts("forgets")[1]["differences"] == [
        {"what": "loss at step 3", "before": "0.4206", "now": "0.8444", "is_asked": False}
    ]
    status, page = box.respot("status", "--key=forgets").stdout, box.dir / "page.html"
    for text in (lost, status, page.read_text()):
        assert "the loss at step 3 differs: it was 0.4206, and is 0.8444" in text


@pytest.mark.parametrize(
    ("before", "now", "tolerance", "count"),
    [
        ({"loss": 1.0}, {"loss": 1.0001}, 1e-5, 1),
        ({"loss": 1.0}, {"loss": 1.0001}, 1e-3, 0),
        ({"loss": float("nan")}, {"loss": float("nan")}, 1e-5, 0),
        ({"loss": 1.5, "tok/s": 3.5}, {"loss": 1.5, "tok/s": 4.5}, 1e-5, 0),
        ({"reward": 1.5}, {"reward": 2.5}, 1e-5, 1),
        ({"reward": 1.5, "tok/s": 3.5}, {"reward": 1.5, "tok/s": 4.5}, 1e-5, None),
        ({"lr": 0.5, "seen": 64}, {"lr": 0.5, "seen": 64}, 1e-5, None),
        ({"loss": 1.5}, {"val_loss": 2.5}, 1e-5, None),
    ],
)
def test_only_values_that_follow_from_the_model_are_compared(before, now, tolerance, count):
    found = row_differences(1, before, now, tolerance)

    assert (found if found is None else len(found)) == count
