"""Says what it resumed from, saves the steps that it is given, and fails so that it can run again.

A step `wait:NAME` waits for the file $PROBE/NAME, and `done` ends it well.
"""

import os
import sys
import time
from pathlib import Path

import respot

task = respot.current()
print("resumed", task.resume_from and (task.resume_from / "model").read_text())
for step in sys.argv[1:]:
    if step == "done":
        sys.exit(0)
    if step.startswith("wait:"):
        print("waiting for", step[5:])
        while not Path(os.environ["PROBE"], step[5:]).exists():
            time.sleep(0.01)
        continue
    task.log({"step": int(step)}, step=int(step))
    with task.checkpoint(int(step)) as folder:
        (folder / "model").write_text(f"model-{step}")
        (folder / "frozen").write_text(os.environ.get("FROZEN", step))
sys.exit(1)
