"""What the entrypoint costs a command that is never interrupted.

The trainer computes for about 5 ms a step, and logs each. A machine's speed drifts by far more than
1% within seconds, so a bare trainer and one under `exec` share one core at the same time, and each
counts its steps between the same two moments. That leaves out the start of `exec` and the work of
respot's own processes, which are the other figures.
"""

import os
import statistics
import sys
import time
from contextlib import suppress

import psutil

from benchmarks.measuring import medians, report, sandbox, timed
from tests.sandbox import RESPOT, Running
from tests.standins.wandb_server import StandIn, environment_for

STARTS, PAIRS, SECONDS = 41, 5, 10
WARMING = 9  # The sender loads its SDK once the first rows are in the store.
TRAINER = f"""
import hashlib, itertools, os, sys, time
os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])
task = __import__("respot").current() if "RESPOT_KEY" in os.environ else None
block, start, times = bytes(1 << 16), float(sys.argv[1]), []
for step in itertools.count():
    loss = sum(hashlib.sha512(block).digest()[0] for _ in range(50)) / 3
    if task:
        task.log({{"loss": loss}}, step=step)
        task.should_save()
    if (now := time.monotonic()) > start + {SECONDS}:
        break
    if now > start:
        times.append(now)
print("a step takes", (times[-1] - times[0]) / (len(times) - 1) / 2, flush=True)
time.sleep(60)
"""


def own_seconds(entrypoint):
    """The processor time of the entrypoint, its reaper, its sender and that one's SDK."""
    top, seconds = psutil.Process(entrypoint.pid), 0
    for process in (top, *top.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            if process.cmdline()[1:2] != ["-c"]:
                seconds += sum(process.cpu_times()[:2])
    return seconds


def pair(box, wrapper):
    """Seconds a step under the wrapper and bare, and the share of a core that respot takes."""
    start = time.monotonic() + WARMING
    command = [sys.executable, "-c", TRAINER, str(start)]
    runs = [Running([*before, *command], cwd=box.dir, env=box.env) for before in (wrapper, [])]
    try:
        time.sleep(start - time.monotonic())
        before = own_seconds(runs[0])
        steps = [float(run.expect("a step takes").split()[-1]) for run in runs]
        return *steps, (own_seconds(runs[0]) - before) / SECONDS
    finally:
        for run in runs:
            run.process.kill()
            run.wait()
        box.wait_until_idle()


def compare(box, what, *wrapper, limit=None):
    keys = ([f"--key=k{time.monotonic_ns()}", "--"] if wrapper else [] for _ in range(PAIRS))
    pairs = sorted((pair(box, [*wrapper, *key]) for key in keys), key=lambda p: p[0] / p[1])
    print(f"  {' '.join(f'{ours / bare:.4f}' for ours, bare, _ in pairs)}", file=sys.stderr)
    ours, bare, _ = pairs[PAIRS // 2]
    share = statistics.median(share for *_, share in pairs)
    what += f" (respot's own processes take {share:.1%} of a core)" * bool(wrapper)
    report(what, 1000 * ours, "the bare trainer", 1000 * bare, limit, "ms")


def main():
    with sandbox() as box:
        untracked = [*RESPOT, "exec", "--wandb-mode=disabled"]
        starts = {
            "exec": lambda number: timed([*untracked, f"--key=k{number}", "--", "true"], box),
            "python": lambda _: timed([sys.executable, "-c", "pass"], box),
        }
        found = medians(starts, STARTS)
        what = "`exec -- true`, tracking off"
        report(what, found["exec"], "`python -c pass`", found["python"], 15)

        compare(box, "A second bare trainer, as a control")
        compare(box, "A step that is logged", *untracked, limit=1.01)
        with StandIn() as server:
            box.env |= environment_for(server)
            faults = {"works": {}, "fails": {"status": 500}, "hangs": {"hang": True}}
            for name, fault in faults.items():
                server.set_fault(**fault)
                compare(box, f"The same, while W&B's stand-in {name}", *RESPOT, "exec")


if __name__ == "__main__":
    main()
