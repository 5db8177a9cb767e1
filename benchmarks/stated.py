"""What `task.each` costs: a save of 2 GiB, a turn, and a resume late in an epoch.

With the argument `cuda`, only the save, with the state on a GPU.
"""

import json
import statistics
import subprocess
import sys

from benchmarks.measuring import medians, report, sandbox, timed

ROUNDS = 5
SAVES = """
import json, os, shutil, sys, threading, time, torch, respot
import torch.distributed.checkpoint as dcp

device, rounds = sys.argv[1], int(sys.argv[2])
model = torch.nn.ParameterList(torch.randn(1024, 1024, device=device) for _ in range(171))
optimizer = torch.optim.AdamW(model.parameters())
sum(p.sum() for p in model).backward(), optimizer.step(), optimizer.zero_grad()
whole = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
tensors = [*whole["model"].values(), *(t for s in optimizer.state.values() for t in s.values())]
copies = [torch.empty(t.shape, pin_memory=device == "cuda").zero_() for t in tensors]
work = torch.randn(*[4096 if device == "cuda" else 256] * 2, device=device)
found = {}

def wait():
    device == "cuda" and torch.cuda.synchronize()

def timed(name, call):
    began = time.monotonic()
    result, _ = call(), wait()
    found.setdefault(name, []).append(time.monotonic() - began)
    return result

def steps_until(is_over):
    began, count = time.monotonic(), 0
    while not is_over():
        work @ work, wait()
        count += 1
    return time.monotonic() - began, count

def stored():
    return len(open("stored").read())

task = respot.current()
task.state(model=model, optimizer=optimizer)
turns = iter(task.each(range(rounds + 2)))
next(turns)
for number in range(rounds + 1):
    timed("copy", lambda: [to.copy_(t, non_blocking=True) for to, t in zip(copies, tensors)])
    timed("torch.save", lambda: torch.save(whole, "plain.pt"))
    timed("dcp", lambda: dcp.async_save(whole, checkpoint_id="dcp", no_dist=True)).result()
    os.remove("plain.pt"), shutil.rmtree("dcp")
    with torch.no_grad():
        [t.add_(1) for t in tensors], wait()
    end = time.monotonic() + 1
    seconds, count = steps_until(lambda: time.monotonic() > end)
    before = set(threading.enumerate())
    timed("stall", lambda: next(turns))
    [writer] = set(threading.enumerate()) - before
    took, behind = steps_until(lambda: not writer.is_alive())
    found.setdefault("write", []).append(took)
    found.setdefault("lost", []).append(took - behind * seconds / count)
    while stored() <= number:
        time.sleep(0.05)
json.dump(found, open("found.json", "w"))
os._exit(1)
"""
RESUMES = """
import sys, time, torch, respot

class Rows(torch.utils.data.Dataset):
    def __len__(self): return 8 * 10_100
    def __getitem__(self, index):
        time.sleep(0.0002 * bool(task.resume_from))
        return torch.full([4], float(index))

torch.manual_seed(0)
task, model, stop = respot.current(), torch.nn.Linear(4, 1), int(sys.argv[1])
task.state(model=model)
for index, batch in task.enumerate(torch.utils.data.DataLoader(Rows(), 8, shuffle=True)):
    if task.resume_from:
        assert index == stop
        sys.exit(3)
    if index == stop - 1:
        print("there", flush=True)
        time.sleep(1)
"""
TURNS = """
import sys, time, torch, respot
task, began = respot.current(), time.monotonic()
for _ in task.each(range(100_000)):
    if task.step == 10:
        began = time.monotonic()
    if task.step == 100_000:
        print("took", (time.monotonic() - began) * 10)
"""


def saves(device):
    with sandbox() as box:
        box.write("saves.py", SAVES)
        box.write("stored", "")
        flags = ["--every=0.5", "--keep=1"]
        attempt = box.start_exec(*flags, "python", "saves.py", device, ROUNDS)
        for number in range(ROUNDS + 1):
            attempt.expect("is in the store")
            (box.dir / "stored").write_text("x" * (number + 1))
        attempt.wait()
        found = json.loads((box.dir / "found.json").read_text())
    print(found, file=sys.stderr)
    own = {name: statistics.median(figures[1:]) for name, figures in found.items()}
    report("the stall of a save", own["stall"], "a plain copy", own["copy"], 1.5)
    report("the same", own["stall"], "`torch.save`", own["torch.save"], 0.5)
    report("the same", own["stall"], "`dcp.async_save`", own["dcp"], 0.5)
    report("the first stall", found["stall"][0], "`torch.save`", own["torch.save"])
    report("what the steps behind it lose", own["lost"], "the write", own["write"])


def resumes():
    with sandbox() as box:
        box.write("resumes.py", RESUMES)

        def resume(stop):
            attempt = box.start_exec("python", "resumes.py", stop, key=f"at-{stop}")
            attempt.expect("there")
            attempt.process.terminate()
            assert attempt.wait() == 75
            line = ["respot", "exec", f"--key=at-{stop}", "--retries=100", "python", "resumes.py"]
            return lambda _: timed([*line, stop], box, codes=(1, 3, 75))

        found = medians({stop: resume(stop) for stop in (10, 10_000)}, 3)
        report("a resume at batch 10,000", found[10_000], "at batch 10", found[10], 1.2)
        box.write("turns.py", TURNS)
        said = subprocess.check_output(
            ["respot", "exec", "--key=t", "python", "turns.py"], cwd=box.dir, env=box.env
        )
        print(f"| a turn | {float(said.split()[-1]):.0f} µs |")


def main():
    saves(device := sys.argv[1] if sys.argv[1:] else "cpu")
    if device == "cpu":
        resumes()


if __name__ == "__main__":
    main()
