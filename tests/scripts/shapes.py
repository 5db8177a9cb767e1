"""Saves as public trainers do. Its arguments are how it saves, and what it gets wrong."""

import json
import os
import random
import sys
import time
import zipfile
from datetime import datetime
from pathlib import Path

shape, fault, out = sys.argv[1], sys.argv[2], Path("out")
noise, state = random.Random(0), {"step": 0, "weight": 0.0, "optimizer": 0}
if "--resume" in sys.argv:
    with zipfile.ZipFile(max(out.glob("**/model*.zip"))) as archive:
        state = json.loads(archive.read("state.json"))
    if "rng" in state:
        noise.setstate((3, tuple(state["rng"]), None))
    state["step"] *= fault != "count"
out /= f"{datetime.now():%Y-%m-%d_%H-%M-%S}" * (shape == "dated")
out.mkdir(parents=True, exist_ok=True)
(out / ("how.txt" if fault == "record" else "args.yaml")).write_text(" ".join(sys.argv))

while state["step"] < 6:
    time.sleep(0.3)
    state["step"] += 1
    state["weight"] += noise.random()
    if fault != "random":
        state["rng"] = noise.getstate()[1]
    if fault == "count":
        print(json.dumps({"step": state["step"]}), flush=True)
    if fault != "late" or state["step"] == 6:
        with zipfile.ZipFile(out / "model.tmp", "w") as archive:
            archive.writestr("state.json", json.dumps(state))
            archive.writestr("weights.bin", state["weight"].hex())
            archive.writestr("saved-at.txt", str(time.time()))
        name = f"model-step{state['step']}" if fault == "count" else "model"
        os.replace(out / "model.tmp", out / f"{name}.zip")
time.sleep(3 * (fault == "late"))
