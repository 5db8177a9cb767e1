"""What `task.each` costs: a save of 2 GiB, a turn, and a resume late in an epoch.

With the argument `cuda`, only the save, with the state on a GPU.
"""

import json
import statistics
import subprocess
import sys

from benchmarks.measuring import medians, report, sandbox, timed

ROUNDS = 9
SAVES = """
import json, os, shutil, sys, threading, time, torch, respot
import torch.distributed.checkpoint as dcp

device, rounds = sys.argv[1], int(sys.argv[2])
block = [(3072, 1024), (1024, 1024), (4096, 1024), (1024, 4096), *[(1024,)] * 4]
shapes = [(1024, 1024)] * 171 if sys.argv[3] == "even" else [(51 * 1024, 1024), *block * 10]
model = torch.nn.ParameterList(torch.randn(shape, device=device) for shape in shapes)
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
ROWS = """
import os, sys, time, torch, respot
stop, is_resumed = int(sys.argv[1]), os.environ["RESPOT_ATTEMPT"] != "0"

class Rows(torch.utils.data.Dataset):
    def __len__(self): return 8 * 10_100
    def __getitem__(self, index):
        is_resumed and time.sleep(0.001)
        return {"x": torch.randn(4) + index / 1e5}

class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}

def at(batch):
    if is_resumed:
        sys.exit(abs(batch - stop) < 2)  # It fails, so that it can be tried again.
    if batch == stop - 1:
        print("at the batch", flush=True)
        time.sleep(1)

torch.manual_seed(0)
model, loader = Model(4, 1), torch.utils.data.DataLoader(Rows(), 8, shuffle=True, num_workers=2)
"""
RESUMES = {
    "`task.each`": """
respot.current().state(model=model)
for index, _ in respot.current().enumerate(loader):
    at(index)
""",
    "Lightning": """
import lightning

class Module(lightning.LightningModule):
    def configure_optimizers(self): return torch.optim.SGD(self.parameters())
    def training_step(self, batch, index):
        at(index)
        return self.model(**batch)

(module := Module()).model = model
lightning.Trainer(max_epochs=1, logger=False, enable_progress_bar=False).fit(module, loader)
""",
    "Hugging Face": """
import transformers

class Callback(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_): at(state.global_step)

settings = transformers.TrainingArguments(
    os.environ["RESPOT_CHECKPOINT_DIR"], num_train_epochs=1, dataloader_num_workers=2,
    disable_tqdm=True, save_strategy="no",
)
transformers.Trainer(model, settings, train_dataset=Rows(), callbacks=[Callback()]).train()
""",
}
TURNS = """
import sys, time, torch, respot
task, began = respot.current(), time.monotonic()
for _ in task.each(range(100_000)):
    if task.step == 10:
        began = time.monotonic()
    if task.step == 100_000:
        print("took", (time.monotonic() - began) * 10)
"""


def saves(device, shapes):
    print(f"| {shapes} tensors |")
    with sandbox() as box:
        box.write("saves.py", SAVES)
        box.write("stored", "")
        flags = ["--every=0.5", "--keep=1"]
        attempt = box.start_exec(*flags, "python", "saves.py", device, ROUNDS, shapes)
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


def resumes(name):
    with sandbox() as box:
        box.write("resumes.py", ROWS + RESUMES[name])

        def resume(stop):
            attempt = box.start_exec("python", "resumes.py", stop, key=f"at-{stop}")
            attempt.expect("at the batch")
            attempt.process.terminate()
            assert attempt.wait() == 75
            line = ["respot", "exec", f"--key=at-{stop}", "--retries=100", "python", "resumes.py"]
            return lambda _: timed([*line, stop], box, codes=(75,))

        found = medians({stop: resume(stop) for stop in (10, 10_000)}, 5)
    report(f"{name}: a resume at batch 10,000", found[10_000], "at batch 10", found[10], 1.2)


def turns():
    with sandbox() as box:
        box.write("turns.py", TURNS)
        line = ["respot", "exec", "--key=t", "python", "turns.py"]
        said = subprocess.check_output(line, cwd=box.dir, env=box.env)
    print(f"| a turn | {float(said.split()[-1]):.0f} µs |")


def main():
    device = sys.argv[1] if sys.argv[1:] else "cpu"
    for shapes in ("a transformer's", "even"):
        saves(device, shapes)
    if device == "cpu":
        for name in RESUMES:
            resumes(name)
        turns()


if __name__ == "__main__":
    main()
