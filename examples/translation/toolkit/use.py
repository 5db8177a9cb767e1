"""What can be done with a model, which is a folder. Text is on standard input."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np


def translator(*folders: str) -> Callable[[str], str]:
    """Several models decide together."""
    words = json.loads(Path(folders[0], "vocab.json").read_text())
    models = (np.load(Path(folder, "model.npz")) for folder in folders)
    scores = sum(model["embed"].astype(float) @ model["project"] for model in models)
    table = {word: words[best] for word, best in zip(words, scores.argmax(axis=1), strict=True)}
    return lambda sentence: " ".join(table.get(word, word) for word in sentence.split())


def pairs() -> Iterator[list[str]]:
    return (line.rstrip("\n").split("\t") for line in sys.stdin)


def direction(arguments: tuple[str, ...]) -> tuple[int, Callable[[str], str]]:
    is_backward = arguments[0] == "--backward"
    return -1 if is_backward else 1, translator(*arguments[is_backward:])


def translate(*arguments: str) -> None:
    order, model = direction(arguments)
    for [sentence] in pairs():
        print(*[sentence, model(sentence)][::order], sep="\t")


def keep_likely(backward: str) -> None:
    model = translator(backward)
    for source, target in pairs():
        if model(target) == source:
            print(source, target, sep="\t")


def quantise(folder: str, output: str) -> None:
    weights = np.load(Path(folder, "model.npz"))
    small = {name: (127 * w / abs(w).max()).round().astype("int8") for name, w in weights.items()}
    np.savez(Path(output, "model.npz"), **small)
    shutil.copy(Path(folder, "vocab.json"), output)


def evaluate(*arguments: str) -> None:
    order, model = direction(arguments)
    exact = [model(given) == wanted for given, wanted in (pair[::order] for pair in pairs())]
    print(f"{np.mean(exact):.1%} of {len(exact)} sentences are exact")
