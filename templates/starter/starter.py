"""A tiny training loop that survives interruptions. Put your own in its place."""

import argparse
import json
import time

import respot

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--steps", type=int, required=True)
args = parser.parse_args()

task = respot.current()
state = {"step": 0, "weight": 0.0}
if task.resume_from:
    state = json.loads((task.resume_from / "state.json").read_text())

for step in range(state["step"] + 1, args.steps + 1):
    time.sleep(0.05)  # Stands for the work of a real step.
    error = state["weight"] - 3.0
    state = {"step": step, "weight": state["weight"] - args.lr * error}
    task.log({"loss": error**2}, step=step)
    if step % 20 == 0:
        print(f"step {step}: loss {error**2:.5f}")
    if task.should_save() or step == args.steps:
        with task.checkpoint(step) as folder:
            (folder / "state.json").write_text(json.dumps(state))

(task.output / "result.txt").write_text(f"lr {args.lr}: weight {state['weight']:.5f}\n")
