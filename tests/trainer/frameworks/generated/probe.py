"""What each generated script does at its steps. $ALONE makes it use its framework's own resume."""

import errno
import hashlib
import json
import os
import signal
import time
import warnings
from pathlib import Path

import torch

DEVICE = os.environ.get("DEVICE", "cpu")  # of the process that the scripts are forked from
trial = ""


def digest(tensors):
    shares = (getattr(tensor, "to_local", tensor.detach)() for tensor in tensors)
    return hashlib.sha256(repr([share.tolist() for share in shares]).encode()).hexdigest()[:8]


def at(step, model, optimizer, more=()):
    """Notes how it stands. At a step in $NOTICES, it gives the entrypoint a notice."""
    if os.environ.get("RANK", "0") != "0":
        return
    row = {"step": f"{trial}{step}", "attempt": int(os.environ.get("RESPOT_ATTEMPT", 0))}
    row["groups"] = [(round(g["lr"], 9), g["weight_decay"]) for g in optimizer.param_groups]
    states = (optimizer.state.get(parameter, {}) for parameter in model.parameters())
    row["moments"] = digest(state["exp_avg"] for state in states if "exp_avg" in state)
    held = [tensor for group in optimizer.param_groups for tensor in group["params"]]
    # The model may have gathered them for now. DeepSpeed's stage 3 holds none between steps.
    is_sharded = any(hasattr(tensor, "to_local") for tensor in held)
    row["weights"] = digest([*(held if is_sharded else model.parameters()), *more])
    with open("trail.log", "a") as file:
        print(json.dumps(row), file=file)
    flag = Path(os.environ.get("RESPOT_CHANNEL", ""), "notice")
    if step != "end" and os.environ.get("NOTICES") in ("*", row["step"]):
        if flag.read_bytes() == b"\0":
            os.kill(int(os.environ["ENTRYPOINT"]), signal.SIGTERM)
        while flag.read_bytes() == b"\0":
            time.sleep(0.005)


def start(train, options):
    """With $FAILING, the first rank's first save finds the disk full."""

    def fail(value, *arguments, **named):
        if not isinstance(value, dict):  # A tensor is being pickled.
            return plain(value, *arguments, **named)
        torch.save = plain
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def objective(own):
        global trial
        trial = f"{own.number}/"
        train(options | {"decay": own.suggest_float("decay", 0, 1)})
        return 0

    warnings.simplefilter("ignore")
    if "FAILING" in os.environ and os.environ["RANK"] == "0":
        plain, torch.save = torch.save, fail
    if "trials" not in options:
        return train(options)
    import optuna

    sampler = optuna.samplers.RandomSampler(int(os.environ["SAMPLER"]))
    return optuna.create_study(sampler=sampler).optimize(objective, options["trials"])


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
