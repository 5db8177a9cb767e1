"""A loop with accelerate's `save_state`, which refuses a folder that exists unless it resumes."""

import argparse
import json
import os
import time
from pathlib import Path

import signals
import torch
from accelerate import Accelerator

parser = argparse.ArgumentParser()
parser.add_argument("--output_dir", type=Path)
parser.add_argument("--resume_from_checkpoint")
args = parser.parse_args()
args.output_dir.mkdir(exist_ok=bool(args.resume_from_checkpoint))


class Progress:
    step = 0

    def state_dict(self):
        time.sleep(0.3)  # It is written after the random state, which must not pass for the end.
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]


torch.manual_seed(0)
accelerator, progress = Accelerator(cpu=True), Progress()
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
accelerator.register_for_checkpointing(progress)
if args.resume_from_checkpoint:
    accelerator.load_state(args.resume_from_checkpoint)
while progress.step < 40:
    progress.step += 1
    signals.note("steps", progress.step)
    loss = model(torch.randn(8, 4)).square().mean()
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    if progress.step % 10 == 0:
        accelerator.save_state(args.output_dir / f"step_{progress.step}")
    if progress.step == 23:
        signals.at("export")  # Nothing listens, as during an export.
    signals.at(f"step-{progress.step}")

weights = [p.tolist() for p in model.parameters()]
Path(os.environ["RESPOT_OUTPUT_DIR"], "result.json").write_text(json.dumps(weights))
