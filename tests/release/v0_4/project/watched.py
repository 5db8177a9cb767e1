"""Knows nothing of respot. It saves every fourth step, with the step in place of an N."""

import argparse
import json
import signal
from pathlib import Path

from model import HOLD_AT, advance

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("output", type=Path)
parser.add_argument("--resume", type=Path)
args = parser.parse_args()

start, value = json.loads(args.resume.read_text()) if args.resume else (0, 1)
for step in range(start + 1, 9):
    value = advance(value, step)
    print(json.dumps({"step": step, "value": value}))
    if step % 4 == 0:
        model = Path(args.model.replace("/step_N/", f"/step_{step}/"))
        model.parent.mkdir(exist_ok=True)
        model.write_text(json.dumps([step, value]))
    if step == HOLD_AT:
        print("holding")
        signal.pause()

(args.output / "result-0").write_text(str(value))
