"""Real trainers that write straight to a bucket, through s3fs."""

import json
import os
import sys
import time

import signals

import respot

kind, *resume = sys.argv[1:]
address = os.environ["RESPOT_CHECKPOINT_DIR"]


def did(step, loss):
    signals.note("steps", step)
    respot.current().log({"loss": loss}, step)
    signals.at(f"step-{step}")


def lightning():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.ones(8))

        def training_step(self, batch, _):
            loss = ((self.weights - self.global_step % 3) ** 2).sum()
            did(self.global_step + 1, loss.item())
            while respot.current()._process.home.noticed() and not self.trainer.received_sigterm:
                time.sleep(0.01)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.1)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(address, filename="{step}")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer, model = lightning.Trainer(max_epochs=4, callbacks=[saving], **quiet), Model()
    trainer.fit(model, torch.utils.data.DataLoader(range(5)), ckpt_path=next(iter(resume), None))
    return model.weights.tolist()


def orbax():
    """Orbax writes arrays only to a disk or to Google's buckets, so the weights go as JSON."""
    import jax.numpy as jnp
    import orbax.checkpoint as ocp

    in_place = ocp.options.AtomicityOptions(mode=ocp.options.AtomicityMode.COMMIT_FILE)
    options = ocp.CheckpointManagerOptions(5, max_to_keep=2, atomicity_options=in_place)
    with ocp.CheckpointManager(address, options=options) as manager:
        start, weights = manager.latest_step() or 0, jnp.ones(8)
        if start:
            weights = jnp.array(manager.restore(start, args=ocp.args.JsonRestore()))
        for step in range(start + 1, 21):
            weights = 0.9 * weights + step % 3
            did(step, float(weights.sum()))
            manager.save(step, args=ocp.args.JsonSave(weights.tolist()))
    return weights.tolist()


weights = {"lightning": lightning, "orbax": orbax}[kind]()
(respot.current().output / "weights.json").write_text(json.dumps(weights))
