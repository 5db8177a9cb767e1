"""A word-for-word translator that behaves as Marian does.

It only prints its progress, overwrites one set of files, resumes when it finds them, and saves at
SIGTERM.
"""

import argparse
import json
import signal
import sys
import time
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--train-sets", type=Path, required=True)
parser.add_argument("--model", type=Path, required=True)
parser.add_argument("--after-batches", type=int, required=True)
parser.add_argument("--save-freq", type=int, required=True)
args = parser.parse_args()
optimizer, progress = Path(f"{args.model}.optimizer.npz"), Path(f"{args.model}.progress.yml")

sides = zip(*(line.split("\t") for line in args.train_sets.read_text().splitlines()), strict=True)
(source_words, sources), (target_words, targets) = (
    np.unique(" ".join(side).split(), return_inverse=True) for side in sides
)
start = np.random.default_rng(0)
weights = {
    "embed": start.normal(0, 0.1, (len(source_words), 128)),
    "project": start.normal(0, 0.1, (128, len(target_words))),
}
momentum, done = {name: np.zeros_like(value) for name, value in weights.items()}, 0
if args.model.exists():
    weights, momentum = dict(np.load(args.model)), dict(np.load(optimizer))
    done = int(progress.read_text().removeprefix("batches: "))


def save(update: int) -> None:
    vocabulary = {"source": source_words.tolist(), "target": target_words.tolist()}
    args.model.with_name("vocab.json").write_text(json.dumps(vocabulary))
    np.savez(args.model, **weights)
    Path(f"{args.model}.yml").write_text("type: word-for-word\n")
    progress.write_text(f"batches: {update}\n")
    np.savez(optimizer, **momentum)


signals: list[int] = []
signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
for update in range(done + 1, args.after_batches + 1):
    batch = np.random.default_rng(update).integers(len(sources), size=256)
    hidden, rows = weights["embed"][sources[batch]], np.arange(len(batch))
    chances = np.exp(hidden @ weights["project"])
    chances /= chances.sum(axis=1, keepdims=True)
    cost = -np.log(chances[rows, targets[batch]]).mean()
    chances[rows, targets[batch]] -= 1
    gradients = {"embed": np.zeros_like(weights["embed"]), "project": hidden.T @ chances}
    np.add.at(gradients["embed"], sources[batch], chances @ weights["project"].T)
    for name, gradient in gradients.items():
        momentum[name] = 0.9 * momentum[name] + gradient / len(batch)
        weights[name] -= 0.05 * momentum[name]
    if update % 100 == 0:
        now, seen = time.strftime("%Y-%m-%d %H:%M:%S"), update * len(batch)
        print(f"[{now}] Ep. 1 : Up. {update} : Sen. {seen:,} : Cost {cost:.8f} : L.r. 5.0000e-02")
    if update % args.save_freq == 0 or update == args.after_batches or signals:
        save(update)
        if signals:
            sys.exit(128 + signals[0])
