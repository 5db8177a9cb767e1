"""A trainer that knows nothing of respot: it overwrites one ckpt.pt, and resumes when told to.

It saves every ten steps, and slowly; at step 25 it idles once, so that it can be interrupted.
"""

import os
import pickle
import random
import signal
import sys
import time
from pathlib import Path

checkpoint, probe = Path("out/ckpt.pt"), Path(os.environ["PROBE"])
rng, step, weight = random.Random(0), 0, 0.0
if "--init_from=resume" in sys.argv:
    step, weight, rng = pickle.loads(checkpoint.read_bytes())
print("from step", step)
while step < 40:
    step, weight = step + 1, 0.9 * weight + rng.random()
    if step % 10 == 0:
        checkpoint.parent.mkdir(exist_ok=True)
        data = pickle.dumps((step, weight, rng))
        with checkpoint.open("wb", buffering=0) as file:
            file.write(data[:100])
            print("saving", step)
            time.sleep(float(os.environ.get("SAVE_SECONDS", 0)) if step == 20 else 0)
            file.write(data[100:])
    if step == 25 and not (probe / "idled").exists():
        (probe / "idled").touch()
        print("idle")
        signal.pause()
print("weight", weight.hex())
