"""A PyTorch loop that knows nothing of respot. Its argument is the manner of its saves.

Each of its files holds the step that it was written at.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch

manner, out, probe = (
    sys.argv[1],
    Path(os.environ["RESPOT_CHECKPOINT_DIR"]),
    Path(os.environ["PROBE"]),
)
model, rank = torch.nn.Linear(64, 64), int(os.environ.get("RANK", 0))
if manner == "ranks":
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)


class Own(torch.optim.Optimizer):
    """Unlike PyTorch's own, it fits one graph."""

    def step(self):
        for weights in self.param_groups[0]["params"]:
            weights.data.sub_(weights.grad, alpha=0.1)


kind = Own if manner == "one graph" else torch.optim.Adam
optimizer = Own(model.parameters(), {}) if kind is Own else kind(model.parameters())
update = optimizer.step
if manner in ("compiled", "one graph"):
    model = torch.compile(model, backend="aot_eager", fullgraph=True)
    update = torch.compile(lambda: optimizer.step(), backend="aot_eager", fullgraph=kind is Own)


def save(step):
    folder = out / f"run{step}" if manner == "quick" else out
    folder.mkdir(exist_ok=True)
    for name in ("walnut", "harbor") if manner != "ranks" else [("walnut", "harbor")[rank]]:
        if name == "harbor" and manner != "quick" and step == 5:
            time.sleep(0.4 if manner == "thread" else 3)  # longer than any quiet
        torch.save({"step": step, "state": model.state_dict()}, folder / f"{name}.pt")


for step in range(1, 1000):
    model(torch.ones(4, 64)).sum().backward()
    update()
    (out / f"meadow{rank}.json").write_text(json.dumps({"step": step}))
    if manner == "thread":
        if step == 5:
            threading.Thread(target=save, args=[step]).start()
        time.sleep(0.02)
    elif step == 5 or (manner == "quick" and 5 < step < 10):
        save(step)
    if step == (50 if manner == "thread" else 12):
        print("idle")
        signal.pause()
