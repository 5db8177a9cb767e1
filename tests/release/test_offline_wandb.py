"""Releases before 0.4.0 stored a script's offline W&B folder whole."""

import json
import shutil
from pathlib import Path

import pytest

from tests.standins.wandb_server import StandIn, environment_for


@pytest.mark.e2e
@pytest.mark.parametrize("release", ["v0_1", "v0_3"])
def test_sync_sends_all_of_it_once(box, release):
    shutil.copytree(Path(__file__).parent / "offline_wandb" / release, box.dir / ".respot/store")
    with StandIn() as wandb:
        box.env |= environment_for(wandb)
        for _ in range(2):
            box.respot("sync", "--key=job")

    [run] = wandb.runs.values()
    sent = [(row["_step"], row["loss"], run.files[row["page"]["path"]]) for row in run.received]
    assert sent == [(step, 1 / step, f"<p>{step}</p>") for step in range(1, 5)]
    assert (run.project, run.fields["jobType"]) == ("pins", "train")
    assert (run.summary["best"], run.files["notes.txt"]) == (0.9, "early")
    assert json.loads(run.fields["config"])["rate"] == {"value": 3}
