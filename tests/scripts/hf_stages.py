"""Three Trainers: a warm-up, a stream in the same folder, and a new model that stops early.

Their 8, 20 and 12 steps are numbered through for `signals`.
"""

import argparse
import json
import os
import random

import signals
import torch
from transformers import (
    EarlyStoppingCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
    set_seed,
)

parser = argparse.ArgumentParser()
parser.add_argument("--resume_from_checkpoint")
parser.add_argument("--datasets", action="store_true")
args = parser.parse_args()
ranks, now = int(os.environ.get("WORLD_SIZE", 1)), [0]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 8), torch.nn.Linear(8, 1)

    def forward(self, x, labels):
        if not self.training:
            return {"loss": torch.tensor(abs(now[0] - 4) + 1.0)}  # at its best at step 4
        guess = self.second(torch.nn.functional.dropout(self.first(x), 0.2))
        return {"loss": (guess[:, 0] - labels).square().mean()}


class Noisy(torch.utils.data.IterableDataset):
    passes = 0

    def __iter__(self):
        self.passes += 1
        for row in random.sample(rows, len(rows)):
            yield {"x": row["x"] + torch.randn(4) / self.passes, "labels": row["labels"]}


class Points(TrainerCallback):
    def __init__(self, before):
        self.before = before

    def on_optimizer_step(self, args, state, control, **_):
        now[0] = state.global_step + 1
        signals.note("steps", self.before + now[0])
        signals.at(f"step-{self.before + now[0]}")


def train(model, data, folder, before, resume=None, callbacks=(), **settings):
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(
            os.path.join(os.environ["RESPOT_CHECKPOINT_DIR"], folder),
            use_cpu=True,
            learning_rate=0.03,
            per_device_train_batch_size=2 // ranks,
            gradient_accumulation_steps=2,
            logging_steps=3,
            disable_tqdm=True,
            report_to="none",
            **settings,
        ),
        train_dataset=data,
        eval_dataset=rows[:2],
        callbacks=[Points(before), *callbacks],
    )
    loss = trainer.train(args.resume_from_checkpoint or resume).training_loss
    history = [(row["step"], row["epoch"], row.get("loss")) for row in trainer.state.log_history]
    return {"weights": [p.tolist() for p in model.parameters()], "loss": loss, "history": history}


set_seed(0)
model, rows = Net(), [{"x": x, "labels": x.sum()} for x in torch.randn(28, 4)]
stream = Noisy()
if args.datasets:
    import datasets

    table = datasets.Dataset.from_list([{k: v.tolist() for k, v in r.items()} for r in rows])
    stream = table.to_iterable_dataset(4).shuffle(seed=1, buffer_size=5).with_format("torch")
results = [
    train(model, rows, "shared", 0, max_steps=8, save_steps=4),
    train(model, stream, "shared", 8, max_steps=20, save_steps=4, save_total_limit=1),
    train(
        Net(),
        rows,
        "apart",
        28,
        resume=True,
        callbacks=[EarlyStoppingCallback(4)],
        max_steps=30,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        save_total_limit=1,
        load_best_model_at_end=True,
    ),
]
signals.at("export")
if os.environ.get("RANK", "0") == "0":
    with open(f"{os.environ['RESPOT_OUTPUT_DIR']}/result.json", "w") as file:
        json.dump(results, file)
