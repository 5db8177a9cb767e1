"""JAX loops that save through Orbax's CheckpointManager."""

import json
import shutil

import pytest

from tests.sandbox import ROOT
from tests.trainer.frameworks.exactness import undisturbed_and_interrupted

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]


@pytest.mark.thorough
def test_a_save_at_a_notice_is_never_the_best_and_displaces_none(box):
    box.add("orb.py")
    signals = "step-13:TERM step-25:TERM step-28:KILL"
    twice = undisturbed_and_interrupted(box, {"run": "python orb.py best"}, signals)

    assert twice == [26, 27, 28]
    kept = json.loads((box.top / "interrupted-output/result.json").read_text())["kept"]
    assert (kept[0], kept[2]) == (15, [10, 15])


def test_two_managers_save_the_same_step_and_a_forced_last_save_still_works(box):
    box.add("orb.py")
    signals = "step-10:TERM step-40:TERM"

    assert undisturbed_and_interrupted(box, {"run": "python orb.py pair"}, signals) == []
    kept = json.loads((box.top / "interrupted-output/result.json").read_text())["kept"]
    assert kept == ["28", "35", "40"]


def test_it_names_what_it_cannot_serve_and_the_script_runs_on(box):
    box.write(
        "odd.py",
        """
        import os, signal, numpy, orbax.checkpoint as ocp
        state = ocp.args.StandardSave({"w": numpy.ones(2)})
        is_first = os.environ["RESPOT_ATTEMPT"] == "0"
        with ocp.CheckpointManager(os.path.abspath("elsewhere")) as manager:
            manager.save(1, args=state)
        if is_first:
            signal.signal(signal.SIGTERM, lambda *_: None)
        with ocp.CheckpointManager(os.environ["RESPOT_CHECKPOINT_DIR"]) as manager:
            for step in (1, 2, 3):
                manager.save(step, args=state)
        exit(is_first)
        """,
    )
    first = box.exec("python", "odd.py", code=1).stderr
    assert "elsewhere are not kept: it is outside" in first
    assert "its own SIGTERM handler, so respot only watches the folder" in first
    assert box.checkpoints()[-1]["step"] == 3

    assert "has step 3, but the script begins at step 1" in box.exec("python", "odd.py").stderr


@pytest.mark.thorough
def test_the_drill_passes_the_example(box):
    shutil.copytree(ROOT / "examples/jax", box.dir, dirs_exist_ok=True)
    done = box.respot("drill", "--json", "--notices=1", "--kills=1")

    [result] = json.loads(done.stdout)["tasks"]
    assert result["files"] and result["steps"] and result["fits_grace"]
    assert [i["redone"] for i in result["interruptions"] if i["kind"] == "notice"] == [0]
