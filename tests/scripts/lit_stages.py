"""Three fits: a warm-up, one with a plateau and a top k in a dated folder, and a new model.

Their 5, 30 and 5 steps are numbered through for `signals`.
"""

import argparse
import json
import os
from datetime import datetime
from pathlib import Path

import signals  # First, as it speeds up the other imports.

# isort: split
import lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--ckpt_path")
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--skips", action="store_true", help="the warm-up, given a checkpoint")
args = parser.parse_args()
root = Path(os.environ["RESPOT_CHECKPOINT_DIR"])


class Model(lightning.LightningModule):
    before = 0

    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
        self.mean = torchmetrics.MeanMetric()

    def training_step(self, x):
        signals.note("steps", step := self.before + self.global_step + 1)
        signals.at(f"step-{step}")
        loss = (self.net(x) - x.sum(1, keepdim=True)).square().mean()
        self.mean(loss.detach())
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, x):
        self.log("held_out", [5.0, 2.0, 3.0, 6.0, 7.0, 8.0][self.current_epoch], sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.03)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
            optimizer, factor=0.5, patience=0, threshold=0.9
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "loss"}}


def fit(model, before, resume=None, **settings):
    model.before = before
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=args.devices,
        default_root_dir=root,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **settings,
    )
    loaders = DataLoader(data, 4 // args.devices, shuffle=True), DataLoader(data, 20)
    trainer.fit(model, *loaders, ckpt_path=args.ckpt_path or resume)
    return {
        "weights": [p.tolist() for p in model.parameters()],
        "rate": trainer.optimizers[0].param_groups[0]["lr"],
        "metrics": {name: value.item() for name, value in trainer.callback_metrics.items()},
    }


lightning.seed_everything(0)
model, data = Model(), torch.randn(20, 4)
if not (args.skips and args.ckpt_path):
    fit(model, 0, max_epochs=1, enable_checkpointing=False)
dated = root / datetime.now().strftime("%Y-%m-%d/%H-%M-%S")
top = ModelCheckpoint(dated, monitor="held_out", save_top_k=2, save_last=True)
results = [fit(model, 5, "last", max_epochs=6, callbacks=[top])]
results.append(fit(Model(), 35, max_epochs=1, enable_checkpointing=False))
signals.at("export")
if os.environ.get("LOCAL_RANK", "0") == "0":
    assert Path(top.best_model_path).parent == Path(top.dirpath) == dated.resolve()
    results.append([Path(top.best_model_path).name, *sorted(os.listdir(dated))])
    Path(os.environ["RESPOT_OUTPUT_DIR"], "result.json").write_text(json.dumps(results))
