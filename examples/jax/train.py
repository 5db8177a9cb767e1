"""Classify digits with JAX, Optax and Orbax. It knows nothing of respot."""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--root", type=Path, required=True)
parser.add_argument("--export", type=Path, required=True)
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
images, labels = jax.numpy.asarray(images / 16), jax.numpy.asarray(labels)
optimizer = optax.adam(1e-3)


def loss_of(weights: dict[str, jax.Array], rows: jax.Array) -> jax.Array:
    logits = jax.nn.relu(images[rows] @ weights["hidden"]) @ weights["out"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()


@jax.jit
def train_step(state: dict[str, Any], step: int) -> tuple[dict[str, Any], jax.Array]:
    # The batch follows from the step, so a checkpoint needs no place in the data.
    rows = jax.random.randint(jax.random.key(step), (32,), 0, len(labels))
    loss, gradients = jax.value_and_grad(loss_of)(state["weights"], rows)
    updates, moments = optimizer.update(gradients, state["moments"])
    return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments}, loss


random = np.random.default_rng(0)
shapes = {"hidden": (64, 128), "out": (128, 10)}
weights = {name: jax.numpy.asarray(random.normal(0, 0.1, shape)) for name, shape in shapes.items()}
state = {"weights": weights, "moments": optimizer.init(weights)}
options = ocp.CheckpointManagerOptions(save_interval_steps=500, max_to_keep=2)
with ocp.CheckpointManager(args.root.absolute(), options=options) as manager:
    if start := manager.latest_step() or 0:
        state = manager.restore(start, args=ocp.args.StandardRestore(state))
    for step in range(start + 1, args.steps + 1):
        state, loss = train_step(state, step)
        if step % 100 == 0:
            print(json.dumps({"step": step, "loss": float(loss)}), flush=True)
        manager.save(step, args=ocp.args.StandardSave(state), force=step == args.steps)
np.savez(args.export / "weights.npz", **state["weights"])
