"""The manual's week, lived on the digits example."""

import shutil

import pytest

from tests.history.conftest import kept, printed
from tests.manual.pages import DOCS, blocks, commands, follow
from tests.sandbox import ROOT
from tests.servers import TOOLS

PAGE = DOCS / "week.md"


@pytest.mark.e2e
def test_the_week_goes_as_the_page_tells_it(box, wandb):
    (box.dir / "valley.py").unlink()
    shutil.copytree(ROOT / "examples/digits", box.dir, dirs_exist_ok=True)
    box.pipeline(*blocks(PAGE, "yaml"))
    longer = "--set=steps=6000"
    for command, lines in commands(blocks(PAGE, "console")):
        if command == "respot runs":  # Here its header has no commits, but links.
            del lines[0]
        follow(box, command, lines, code=int(any("stays: " in line for line in lines)))

    keys = box.keys(longer)
    runs = {run["key"]: run for run in printed(box, "runs")["runs"]}
    assert (len(runs), keys["tune[lr=3e-2]"] in runs) == (5, False)
    mended, branch = (box.curve(label, longer) for label in ("train", "tune[lr=1e-4]"))
    assert (mended[:3000], branch[:4000]) == (box.curve("train"), mended[:4000])
    assert branch[4002] != mended[4002]
    assert {1000, 2000, 3000, 4000, 5000, 6000} <= set(kept(box, "train", longer))
    for label, curve in (("train", mended), ("tune[lr=1e-4]", branch)):
        rows = wandb.runs["digits/" + runs[keys[label]]["wandb_url"].rpartition("/")[2]].received
        assert [row["loss"] for row in rows] == [row["metrics"]["loss"] for row in curve]

    straight = [longer, "--store=../straight"]
    box.respot("run", "--only=train", *straight, env={"WANDB_MODE": "disabled"})
    assert (
        box.respot("logs", "train", "--curve", *straight).stdout
        == box.respot("logs", "train", "--curve", longer).stdout
    )


@pytest.mark.e2e
@pytest.mark.thorough
@pytest.mark.timeout(900)
def test_the_week_with_hugging_face_trains_at_each_rate_that_it_is_given(box):
    page, longer = DOCS / "week-huggingface.md", "--set=steps=16"
    if not (TOOLS / "distilgpt2/model.safetensors").exists():
        pytest.skip("`make thorough` could not download distilgpt2")
    shutil.copytree(ROOT / "examples/huggingface", box.dir, dirs_exist_ok=True)
    box.pipeline(blocks(page, "yaml")[0].replace("distilbert/", f"{TOOLS}/"))
    box.env["HF_HUB_OFFLINE"] = "1"
    for command, lines in commands(blocks(page, "console")):
        follow(box, command, lines)

    def last(label, *flags):
        rows = (row["metrics"] for row in box.curve(label, longer, *flags))
        return [row for row in rows if "loss" in row][-1]

    ends = [last("train", "--set=lr=5e-2"), *map(last, ("train", "tune[lr=1e-5]", "tune[lr=2e-4]"))]
    rates = [5e-2 / 16, 5e-5 / 16, 1e-5 / 24, 2e-4 / 24]
    assert [row["learning_rate"] for row in ends] == pytest.approx(rates)
    assert [row["loss"] for row in ends] == sorted((row["loss"] for row in ends), reverse=True)
