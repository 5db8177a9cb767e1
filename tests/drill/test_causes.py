"""The drill blames what is wrong, and nothing else, in the shapes that trainers' folders have."""

import json

import pytest

pytestmark = pytest.mark.e2e


def drill(box, *command, flags=("--resume-args=--resume", "--metrics=json")):
    box.add("shapes.py")
    flags = ("--json", "--notices=1", "--kills=0", "--checkpoint-dir=out", *flags)
    done = box.respot("drill", *flags, "--", "python", *command, code=None)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["tasks"][0]


@pytest.mark.parametrize("shape", ["plain", "dated"])
def test_a_record_of_its_flags_and_dates_in_names_and_archives_are_no_trace(box, shape):
    assert drill(box, "shapes.py", shape, "nothing")["verdict"] == "passed"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("random", "named like a random state"),
        ("count", "starts from its first step again"),
        ("record", "No weights or curves differ"),
    ],
)
def test_a_broken_resume_comes_with_its_cause(box, fault, cause):
    result = drill(box, "shapes.py", "plain", fault)

    assert result["verdict"] == "broken resume"
    assert [cause in said for said in result["causes"]] == [True]


def test_a_resume_with_nothing_left_to_train_proves_nothing(box):
    result = drill(box, "shapes.py", "plain", "late")

    assert result["interruptions"][0]["resumed_from"] == "model.zip"
    assert result["verdict"] == "untested"


@pytest.mark.parametrize(("drift", "verdict"), [("0", "passed"), ("1", "broken resume")])
@pytest.mark.thorough
def test_orbax_checkpoints_are_compared_by_their_arrays(box, drift, verdict):
    box.write(
        "train.py",
        """
        import os, sys, time
        import numpy as np
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(save_interval_steps=20, max_to_keep=1)
        with ocp.CheckpointManager(os.path.abspath("out"), options=options) as manager:
            state, done = {"weights": np.zeros(999)}, manager.latest_step() or 0
            if done:
                state = manager.restore(done, args=ocp.args.StandardRestore(state))
                state["weights"] = state["weights"] + float(sys.argv[1])
            for step in range(done + 1, 41):
                time.sleep(0.15)
                state = {"weights": state["weights"] + step}
                manager.save(step, args=ocp.args.StandardSave(state))
        """,
    )
    result = drill(box, "train.py", drift, flags=())

    assert result["verdict"] == verdict
    assert result["differing"] == ["40/default/manifest.ocdbt"] * int(drift)


PLAIN = """
import json, os, sys, time
how, out = sys.argv[1], "out/model.json"
start = json.load(open(out)) if os.path.exists(out) and how != "never loads" else 0
open("out/hyperparameters.yaml", "w").write(f"resume: {bool(start)}")
for step in range(start + 1, 8):
    time.sleep(0.6)
    if (step, how) == (1, "keeps its best aside"):
        open("best.pt", "w").write("weights")
    json.dump(step, open("out/new", "w")), os.rename("out/new", out)
"""


@pytest.mark.parametrize(
    ("how", "verdict", "causes"),
    [
        ("well", "passed", []),
        ("never loads", "does not resume", []),
        (
            "keeps its best aside",
            "broken resume",
            ["A new machine lacks best.pt, outside the checkpoint and output folders."],
        ),
    ],
)
def test_it_passes_only_what_it_has_shown(box, how, verdict, causes):
    box.write("plain.py", PLAIN + "open('out/final.pt', 'w').write('15')")
    result = drill(box, "plain.py", how, flags=())

    assert (result["verdict"], result["causes"]) == (verdict, causes)
    assert result["settings"] == ["hyperparameters.yaml"] * (how != "never loads")


TORCH = """
import os, sys, time, torch
torch.manual_seed(0)
model, rows, forgets = torch.nn.Linear(4, 1), torch.randn(99, 4), sys.argv[1]
optimizer, step, place = torch.optim.Adam(model.parameters()), 0, 0
if os.path.exists("out/last.pt"):
    step, weights, moments, random = torch.load("out/last.pt")
    model.load_state_dict(weights)
    forgets == "moments" or optimizer.load_state_dict(moments)
    forgets == "random" or torch.set_rng_state(random)
    place = step * (forgets != "place")
for step in range(step + 1, 31):
    time.sleep(0.1)
    optimizer.zero_grad()
    (model(rows[place := place + 1]) * torch.rand(1)).square().sum().backward()
    optimizer.step()
    state = step, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()
    torch.save(state, "out/last.pt")
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("forgets", "what"),
    [
        ("moments", "optimizer's state"),
        ("random", "random state of torch"),
        ("place", "next batch"),
    ],
)
def test_any_pytorch_script_is_told_what_it_has_forgotten(box, forgets, what):
    box.write("loop.py", TORCH)
    [cause] = drill(box, "loop.py", forgets, flags=())["causes"]

    assert cause.startswith(f"After a resume, the {what} differs")
