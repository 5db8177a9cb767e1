"""A JAX loop with Orbax's CheckpointManager, in the ways that people write one."""

import argparse
import json
import os
from pathlib import Path

import signals  # First, as it speeds up the other imports.

# isort: split
import jax
import numpy as np
import orbax.checkpoint as ocp

import respot

parser = argparse.ArgumentParser()
parser.add_argument("style", choices=["best", "pair"])
style = parser.parse_args().style
root = Path(os.environ["RESPOT_CHECKPOINT_DIR"])
Options, Save, Restore = (
    ocp.CheckpointManagerOptions,
    ocp.args.StandardSave,
    ocp.args.StandardRestore,
)


@jax.jit
def update(weights, speed, step):
    speed = 0.9 * speed + jax.random.normal(jax.random.key(step), weights.shape) + weights
    return weights - 0.01 * speed, speed


def train(model, optimizer, step):
    signals.note("steps", step)
    signals.at(f"step-{step}")
    weights, speed = update(model["w"], optimizer["m"], step)
    respot.current().log({"size": abs(weights).sum()}, step)
    return {"w": weights}, {"m": speed}


model, optimizer = {"w": np.ones(8, "float32")}, {"m": np.zeros(8, "float32")}
if style == "best":  # Step 13 would be the best of all, and 25 is deleted as soon as it is saved.
    options = Options(save_interval_steps=5, max_to_keep=2, best_fn=lambda m: m["score"])
    with ocp.CheckpointManager(root, options=options) as manager:
        if start := manager.latest_step() or 0:
            model, optimizer = manager.restore(start, args=Restore([model, optimizer]))
        for step in range(start + 1, 41):
            model, optimizer = train(model, optimizer, step)
            if manager.should_save(step):
                score = {"score": -abs(step - 13)}
                manager.save(step, args=Save([model, optimizer]), metrics=score)
        manager.wait_until_finished()
        best = manager.restore(manager.best_step(), args=Restore([model, optimizer]))
        kept = [manager.best_step(), best[0]["w"].tolist(), manager.all_steps()[:2]]
    signals.at("export")
else:  # The last step is none of the usual ones, so the script forces a save of it.
    usual = {"should_save_fn": lambda step, latest: step - (latest or 0) >= 7, "max_to_keep": 3}
    first = ocp.CheckpointManager(root / "model", options=Options(**usual))
    second = ocp.CheckpointManager(
        root / "optimizer", options=Options(**usual, enable_async_checkpointing=False)
    )
    if start := first.latest_step() or 0:
        model = first.restore(start, args=Restore(model))
        optimizer = second.restore(start, args=Restore(optimizer))
    for step in range(start + 1, 41):
        model, optimizer = train(model, optimizer, step)
        first.save(step, args=Save(model))
        second.save(step, args=Save(optimizer))
    first.save(40, args=Save(model), force=True)
    first.wait_until_finished()
    kept = sorted(path.name for path in (root / "model").iterdir())

result = {"weights": model["w"].tolist(), "kept": kept}
Path(os.environ["RESPOT_OUTPUT_DIR"], "result.json").write_text(json.dumps(result))
