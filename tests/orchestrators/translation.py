"""`examples/translation`, for the tests that run it on an orchestrator."""

import re
import shutil

import yaml

from tests.sandbox import ROOT

UPDATES = 8000  # There must be time to interrupt a training.
TRAINERS = ["backward", "teacher[seed=1]", "teacher[seed=2]", "student"]
SHARED = [
    "toolchain",
    *(f"{t}-mono[lang=en,dataset=toy_Crawl/2021]" for t in ("download", "clean")),
]


def copy_to(box):
    shutil.copytree(ROOT / "examples/translation", box.dir, dirs_exist_ok=True)
    example = yaml.safe_load((box.dir / "respot.yaml").read_text())
    example["vars"]["updates"] = UPDATES
    box.pipeline(yaml.safe_dump(example, sort_keys=False))
    return example


def results(box, *flags):
    box.respot("get", "export", "backward", "teacher", "--to", top := box.top / "got", *flags)
    found = {p.relative_to(top): p.read_bytes() for p in top.rglob("*") if p.is_file()}
    shutil.rmtree(top)
    return found


def undisturbed(box):
    box.respot("run", "--store", box.top / "local")
    return results(box, "--store", box.top / "local")


def assert_left_no_trace(box, undisturbed, wandb):
    assert results(box) == undisturbed
    [scores] = (text for path, text in undisturbed.items() if path.name == "scores.txt")
    assert re.findall(rb"[\d.]+%", scores) == [b"100.0%"] * 4
    status = box.status()
    runs = {run.id: [row["_step"] for row in run.received] for run in wandb.runs.values()}
    ids = [attempt["wandb_id"] for label in TRAINERS for attempt in status[label]["attempts"]]
    assert len(ids) > len(runs) == len(TRAINERS)
    assert runs == {run: list(range(100, UPDATES + 1, 100)) for run in ids}


def assert_another_pair_shares(harness, box):
    other, before = ("--set=pair=en-bb", "--set=updates=300"), box.status()

    assert f"done, {len(SHARED)} cached" in harness.submit("--wait", *other).stdout
    assert [
        label for label, task in box.status(*other).items() if task == before.get(label)
    ] == SHARED
