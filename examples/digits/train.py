"""Train the classifier. A checkpoint holds all that the next step depends on."""

import argparse
import json

import numpy as np
from model import adam_step, initial_weights, loss_and_gradients, mean_loss

import respot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", required=True)
parser.add_argument("--validate", help="more data, to validate and save every 500 steps")
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--hidden", type=int, required=True)
parser.add_argument("--steps", type=int, required=True)
args = parser.parse_args()

data = dict(np.load(args.data))
rng = np.random.default_rng(0)  # It draws the batches too, so its state is the place in the data.
weights, moments, start = initial_weights(args.hidden, rng), {}, 0

task = respot.current()
if task.resume_from:
    weights = dict(np.load(task.resume_from / "weights.npz"))
    moments = dict(np.load(task.resume_from / "optimizer.npz"))
    progress = json.loads((task.resume_from / "progress.json").read_text())
    start, rng.bit_generator.state = progress["step"], progress["rng"]

for step in range(start + 1, args.steps + 1):
    batch = rng.integers(len(data["labels"]), size=64)
    loss, gradients = loss_and_gradients(weights, data["images"][batch], data["labels"][batch], rng)
    adam_step(weights, moments, gradients, args.lr, step)
    task.log({"loss": loss}, step=step)
    if step % 1000 == 0:
        print(f"step {step}: loss {loss:.4f}")
    if validates := args.validate and step % 500 == 0:
        task.log({"val_loss": mean_loss(weights, **np.load(args.validate))}, step=step)
    if task.should_save() or validates or step == args.steps:
        with task.checkpoint(step) as folder:
            np.savez(folder / "weights.npz", **weights)
            np.savez(folder / "optimizer.npz", **moments)
            progress = {"step": step, "rng": rng.bit_generator.state}
            (folder / "progress.json").write_text(json.dumps(progress))

np.savez(task.output / "weights.npz", **weights)
