"""What the entrypoint costs a command that is never interrupted.

The trainer computes for about 5 ms a step, and logs each. A machine's speed drifts by far more than
1% within seconds, so a bare trainer and one under `exec` share one core at the same time, and each
counts its steps between the same two moments. That leaves out the start of `exec` and the work of
respot's own processes, which are the other figures. The same is done with an unedited script of
each hooked framework, to give the cost of the hook.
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
WORK = f"""
import hashlib, itertools, os, sys, time
os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])
block, start, times, calls = bytes(1 << 16), float("inf"), [], itertools.count()
def work(blocks):
    global start
    if next(calls) == 20:
        print("training", flush=True)
    if start == float("inf") and os.path.islink(sys.argv[1]):
        start = float(os.readlink(sys.argv[1]))
    if (now := time.monotonic()) > start + {SECONDS}:
        print("a step takes", (times[-1] - times[0]) / (len(times) - 1) / 2, flush=True)
        time.sleep(60)
    if now > start:
        times.append(now)
    return sum(hashlib.sha512(block).digest()[0] for _ in range(blocks)) / 3
"""
OWN_LOOP = """
task = __import__("respot").current() if "RESPOT_KEY" in os.environ else None
for step in itertools.count():
    loss = work(50)
    if task:
        task.log({"loss": loss}, step=step)
        task.should_save()
"""
# A step of about 20 ms, which is short for a model that is worth a spot machine.
HUGGING_FACE = """
import torch, transformers
class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).mean() * work(200)}
settings = transformers.TrainingArguments(
    os.environ.get("RESPOT_CHECKPOINT_DIR", "out"), use_cpu=True, max_steps=10**6,
    save_strategy="no", logging_steps=50, disable_tqdm=True,
)
rows = [{"x": x} for x in torch.randn(8000, 4)]
transformers.Trainer(Net(4, 1), settings, train_dataset=rows).train()
"""
LIGHTNING = """
import lightning, torch
class Net(lightning.LightningModule):
    def training_step(self, x):
        self.log("loss", loss := self.layer(x).mean() * work(200))
        return loss
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
(net := Net()).layer = torch.nn.Linear(4, 1)
lightning.Trainer(
    accelerator="cpu", max_epochs=-1, logger=False, enable_checkpointing=False,
    enable_progress_bar=False,
).fit(net, torch.utils.data.DataLoader(torch.randn(8000, 4), 8))
"""
KERAS = """
os.environ["KERAS_BACKEND"] = "jax"
import keras, numpy
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("adam", "mse")
working = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: work(200))
x = numpy.ones((8000, 4), "float32")
model.fit(x, x[:, :1], 8, epochs=10**6, callbacks=[working], verbose=0)
"""
ORBAX = """
import numpy, orbax.checkpoint as ocp
folder = os.environ.get("RESPOT_CHECKPOINT_DIR", sys.argv[1] + "-out")
options = ocp.CheckpointManagerOptions(save_interval_steps=10**6)
manager = ocp.CheckpointManager(folder, options=options)
for step in itertools.count():
    manager.save(step, args=ocp.args.StandardSave({"w": numpy.full(4, work(200))}))
"""
HOOKED = {"Hugging Face": HUGGING_FACE, "Lightning": LIGHTNING, "Keras": KERAS, "Orbax": ORBAX}
# The same optimizer with the hook and without, in turns. It prints the microseconds of each.
OPTIMIZER = """
import statistics, timeit, torch
from torch.optim import optimizer
step = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1).step
hooks, turns = dict(optimizer._global_optimizer_pre_hooks), ([], [])
assert hooks
for turn in range(200):
    optimizer._global_optimizer_pre_hooks.clear()
    optimizer._global_optimizer_pre_hooks.update(hooks if turn % 2 else {})
    turns[turn % 2].append(timeit.timeit(step, number=500) / 500 * 1e6)
print(*map(statistics.median, turns))
"""


def optimizer_hook(box):
    bare, hooked = map(float, box.exec("python", "-c", OPTIMIZER, key="optimizer").stdout.split())
    report("What the hook adds to an optimizer's step", hooked - bare, "the target", 20, 1, "µs")


def own_seconds(entrypoint):
    """The processor time of the entrypoint, its reaper, its sender and that one's SDK."""
    top, seconds = psutil.Process(entrypoint.pid), 0
    for process in (top, *top.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            if process.cmdline()[1:2] != ["-c"]:
                seconds += sum(process.cpu_times()[:2])
    return seconds


def pair(box, wrapper, loop):
    """Seconds a step under the wrapper and bare, and the share of a core that respot takes."""
    sign = box.probe / f"start-{time.monotonic_ns()}"
    command = [sys.executable, "-c", WORK + loop, str(sign)]
    runs = [Running([*before, *command], cwd=box.dir, env=box.env) for before in (wrapper, [])]
    try:
        for run in runs:
            run.expect("training")
        start = time.monotonic() + (WARMING if loop is OWN_LOOP else 2)
        sign.symlink_to(str(start))
        time.sleep(start - time.monotonic())
        before = own_seconds(runs[0])
        steps = [float(run.expect("a step takes").split()[-1]) for run in runs]
        return *steps, (own_seconds(runs[0]) - before) / SECONDS
    finally:
        for run in runs:
            run.process.kill()
            run.wait()
        box.wait_until_idle()


def compare(box, what, *wrapper, limit=None, loop=OWN_LOOP):
    keys = ([f"--key=k{time.monotonic_ns()}", "--"] if wrapper else [] for _ in range(PAIRS))
    pairs = sorted((pair(box, [*wrapper, *key], loop) for key in keys), key=lambda p: p[0] / p[1])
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

        optimizer_hook(box)
        compare(box, "A second bare trainer, as a control")
        compare(box, "A step that is logged", *untracked, limit=1.01)
        for name, loop in HOOKED.items():
            compare(box, f"A step of {name} with the hook", *untracked, limit=1.01, loop=loop)
        with StandIn() as server:
            box.env |= environment_for(server)
            faults = {"works": {}, "fails": {"status": 500}, "hangs": {"hang": True}}
            for name, fault in faults.items():
                server.set_fault(**fault)
                compare(box, f"The same, while W&B's stand-in {name}", *RESPOT, "exec")


if __name__ == "__main__":
    main()
