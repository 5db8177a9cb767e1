"""What each generated script does at its steps. $ALONE makes it use its framework's own resume."""

import hashlib
import os
import signal
import time
from pathlib import Path

import torch


def digest(model):
    tensors = (getattr(p, "to_local", p.detach)() for p in model.parameters())
    text = repr([getattr(t, "ds_tensor", t).tolist() for t in tensors])
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def note(name, model):
    if is_first():
        with open("trail", "a") as file:
            print(os.environ.get("RESPOT_ATTEMPT", 0), name, digest(model), file=file)


def is_first():
    return os.environ.get("RANK", "0") == "0"


def interrupt():
    """Gives the entrypoint a notice, and waits for it to tell."""
    flag = Path(os.environ.get("RESPOT_CHANNEL", ""), "notice")
    if "ENTRYPOINT" in os.environ and is_first() and flag.read_bytes() == b"\0":
        os.kill(int(os.environ["ENTRYPOINT"]), signal.SIGTERM)
        while flag.read_bytes() == b"\0":
            time.sleep(0.005)


class Rows(torch.utils.data.Dataset):
    def __init__(self, count, is_noisy, make):
        self.rows, self.is_noisy, self.make = torch.randn(count, 4), is_noisy, make

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.make(self.rows[index] + (0.1 * torch.randn(4) if self.is_noisy else 0))


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (self.rows[index] for index in torch.randperm(len(self.rows)).tolist())
