"""A Lightning script with any of the options in `options.py`."""

import os

import lightning.pytorch as pl
import probe
import torch
import torch.distributed.checkpoint
from lightning.pytorch import callbacks, plugins, strategies
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import respot.lightning

torch.optim.SGD([torch.zeros(1)])  # The first one imports the compiler.
CALLBACKS = {
    "none": list,
    "backbone": lambda: [callbacks.BackboneFinetuning(1)],
    "accumulation": lambda: [callbacks.GradientAccumulationScheduler({0: 1, 1: 2})],
    "swa": lambda: [callbacks.StochasticWeightAveraging(0.01, 2, 2)],
    "ema": lambda: [callbacks.EMAWeightAveraging(decay=0.5)],
    "rate finder": lambda: [callbacks.LearningRateFinder(1e-3, 0.1, 14, early_stop_threshold=None)],
    "size finder": lambda: [callbacks.BatchSizeFinder(steps_per_trial=1, max_trials=1)],
    "early stop": lambda: [callbacks.EarlyStopping("held_out", min_delta=9, patience=1)],
    "pruning": lambda: [callbacks.ModelPruning("l1_unstructured", amount=0.1)],
    "top k": lambda: [callbacks.ModelCheckpoint(monitor="held_out", save_top_k=2, save_last=True)],
}
SCHEDULES = {
    "none": None,
    "by epoch": lambda o: {"scheduler": lr_scheduler.StepLR(o, 1, 0.5)},
    "by step": lambda o: {"scheduler": lr_scheduler.CosineAnnealingLR(o, 9), "interval": "step"},
    "plateau": lambda o: {
        "scheduler": lr_scheduler.ReduceLROnPlateau(o, patience=0, threshold=9),
        "monitor": "mean",
    },
}


class Model(pl.LightningModule):
    def __init__(self, options, lr, decay):
        super().__init__()
        self.options, self.lr, self.decay, self.batch_size = options, lr, decay, 2
        norm = nn.BatchNorm1d(8) if options["norm"] else nn.Identity()
        self.backbone = nn.Sequential(nn.Linear(4, 8), norm, nn.Dropout(0.2))
        self.head = nn.Linear(8, 1)
        self.automatic_optimization = options["optimization"] == "automatic"
        count = 6 * options["ranks"]
        self.rows = probe.Rows(count, options["noisy"], torch.clone)

    def configure_model(self):
        if self.options["strategy"] == "fsdp2" and not hasattr(self.head, "unshard"):
            for part in (self.backbone, self.head):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])

    def train_dataloader(self):
        kind, workers = self.options["loader"], self.options["workers"]
        rows = self.rows
        if self.options["reload"] and kind != "stream":
            order = torch.arange(len(rows)).roll(self.current_epoch).tolist()
            rows = torch.utils.data.Subset(rows, order)
        given = {"num_workers": int(workers != "none"), "persistent_workers": workers == "lasting"}
        given |= {"batch_size": self.batch_size}
        if kind == "stream":
            return DataLoader(probe.Stream(rows), **given)
        if kind == "two":
            few = torch.utils.data.Subset(rows, range(len(rows) * 2 // 3))
            return [DataLoader(own, shuffle=True, **given) for own in (rows, few)]
        if kind == "own generator":
            given["generator"] = torch.Generator().manual_seed(1)
        make = StatefulDataLoader if kind == "stateful" else DataLoader
        return make(rows, shuffle=True, **given)

    def val_dataloader(self):
        is_lasting = self.options["workers"] == "lasting"
        rows = self.rows.rows
        return DataLoader(rows, 4, num_workers=int(is_lasting), persistent_workers=is_lasting)

    def loss(self, batch):
        rows = torch.cat(batch) if isinstance(batch, list) else batch
        return (self.head(self.backbone(rows)) - 1).square().mean()

    def on_train_epoch_start(self):
        if self.options["frozen"]:
            [*self.head.parameters()][-1].requires_grad_(self.current_epoch != 1)

    def training_step(self, batch, index):
        if self.is_real:
            probe.at(f"{self.current_epoch}.{index}", self, self.trainer.optimizers[0])
        self.log("mean", loss := self.loss(batch), on_step=False, on_epoch=True, sync_dist=True)
        if not self.automatic_optimization:
            self.manual_backward(loss)
            if (index + 1) % self.options["accumulation"] == 0:
                self.optimizers().step()
                self.optimizers().zero_grad()
        return loss

    @property
    def is_real(self):
        """A finder takes the callbacks away."""
        return any(isinstance(c, callbacks.LambdaCallback) for c in self.trainer.callbacks)

    def validation_step(self, batch):
        self.log("held_out", self.loss(batch), sync_dist=True)

    def configure_optimizers(self):
        trained = self.head if self.options["callback"] == "backbone" else self
        parts = (self.head, self.backbone) if "groups" in self.options else (trained,)
        groups = [{"params": part.parameters()} for part in parts]
        optimizer = torch.optim.AdamW(groups, self.lr, weight_decay=self.decay)
        make = SCHEDULES[self.options["schedule"]]
        return {"optimizer": optimizer} | ({"lr_scheduler": make(optimizer)} if make else {})


def main(options):
    if options.get("seed", 0) is not None:
        pl.seed_everything(0, verbose=False)
    own, start = [callbacks.LambdaCallback(), *CALLBACKS[options["callback"]]()], None
    if "ALONE" in os.environ:
        every = {"save_top_k": -1, "every_n_train_steps": 1, "filename": "{step}"}
        own.append(callbacks.ModelCheckpoint("own", **every))
        start = f"own/step={step}.ckpt" if (step := os.environ["ALONE"]) else None
    strategy = {"one": "auto", "ddp": "ddp_find_unused_parameters_true"}.get(options["strategy"])
    strategy = {"deepspeed": "deepspeed_stage_2", "fsdp": "fsdp"}.get(options["strategy"], strategy)
    if options["strategy"] != "one":
        os.environ["TORCHELASTIC_RUN_ID"] = "forked"
    trainer = pl.Trainer(
        accelerator=probe.DEVICE,
        devices=options["ranks"],
        strategy=strategy or strategies.ModelParallelStrategy(options["ranks"], 1),
        precision=options["precision"],
        plugins=[plugins.AsyncCheckpointIO()] * options["asynchronous"],
        accumulate_grad_batches=options["accumulation"]
        if options["optimization"] != "manual"
        else 1,
        gradient_clip_val=options["clip"],
        reload_dataloaders_every_n_epochs=options["reload"],
        default_root_dir=os.environ.get("RESPOT_CHECKPOINT_DIR", "."),
        callbacks=[*own, respot.lightning.Callback()],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        max_epochs=3,
        max_steps=options.get("steps", 5) if options["end"] == "steps" else -1,
        **{
            "by epoch": {},
            "in an epoch": {"val_check_interval": 2},
            "across epochs": {"val_check_interval": 2, "check_val_every_n_epoch": None},
            "at times": {"check_val_every_n_epoch": 2},
        }[options["validation"]],
    )
    model = Model(options, options.get("rate", 0.03), options.get("decay", 0.1))
    trainer.fit(model, ckpt_path=start)
    probe.at("end", model, trainer.optimizers[0])
