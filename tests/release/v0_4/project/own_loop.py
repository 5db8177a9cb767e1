"""Saves every second step and at a notice, with an unchanged file, a link and an empty folder."""

import argparse
import json
import time
from pathlib import Path

import respot
from model import HOLD_AT, NODE, advance

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--seed", type=Path)
args = parser.parse_args()

task = respot.current()
start, value = 0, int(args.seed.read_text()) if args.seed else NODE + 1
if task.resume_from:
    start, value = json.loads((task.resume_from / f"node-{NODE}.json").read_text())

for step in range(start + 1, args.steps + 1):
    value = advance(value, step)
    task.log({f"value-{NODE}": value}, step=step)
    if step == HOLD_AT:
        print("holding")
        while not task.should_save():
            time.sleep(0.01)
    if step % 2 == 0 or step == HOLD_AT:
        with task.checkpoint(step) as folder:
            (folder / f"node-{NODE}.json").write_text(json.dumps([step, value]))
            if NODE == 0:
                (folder / "frozen").write_text("unchanged")
                (folder / "frozen").chmod(0o755)
                (folder / "link").symlink_to("frozen")
                (folder / "empty").mkdir()

(task.output / f"result-{NODE}").write_text(str(value))
