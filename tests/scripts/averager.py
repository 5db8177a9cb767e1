"""Saves every five steps with the framework that it is told, and lists its saves after training."""

import json
import os
import sys
from pathlib import Path

import signals
import torch

out = Path(os.environ["RESPOT_CHECKPOINT_DIR"])
torch.manual_seed(0)
rows = torch.randn(40, 4)


def stepped(step):
    print("at step", step)
    signals.at(f"step-{step}")


if sys.argv[1] == "huggingface":
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Net(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).mean()}

    class Points(TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            stepped(state.global_step + 1)

    settings = TrainingArguments(
        out, use_cpu=True, max_steps=40, save_steps=5, save_total_limit=6, disable_tqdm=True
    )
    Trainer(
        Net(4, 1), settings, train_dataset=[{"x": x} for x in rows], callbacks=[Points()]
    ).train()
    saves = out.glob("checkpoint-*")
else:
    import lightning

    class Net(lightning.LightningModule):
        def training_step(self, x):
            stepped(self.global_step + 1)
            return self.layer(x).mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    (net := Net()).layer = torch.nn.Linear(4, 1)
    every = lightning.pytorch.callbacks.ModelCheckpoint(
        out, "checkpoint-{step}", save_top_k=-1, auto_insert_metric_name=False
    )
    lightning.Trainer(
        accelerator="cpu", max_epochs=8, logger=False, callbacks=[every], enable_progress_bar=False
    ).fit(net, torch.utils.data.DataLoader(rows, 8))
    saves = out.glob("checkpoint-*")
print("averages", json.dumps(sorted(int(save.stem.partition("-")[2]) for save in saves)))
