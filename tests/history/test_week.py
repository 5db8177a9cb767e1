"""The manual's week, lived on the digits example."""

import re
import shlex
import shutil

import pytest

from tests.history.conftest import kept, printed
from tests.sandbox import ROOT
from tests.test_manual import blocks

PAGE = ROOT / "docs/week.md"
# Times, measurements and ids differ from run to run, and the blow-up's step from CPU to CPU.
PASSING = re.compile(
    r"[A-Z][a-z]{2} \d\d [\d:]+|\S+:\d+|\b[0-9a-f]{8,16}\b|[\d.e-]*\d( (k|M)?B| m?s| min)?|\s+"
)


def words(line):
    return " ".join(PASSING.sub(" ", line).split())


@pytest.mark.e2e
def test_the_week_goes_as_the_page_tells_it(box, wandb):
    (box.dir / "valley.py").unlink()
    shutil.copytree(ROOT / "examples/digits", box.dir, dirs_exist_ok=True)
    box.pipeline(*blocks(PAGE, "yaml"))
    longer = "--set=steps=6000"
    for told in "".join(blocks(PAGE, "console")).split("$ respot ")[1:]:
        command, *lines = told.splitlines()
        done = box.respot(*shlex.split(command), code=int("stays: " in told))
        said = words(done.stdout + done.stderr)
        for line in lines[command == "runs" :]:  # Here it has no commits, but links.
            assert words(line.strip("…")) in said, f"{command}\n{done.stdout}"

    keys = box.keys(longer)
    runs = {run["key"]: run for run in printed(box, "runs")["runs"]}
    assert (len(runs), keys["tune[lr=3e-2]"] in runs) == (5, False)
    mended, branch = (box.curve(label, longer) for label in ("train", "tune[lr=1e-4]"))
    assert (mended[:3000], branch[:4000]) == (box.curve("train"), mended[:4000])
    assert branch[4002] != mended[4002]
    assert {1000, 2000, 3000, 4000, 5000, 6000} <= set(kept(box, "train", longer))
    for label, curve in (("train", mended), ("tune[lr=1e-4]", branch)):
        rows = wandb.runs[runs[keys[label]]["wandb_url"].rpartition("/")[2]].received
        assert [row["loss"] for row in rows] == [row["metrics"]["loss"] for row in curve]

    straight = [longer, "--store=../straight"]
    box.respot("run", "--only=train", *straight, env={"WANDB_MODE": "disabled"})
    assert (
        box.respot("logs", "train", "--curve", *straight).stdout
        == box.respot("logs", "train", "--curve", longer).stdout
    )
