"""Logs steps 1 to 30, saves every tenth, and marks each row with the attempt that made it.

`hold=N` idles after step N in attempt 0, until a notice; `hold=N@1` does in attempt 1. `print`
prints the rows and saves by itself, as a trainer that knows nothing of respot.
"""

import json
import os
import sys
import time
import zipfile
from pathlib import Path

attempt, prints = int(os.environ["RESPOT_ATTEMPT"]), "print" in sys.argv
holds = [(arg[5:] + "@0").split("@")[:2] for arg in sys.argv if arg.startswith("hold=")]
file, start = Path(os.environ["RESPOT_CHECKPOINT_DIR"], "ckpt.pt"), 0
if prints:
    start = int(zipfile.ZipFile(file).read("step")) if file.exists() else 0
else:
    import respot

    task = respot.current()
    start = int(task.resume_from.name[5:]) if task.resume_from else 0

for step in range(start + 1, 31):
    row = {"loss": 1 / step, "by": attempt}
    print(json.dumps({"step": step, **row})) if prints else task.log(row, step=step)
    if [str(step), str(attempt)] in holds:
        print("holding")
        while prints or not task.should_save():
            time.sleep(0.01)
    if prints and step % 10 == 0:
        time.sleep(0.1)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("step", str(step))
        time.sleep(0.1)
    elif not prints and (step % 10 == 0 or task.should_save()):
        with task.checkpoint(step):
            pass
Path(os.environ["RESPOT_OUTPUT_DIR"], "model.txt").write_text("weights")
