"""A trainer that does little but save, in one of several manners, and checks what it resumes from.

Each file of a checkpoint holds its step over and over, so a cut or mixed one cannot pass.
"""

import itertools
import os
import re
import shutil
import sys
import time
import zipfile
from pathlib import Path

manner, pause = sys.argv[1], float(sys.argv[2])
top = Path(os.environ["RESPOT_CHECKPOINT_DIR"])
MARIAN = ["model.npz", "model.npz.yml", "model.npz.progress.yml", "model.npz.optimizer.npz"]


def write(file, step):
    line = f"batches: {step}\n".encode().rjust(32, b"\n")
    for _ in range(4):
        file.write(line * 4096)
        file.flush()
        time.sleep(0.001)


def write_all(folder, names, step):
    folder.mkdir(exist_ok=True)
    for name in names:
        with open(folder / name, "wb") as file:
            write(file, step)


def save(step):
    if manner == "own loop":
        with task.checkpoint(step) as folder:
            write_all(folder, "abc", step)
    elif manner == "in place":
        with zipfile.ZipFile(top / "ckpt.pt", "w") as archive, archive.open("data", "w") as file:
            write(file, step)
    elif manner == "rotating":
        write_all(top / f"step-{step}", [*"abc", "DONE"], step)
        shutil.rmtree(top / f"step-{step - 1}", ignore_errors=True)
    else:
        write_all(top, MARIAN, step)


def load(path):
    if manner == "in place":
        contents = [zipfile.ZipFile(path).read("data")]
    else:
        names = {"own loop": "abc", "rotating": [*"abc", "DONE"], "marian": MARIAN}[manner]
        contents = [((top if manner == "marian" else path) / name).read_bytes() for name in names]
    steps = {step for content in contents for step in re.findall(rb"\d+", content)}
    if len(steps) != 1 or {len(content) for content in contents} != {4 * 4096 * 32}:
        sys.exit(f"started from a broken checkpoint: {steps}")
    return int(steps.pop())


if manner == "own loop":
    import respot

    task = respot.current()
resume_from = os.environ.get("RESPOT_RESUME_FROM")
start = load(Path(resume_from)) if resume_from else 0
print("started from", start)
for step in itertools.count(start + 1):
    print("saving", step)
    save(step)
    print("saved", step)
    time.sleep(pause)
