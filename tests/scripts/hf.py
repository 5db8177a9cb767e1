"""An ordinary Trainer script with a tiny GPT-2: dropout, shuffling, accumulation, a best model."""

import argparse
import json
import os

import signals
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--resume_from_checkpoint")
parser.add_argument("--by", default="steps")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--masked", action="store_true")
parser.add_argument("--stated", action="store_true")
args = parser.parse_args()
signals.at("start")


class Points(TrainerCallback):
    def on_substep_end(self, args, state, control, **_):
        signals.at(f"accumulating-{state.global_step + 1}")

    def on_optimizer_step(self, args, state, control, **_):
        signals.note("steps", state.global_step + 1)
        signals.at(f"step-{state.global_step + 1}")

    def on_prediction_step(self, args, state, control, **_):
        signals.at(f"evaluating-{state.global_step}")


class Interruptible(Trainer):
    def _save_optimizer_and_scheduler(self, folder):
        signals.at(f"saving-{self.state.global_step}")
        super()._save_optimizer_and_scheduler(folder)


class Masked(list):
    def __getitem__(self, index):
        row = super().__getitem__(index)
        return row | {"input_ids": row["input_ids"] * (torch.rand(8) > 0.1)}


torch.manual_seed(0)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (112, 8))]
callbacks = [Points()]
if args.stated:
    import respot.huggingface

    callbacks.append(respot.huggingface.Callback())
trainer = Interruptible(
    GPT2LMHeadModel(
        GPT2Config(
            vocab_size=50,
            n_positions=8,
            n_embd=16,
            n_layer=1,
            n_head=1,
            bos_token_id=0,
            eos_token_id=0,
        )
    ),
    TrainingArguments(
        os.environ.get("RESPOT_CHECKPOINT_DIR", "out"),
        use_cpu=True,
        max_steps=40,  # Twelve make an epoch.
        learning_rate=0.03,
        per_device_train_batch_size=4 // int(os.environ.get("WORLD_SIZE", 1)),
        gradient_accumulation_steps=2,
        dataloader_num_workers=args.workers,
        logging_steps=4,
        eval_strategy=args.by,
        eval_steps=5,
        save_strategy=args.by,
        save_steps=10,
        save_total_limit=2,
        save_on_each_node="NNODES" in os.environ,
        load_best_model_at_end=True,
        disable_tqdm=True,
        report_to="none",
    ),
    train_dataset=Masked(rows[:96]) if args.masked else rows[:96],
    eval_dataset=rows[96:],
    callbacks=callbacks,
)
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
signals.at("export")
signals.note("exports", trainer.state.global_step)
output = os.environ.get("RESPOT_OUTPUT_DIR", "out")
if trainer.is_world_process_zero():
    last = torch.load(f"{trainer.args.output_dir}/checkpoint-40/optimizer.pt")["state"][0][
        "exp_avg"
    ]
    weights = [parameter.tolist() for parameter in trainer.model.parameters()]
    with open(f"{output}/result.json", "w") as file:
        best = os.path.basename(trainer.state.best_model_checkpoint or "")
        json.dump({"best": best, "weights": weights, "last": last.tolist()}, file)
