"""Trains 20 steps with the framework that it is told, and that framework's own loggers."""

import os
import sys
from pathlib import Path

import signals

out, how = Path(os.environ["RESPOT_CHECKPOINT_DIR"]), sys.argv[1]
if how == "plain":
    import mlflow

    import respot

    task = respot.current()
    start = int(task.resume_from.name[5:]) if task.resume_from else 0
    mlflow.set_experiment(how)
    with mlflow.start_run():
        mlflow.log_params({"lr": 0.1, "start": start})
        for step in range(start + 1, 21):
            signals.at(f"step-{step}")
            mlflow.log_metric("loss", 1 / step + start, step=step)
            if step % 5 == 0 or task.should_save():
                with task.checkpoint(step):
                    pass
    sys.exit()

import torch  # noqa: E402

torch.manual_seed(0)
rows = torch.randn(40, 4)
if how == "huggingface":
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Net(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).mean()}

    class Points(TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            signals.at(f"step-{state.global_step + 1}")

    os.environ["MLFLOW_EXPERIMENT_NAME"] = how
    steps = {"max_steps": 20, "save_steps": 5, "logging_steps": 1}
    settings = TrainingArguments(out, use_cpu=True, report_to=["mlflow", "tensorboard"], **steps)
    data = [{"x": x} for x in rows]
    Trainer(Net(4, 1), settings, train_dataset=data, callbacks=[Points()]).train()
else:
    import lightning
    from lightning.pytorch import cli, loggers

    class Net(lightning.LightningModule):
        def training_step(self, x):
            signals.at(f"step-{self.global_step + 1}")
            self.log("loss", loss := self.layer(x).mean())
            self.log("mean", loss, on_step=False, on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    (net := Net()).layer = torch.nn.Linear(4, 1)
    own = [
        loggers.TensorBoardLogger(out),
        loggers.CSVLogger(out, "table"),
        loggers.CSVLogger(out, "fixed", version="mine"),
        loggers.MLFlowLogger(how, tracking_uri=os.environ["MLFLOW_TRACKING_URI"]),
    ]
    settings = {"accelerator": "cpu", "max_epochs": 4, "log_every_n_steps": 1}
    parser = cli.LightningArgumentParser()
    settings["callbacks"] = [cli.SaveConfigCallback(parser, parser.parse_args([]))]
    trainer = lightning.Trainer(logger=own, enable_progress_bar=False, **settings)
    trainer.fit(net, torch.utils.data.DataLoader(rows, 8))
