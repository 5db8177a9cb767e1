"""The bytes that a notice and a start wait for, with 20 earlier saves in the checkpoint folder.

The store is a folder, so the bytes that go up are those of the files that are new there.
"""

import json
import os
import shutil
import signal

from benchmarks.measuring import report, sandbox

EARLIER, SAVE_SIZE, MIB = 20, 4 << 20, 1 << 20
FLAGS = ["--checkpoint-dir=run", "--wandb-mode=disabled", "--keep=30"]
# It saves as often as it is told, and once more at a notice.
TRAINER = f"""
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
def save(step):
    with open(f"run/step-{{step}}.bin", "wb") as file:
        file.write(os.urandom({SAVE_SIZE}))
for step in range(int(sys.argv[1])):
    save(step)
    time.sleep(1.5)
print("idle", flush=True)
signal.sigwait([signal.SIGTERM])
save({EARLIER})
"""
HUGGING_FACE = f"""
import torch, transformers
class Net(torch.nn.Linear):
    def forward(self, x):
        return {{"loss": super().forward(x).mean()}}
settings = transformers.TrainingArguments(
    "run", use_cpu=True, max_steps={EARLIER + 1}, save_steps=1, disable_tqdm=True
)
rows = [{{"x": x}} for x in torch.randn(800, 600)]
transformers.Trainer(Net(600, 600), settings, train_dataset=rows).train()
exit(1)
"""


def size_of(folder, glob="**/*"):
    return sum(path.stat().st_size for path in folder.glob(glob) if path.is_file())


def found_at_the_start(box, *flags):
    """The cap keeps what follows the start from arriving before the command has looked."""
    shutil.rmtree(box.dir / "run")
    look = "du --bytes --summarize --exclude='.respot*' run; exit 1"
    done = box.exec(*FLAGS, *flags, "--transfer-rate=20MB/s", "sh", "-c", look, code=1)
    return int(done.stdout.split()[0])


def notice(box, *flags, given=0):
    """Bytes that go up between a notice and its commit. The run has not written the `given`."""
    (box.dir / "run").mkdir()
    for step in range(given):
        (box.dir / f"run/step-{step}.bin").write_bytes(os.urandom(SAVE_SIZE))
    attempt = box.start_exec(*FLAGS, *flags, "python", "-c", TRAINER, EARLIER - given)
    attempt.expect("idle")
    before = set((store := box.dir / ".respot/store").rglob("*"))
    attempt.signal(signal.SIGTERM)
    attempt.wait()
    new = {path: path.stat() for path in store.rglob("*") if path.is_file() and path not in before}
    records = (path for path in new if path.parent.name == "journal")
    commit = min(path for path in records if json.loads(path.read_text())["event"] == "checkpoint")
    return sum(info.st_size for info in new.values() if info.st_ctime <= new[commit].st_ctime)


def main():
    def say(what, size, save=SAVE_SIZE):
        report(what, size / MIB, "one save", save / MIB, 1.05, "MiB")

    with sandbox() as box:
        say("A notice, after 20 saves of the same run", notice(box))
    with sandbox() as box:
        say("A notice, with 20 saves that the store has never had", notice(box, given=EARLIER))
    with sandbox() as box:
        notice(box, flag := "--checkpoint-newest-of=step-*")
        say("A restore with `newest_of`", found_at_the_start(box, flag))
    with sandbox() as box:
        box.exec(*FLAGS, "python", "-c", HUGGING_FACE, code=1)
        save = size_of(box.dir / f"run/checkpoint-{EARLIER + 1}")
        assert box.checkpoints()[-1]["size"] > EARLIER * save
        say("The start of a Hugging Face script, with no setting", found_at_the_start(box), save)


if __name__ == "__main__":
    main()
