"""Each step depends on every byte of its inputs and of the checkpoint before it."""

import hashlib
import os
import sys
import time
from pathlib import Path

import respot

task, size = respot.current(), int(sys.argv[1])
files = sorted(path for path in Path("../inputs").rglob("*") if path.is_file())
inputs = b"".join(path.read_bytes() for path in [Path(__file__), *files])
start, weights = 0, b""
if task.resume_from:
    start = int((task.resume_from / "step").read_text())
    weights = (task.resume_from / "weights").read_bytes()
    assert (task.resume_from / "frozen").read_bytes() == inputs
print("started from", start)
for step in range(start + 1, 5):
    state = hashlib.sha1(inputs + weights).digest()
    weights = state * ((size if step % 2 == 0 else 1000) // len(state))
    task.log({"loss": state[0]}, step=step)
    with open(Path(os.environ["RESPOT_OUTPUT_DIR"], "history"), "a") as history:
        print(step, state.hex(), file=history)
    with task.checkpoint(step) as folder:
        (folder / "step").write_text(str(step))
        (folder / "weights").write_bytes(weights)
        (folder / "frozen").write_bytes(inputs)
    time.sleep(0.4)
Path(os.environ["RESPOT_OUTPUT_DIR"], "model").write_bytes(weights + b"final")
