"""Score each trained model on the test set."""

import argparse
import json
from pathlib import Path

import numpy as np
from model import predict

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", required=True)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("models", nargs="+", type=Path, help="folders that hold weights.npz")
args = parser.parse_args()

data = np.load(args.data)
accuracy = {}
for folder in args.models:
    guesses = predict(dict(np.load(folder / "weights.npz")), data["images"])
    accuracy[folder.name] = float((guesses == data["labels"]).mean())
    print(f"{folder.name}: accuracy {accuracy[folder.name]:.1%}")
(args.out / "accuracy.json").write_text(json.dumps(accuracy, indent=2) + "\n")
