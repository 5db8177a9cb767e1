"""A Hugging Face script with any of the options in `options.py`."""

import os

import probe
import torch
import transformers
from accelerate import DistributedType, PartialState
from torch import nn
from transformers import Trainer, TrainerCallback, TrainingArguments

import respot.huggingface

torch.optim.SGD([torch.zeros(1)])  # The first one imports the compiler.


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))

    def forward(self, x, labels):
        return {"loss": (self.net(x) - labels[:, None]).square().mean()}


class Points(TrainerCallback):
    def __init__(self, thaws=False):
        self.thaws = thaws

    def on_train_begin(self, args, state, control, model, **_):
        if self.thaws:
            model.net[0].requires_grad_(False)

    def on_step_begin(self, args, state, control, model, optimizer, **_):
        if self.thaws and state.global_step == 2:
            model.net[0].requires_grad_(True)
        probe.at(state.global_step, model, optimizer)


def common(seed=0):
    transformers.logging.set_verbosity_error()
    if seed is not None:
        transformers.set_seed(seed)
    folder = os.environ.get("RESPOT_CHECKPOINT_DIR", "own")
    quiet = {"disable_tqdm": True, "report_to": "none"}
    return {"output_dir": folder, "use_cpu": probe.DEVICE == "cpu", **quiet}


def sharded(strategy):
    """accelerate shards only on GPUs, so on the CPU it is told that its ranks have one."""
    given = {"fsdp": "full_shard", "fsdp_config": {"version": 2}}
    if strategy != "fsdp2":
        sizes = dict.fromkeys(("train_micro_batch_size_per_gpu", "train_batch_size"), "auto")
        sizes |= dict.fromkeys(("gradient_accumulation_steps", "gradient_clipping"), "auto")
        given = {"deepspeed": sizes | {"zero_optimization": {"stage": int(strategy[-1])}}}
    if probe.DEVICE != "cpu":
        return given
    kind = DistributedType.MULTI_GPU if strategy == "fsdp2" else DistributedType.DEEPSPEED
    PartialState(cpu=True).distributed_type = kind
    return given | {"use_cpu": False, "accelerator_config": {"use_configured_state": True}}


def train(trainer):
    """Alone, it saves at each step as well, and resumes from one of those."""

    class Saves(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save, args.save_total_limit = True, None

    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(Saves() if "ALONE" in os.environ else respot.huggingface.Callback())
    step = os.environ.get("ALONE")
    trainer.train(f"own/checkpoint-{step}" if step else None)
    probe.at("end", trainer.model, trainer.optimizer)


def main(options):
    given, by = common(options.get("seed", 0)), options["saves"]
    rows = probe.Rows(7 * options["ranks"], options["noisy"], lambda x: {"x": x, "labels": 1.0})
    is_stream, is_plateau = options["data"] == "stream", "plateau" in options["schedule"]
    evaluation = "epoch" if by == "epoch" else "steps"
    keeps_best = options["best"] != "no" and by != "no"
    if keeps_best or is_plateau or by == "best" or options["evaluates"] != "never":
        given |= {"eval_strategy": evaluation, "eval_steps": 2, "metric_for_best_model": "loss"}
        given |= {"eval_on_start": options["evaluates"] == "at the start too"}
    if options["strategy"] == "ddp":
        given["ddp_backend"] = "gloo" if probe.DEVICE == "cpu" else "nccl"
        given["ddp_find_unused_parameters"] = True
    elif options["strategy"] != "one":
        given |= sharded(options["strategy"])
    if is_plateau:
        given["lr_scheduler_kwargs"] = {"patience": 0, "threshold": 9}
    if options["data"] == "in order":
        given["train_sampling_strategy"] = "sequential"
    arguments = TrainingArguments(
        learning_rate=options.get("rate", 0.03),
        weight_decay=options.get("decay", 0.1),
        warmup_steps=options["warm-up"],
        lr_scheduler_type=options["schedule"],
        optim=options["optimizer"],
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        gradient_accumulation_steps=options["accumulation"],
        max_steps=options.get("steps", 6) if is_stream or options["end"] == "steps" else -1,
        num_train_epochs=2,
        bf16=options["bf16"],
        dataloader_drop_last=options["drop last"],
        dataloader_num_workers=int(options["workers"] != "none"),
        dataloader_persistent_workers=options["workers"] == "lasting",
        ignore_data_skip=options["data"] == "no skip",
        data_seed=options["data seed"],
        auto_find_batch_size=options["size finder"],
        restore_callback_states_from_checkpoint=options["callback states"],
        save_strategy=by,
        save_steps=4,
        save_total_limit=options["limit"],
        load_best_model_at_end=keeps_best,
        **given,
    )
    callbacks = [Points(options["thaws"])]
    if keeps_best and options["best"] == "early stop":
        callbacks.append(transformers.EarlyStoppingCallback(2, 9))
    data = {"train_dataset": probe.Stream(rows) if is_stream else rows, "eval_dataset": rows}
    model = {"model_init": lambda: Model()} if options["model_init"] else {"model": Model()}
    trainer = Trainer(args=arguments, callbacks=callbacks, **model, **data)
    if "searches" in options:
        trainer.add_callback(respot.huggingface.Callback())
        trainer.hyperparameter_search(lambda _: {}, n_trials=1, backend="optuna")
        return
    train(trainer)
    is_sharded = trainer.is_deepspeed_enabled or hasattr(trainer.model.net[0].weight, "to_local")
    assert is_sharded == (options["strategy"] not in ("one", "ddp"))
