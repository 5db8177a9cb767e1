"""Split scikit-learn's handwritten digits into a training set and a test set.

The data is UCI's "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True)
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(labels))
for name, rows in {"test": order[:360], "train": order[360:]}.items():
    np.savez(args.out / f"{name}.npz", images=images[rows] / 16, labels=labels[rows])
    print(f"{name}: {len(rows)} images")
