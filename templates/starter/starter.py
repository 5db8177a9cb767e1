"""A tiny training loop that survives interruptions. Put your own in its place."""

import argparse
import time

import respot

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--steps", type=int, required=True)
args = parser.parse_args()

task = respot.current()
state = task.state(weight=0.0)

for step in task.each(range(1, args.steps + 1)):
    time.sleep(0.05)  # Stands for the work of a real step.
    error = state.weight - 3.0
    state.weight -= args.lr * error
    task.log({"loss": error**2})
    if step % 20 == 0:
        print(f"step {step}: loss {error**2:.5f}")

(task.output / "result.txt").write_text(f"lr {args.lr}: weight {state.weight:.5f}\n")
