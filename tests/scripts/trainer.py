"""SGD with momentum on noisy data: lose any of its state, and the weights differ.

Each step that it computes is written to $PROBE/steps. `--signals 7:TERM,20:KILL` signals the
entrypoint once at each of those steps, one an attempt, and carries on until that takes effect.
"""

import argparse
import os
import pickle
import random
import signal
import time
from pathlib import Path

import psutil

import respot

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--save-every", type=int, default=10)
parser.add_argument("--signals", default="")
parser.add_argument("--forget-random-state", action="store_true")
parser.add_argument("--hold-at", type=int, help="idle at this step until a notice, once")
args = parser.parse_args()
probe = Path(os.environ["PROBE"])


def first_time(name):
    try:
        (probe / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def strike(step):
    for planned in filter(None, args.signals.split(",")):
        at, name = planned.split(":")
        if step >= int(at) and first_time(f"planned-{planned}"):
            entrypoint = next(p for p in psutil.Process().parents() if "exec" in p.cmdline())
            entrypoint.send_signal(signal.Signals[f"SIG{name}"])
            return True
    return False


task = respot.current()
rng, weights, velocity, start = random.Random(0), [0.0] * 4, [0.0] * 4, 0
if task.resume_from:
    start, weights, velocity, state = pickle.loads((task.resume_from / "state.pkl").read_bytes())
    if not args.forget_random_state:
        rng.setstate(state)

struck = False
for step in range(start + 1, args.steps + 1):
    x = [rng.gauss(0, 1) for _ in weights]
    error = sum((w - i) * v for i, (w, v) in enumerate(zip(weights, x, strict=True)))
    velocity = [0.9 * m + error * v for m, v in zip(velocity, x, strict=True)]
    weights = [w - 0.01 * m for w, m in zip(weights, velocity, strict=True)]
    with open(probe / "steps", "a") as file:
        print(os.environ.get("RESPOT_KEY"), step, file=file)
    task.log({"loss": error**2}, step=step)
    time.sleep(0.004)
    struck = struck or strike(step)
    if step == args.hold_at and first_time(f"held-{os.environ['RESPOT_KEY']}"):
        print("holding")
        while not task.should_save():
            time.sleep(0.01)
    if task.should_save() or step % args.save_every == 0 or step == args.steps:
        with task.checkpoint(step) as folder:
            (folder / "state.pkl").write_bytes(
                pickle.dumps((step, weights, velocity, rng.getstate()))
            )

(task.output / "weights.txt").write_text(" ".join(w.hex() for w in weights))
