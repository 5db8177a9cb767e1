"""Training, as Marian does it.

It only prints its progress, overwrites one set of files, resumes when it finds them, and saves at
SIGTERM.
"""

import argparse
import json
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(prog="mt train")
parser.add_argument("--train-sets", type=Path, required=True)
parser.add_argument("--vocab", type=Path, required=True)
parser.add_argument("--model", type=Path, required=True)
parser.add_argument("--after-batches", type=int, required=True)
parser.add_argument("--save-freq", type=int, default=500)
parser.add_argument("--dim-emb", type=int, default=128)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--backward", action="store_true")


def vocab() -> None:
    print(json.dumps(sorted(set(sys.stdin.read().split()))))


def train(*arguments: str) -> None:
    args = parser.parse_args(arguments)
    optimizer, progress = Path(f"{args.model}.optimizer.npz"), Path(f"{args.model}.progress.yml")
    words = json.loads(args.vocab.read_text())
    lines = args.train_sets.read_text().splitlines()
    sides = zip(*(line.split("\t")[:: -1 if args.backward else 1] for line in lines), strict=True)
    sources, targets = (np.searchsorted(words, " ".join(side).split()) for side in sides)
    start = np.random.default_rng(args.seed)
    weights = {
        "embed": start.normal(0, 0.1, (len(words), args.dim_emb)),
        "project": start.normal(0, 0.1, (args.dim_emb, len(words))),
    }
    momentum, done = {name: np.zeros_like(value) for name, value in weights.items()}, 0
    if args.model.exists():
        weights, momentum = dict(np.load(args.model)), dict(np.load(optimizer))
        done = int(progress.read_text().removeprefix("batches: "))

    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    for update in range(done + 1, args.after_batches + 1):
        batch = np.random.default_rng([args.seed, update]).integers(len(sources), size=256)
        cost = learn(weights, momentum, sources[batch], targets[batch])
        if update % 100 == 0:
            now, seen = time.strftime("%Y-%m-%d %H:%M:%S"), update * len(batch)
            said = f"Ep. 1 : Up. {update} : Sen. {seen:,} : Cost {cost:.8f} : L.r. 5.0000e-02"
            print(f"[{now}] {said}", flush=True)
        if update % args.save_freq == 0 or update == args.after_batches or signals:
            shutil.copy(args.vocab, args.model.parent)
            np.savez(args.model, **weights)
            Path(f"{args.model}.yml").write_text("type: word-for-word\n")
            progress.write_text(f"batches: {update}\n")
            np.savez(optimizer, **momentum)
            if signals:
                sys.exit(128 + signals[0])


def learn(weights: dict, momentum: dict, sources: np.ndarray, targets: np.ndarray) -> float:
    hidden, rows = weights["embed"][sources], np.arange(len(sources))
    chances = np.exp(hidden @ weights["project"])
    chances /= chances.sum(axis=1, keepdims=True)
    cost = -np.log(chances[rows, targets]).mean()
    chances[rows, targets] -= 1
    gradients = {"embed": np.zeros_like(weights["embed"]), "project": hidden.T @ chances}
    np.add.at(gradients["embed"], sources, chances @ weights["project"].T)
    for name, gradient in gradients.items():
        momentum[name] = 0.9 * momentum[name] + gradient / len(sources)
        weights[name] -= 0.05 * momentum[name]
    return cost
