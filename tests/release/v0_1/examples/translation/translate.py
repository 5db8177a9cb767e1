"""Translate standard input with the model in a folder."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np


def translator(folder: Path) -> Callable[[str], list[str]]:
    weights, words = np.load(folder / "model.npz"), json.loads((folder / "vocab.json").read_text())
    best = (weights["embed"] @ weights["project"]).argmax(axis=1)
    table = {word: words["target"][i] for word, i in zip(words["source"], best, strict=True)}
    return lambda sentence: [table.get(word, word) for word in sentence.split()]


if __name__ == "__main__":
    translate = translator(Path(sys.argv[1]))
    for line in sys.stdin:
        print(*translate(line))
