"""Saves every tenth of `--steps`. Its validation loss is lowest at step 30.

$PROBE/nan holds the step from which the loss is NaN, $PROBE/unloadable the steps that it cannot
resume from, and $PROBE/hold one at which it idles until that file has gone.
"""

import argparse
import math
import os
import time
from pathlib import Path

import respot

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--rate", type=float, default=1)
parser.add_argument("--fail", action="store_true", help="at the end")
args = parser.parse_args()


def told(name):
    file = Path(os.environ["PROBE"], name)
    return [int(word) for word in file.read_text().split()] if file.exists() else []


task, start, total = respot.current(), 0, 0.0
if task.resume_from:
    start, total = int(task.resume_from.name[5:]), float((task.resume_from / "total").read_text())
    assert start not in told("unloadable"), "unexpected key in state_dict"
print("from", start)
for step in range(start + 1, args.steps + 1):
    total += args.rate
    is_bad = any(step >= first for first in told("nan"))
    task.log({"loss": math.nan if is_bad else args.rate / step, "rate": args.rate}, step=step)
    if step % 10 == 0:
        task.log({"val_loss": abs(step - 30) + args.rate}, step=step)
        with task.checkpoint(step) as folder:
            (folder / "total").write_text(str(total))
    if step in told("hold"):
        print("holding")
        while step in told("hold") and not task.should_save():
            time.sleep(0.01)
        if task.should_save():
            raise SystemExit
(task.output / "total").write_text(str(total))
raise SystemExit(args.fail)
