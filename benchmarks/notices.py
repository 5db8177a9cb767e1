"""The time for an unedited Hugging Face script to finish under one seeded series of notices.

It trains a small GPT-2 for 600 steps, and saves every 200. Without respot a notice is SIGTERM, and
the script is started again from its newest checkpoint. Both get their notices at the same steps.
"""

import random
import shutil
import time

from benchmarks.measuring import medians, report, sandbox
from tests.sandbox import RESPOT, Running

ROUNDS, STEPS, SAVES = 3, 600, 200
NOTICES = sorted(random.Random(1).sample(range(1, STEPS), 3))
TRAINER = f"""
import sys, torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

class Steps(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        print("began step", state.global_step + 1, flush=True)

torch.manual_seed(0)
config = GPT2Config(vocab_size=1000, n_embd=192, n_layer=4, n_head=4)
rows = [dict(input_ids=row, labels=row) for row in torch.randint(1000, (2000, 64))]
args = TrainingArguments("out", max_steps={STEPS}, save_steps={SAVES}, disable_tqdm=True)
trainer = Trainer(GPT2LMHeadModel(config), args, train_dataset=rows, callbacks=[Steps()])
trainer.train(resume_from_checkpoint=sys.argv[1] if sys.argv[1:] else None)
"""


def finish(box, command, notices, redone):
    """Start `command()` again and again until it has finished, and return the seconds."""
    shutil.rmtree(box.dir / "out", ignore_errors=True)
    due, steps, began = list(notices), 0, time.monotonic()
    while True:
        run = Running(command(), cwd=box.dir, env=box.env)
        for line in run.process.stdout:
            if line.startswith("began step"):
                steps += 1
                if due and int(line.split()[-1]) == due[0]:
                    due.pop(0)
                    run.process.terminate()
        if run.wait() == 0:
            redone.append(steps - STEPS)
            return time.monotonic() - began


def main():
    with sandbox() as box:
        box.write("train.py", TRAINER)

        def plain():
            saved = box.dir.glob("out/checkpoint-*/trainer_state.json")
            newest = sorted((state.parent for state in saved), key=lambda p: int(p.name[11:]))[-1:]
            return ["python", "train.py", *newest]

        def wrapped(number):
            flags = [f"--key=k{number}", "--checkpoint-dir=out", "--resume-args={path}"]
            return lambda: [*RESPOT, "exec", *flags, "--", "python", "train.py"]

        ours, theirs = [], []
        contenders = {
            "undisturbed": lambda _: finish(box, plain, [], []),
            "plain": lambda _: finish(box, plain, NOTICES, theirs),
            "respot": lambda number: finish(box, wrapped(number), NOTICES, ours),
        }
        found = medians(contenders, ROUNDS)
    what = f"A trainer under 3 notices, {max(ours)} steps redone"
    report(what, found["respot"], f"plain restarts, {max(theirs)} steps redone", found["plain"])
    report("The same", found["respot"], "an undisturbed run", found["undisturbed"])


if __name__ == "__main__":
    main()
