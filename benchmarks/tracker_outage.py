"""How long a CPU-bound loop that logs each step takes while W&B works, fails or hangs.

Each figure is the median of several rounds, as a ratio to the same loop with tracking disabled.
W&B is the tests' stand-in, and shares the machine.
"""

import statistics
import tempfile
from pathlib import Path

from tests.sandbox import Sandbox
from tests.standins.wandb_server import StandIn, environment_for

ROUNDS = 3
TRAINER = """
import time, respot
task, began = respot.current(), time.monotonic()
for step in range(1000):
    task.log({"loss": sum(range(400_000))}, step=step)
print(time.monotonic() - began)
raise SystemExit(1)
"""
CASES = {"disabled": None, "works": {}, "answers 500": {"status": 500}, "hangs": {"hang": True}}


def main():
    seconds = {case: [] for case in CASES}
    with tempfile.TemporaryDirectory() as folder, StandIn() as server:
        box = Sandbox(Path(folder))
        box.env |= environment_for(server)
        for number in range(ROUNDS):
            for index, (case, fault) in enumerate(CASES.items()):
                server.set_fault(**fault or {})
                mode = f"--wandb-mode={'disabled' if fault is None else 'online'}"
                done = box.exec(mode, "python", "-c", TRAINER, key=f"k{number}-{index}", code=1)
                seconds[case].append(float(done.stdout))
    base = statistics.median(seconds.pop("disabled"))
    print(f"With tracking disabled the loop takes {base:.1f} s.")
    for case, found in seconds.items():
        print(f"W&B {case}: {statistics.median(found) / base:.2f}x")


if __name__ == "__main__":
    main()
