"""An ordinary Lightning script: dropout, shuffling, a noisy loader, accumulation, a top k."""

import argparse
import importlib
import json
import os
from pathlib import Path

import signals
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--ckpt_path")
parser.add_argument("--package", default="lightning.pytorch")
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--stated", action="store_true")
parser.add_argument("--early-best", action="store_true")
args = parser.parse_args()
pl = importlib.import_module(args.package)
signals.at("start")


class Noisy(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + 0.1 * torch.randn(8), y


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 1))

    def training_step(self, batch, index):
        if index % 2:
            signals.note("steps", self.global_step + 1)
        signals.at(f"{'step' if index % 2 else 'accumulating'}-{self.global_step + 1}")
        loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        signals.at(f"evaluating-{self.global_step}")
        self.log("held_out", nn.functional.mse_loss(self.net(batch[0]), batch[1]), sync_dist=True)
        self.log("age", float(self.global_step))

    def on_save_checkpoint(self, checkpoint):
        signals.at(f"saving-{self.global_step}")

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.03)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]


pl.seed_everything(0)
x, y = torch.randn(96, 8), torch.randn(96, 1)
top = pl.callbacks.ModelCheckpoint(monitor="held_out", save_top_k=2, save_last=True)
callbacks = [top]
if args.early_best:  # The second is due at step 3, and waits for the first validation.
    callbacks = [
        top := pl.callbacks.ModelCheckpoint(monitor="age", save_last=True),
        pl.callbacks.ModelCheckpoint(monitor="age", every_n_train_steps=3, filename="by-{step}"),
    ]
if args.stated:
    import respot.lightning

    callbacks.append(respot.lightning.Callback())
trainer = pl.Trainer(
    accelerator="cpu",
    devices=args.devices,
    max_epochs=4,  # of ten steps
    accumulate_grad_batches=2,
    val_check_interval=10,
    log_every_n_steps=2,
    default_root_dir=os.environ.get("RESPOT_CHECKPOINT_DIR"),
    callbacks=callbacks,
    enable_progress_bar=False,
    enable_model_summary=False,
)
train = DataLoader(Noisy(x[:80], y[:80]), 4 // args.devices, True, num_workers=args.workers)
trainer.fit(
    model := Model(), train, DataLoader(TensorDataset(x[80:], y[80:]), 8), ckpt_path=args.ckpt_path
)
signals.at("export")
signals.note("exports", "done")
if trainer.is_global_zero:
    kept = {Path(path).name: torch.load(path)["global_step"] for path in top.best_k_models}
    result = {"top": sorted(kept.items()), "weights": [p.tolist() for p in model.parameters()]}
    result["last"] = torch.load(top.last_model_path)["global_step"]
    result["best"] = [Path(each.best_model_path).name for each in trainer.checkpoint_callbacks]
    Path(os.environ.get("RESPOT_OUTPUT_DIR", "."), "result.json").write_text(json.dumps(result))
