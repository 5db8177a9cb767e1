"""What a Lightning checkpoint lacks for an exact resume: random states and the place in the data.

Some of it is private to Lightning 2, which `fits` checks.
"""

from __future__ import annotations

import random
import re
import sys
from typing import Any

import numpy
import torch

State = dict[str, Any]


def fits(trainer: Any) -> bool:
    loop = trainer.fit_loop
    wanted = [(loop, "_data_fetcher"), (loop, "_combined_loader"), (trainer, "_logger_connector")]
    wanted += [(loop.epoch_loop, "_batches_that_stepped"), (loop.epoch_loop, "batch_progress")]
    return all(hasattr(owner, name) for owner, name in wanted)


def random_state() -> State:
    """As tensors and lists alone, so that the checkpoint still loads with `weights_only`."""
    kind, keys, *rest = numpy.random.get_state()
    state = {"python": random.getstate(), "numpy": (kind, list(map(int, keys)), *rest)}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state | {"torch": torch.get_rng_state()}


def set_random_state(state: State) -> None:
    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].cpu())
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"].cpu())


def before_fetch(trainer: Any) -> State:
    """The save comes once the next batch has been fetched, and a resume fetches that again."""
    states: list[State] = getattr(trainer.fit_loop._combined_loader, "_state_dicts", list)()
    return {"random": random_state(), "loaders": states}


def at_batch_start(trainer: Any, batch: int, epoch: State, fetch: State) -> State:
    """Every rank's state. All of them must call it."""
    ranks = [{"epoch": epoch, "fetch": fetch["random"], "batch": random_state()}]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        own, ranks = ranks[0], ranks * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(ranks, own)
    loop = trainer.fit_loop.epoch_loop
    return {
        "ranks": ranks,
        "batch": batch,
        "loaders": fetch["loaders"],
        "stepped": loop._batches_that_stepped,
        "ready": loop.batch_progress.total.ready,
        "last saved": [
            getattr(c, "_last_global_step_saved", 0) for c in trainer.checkpoint_callbacks
        ],
    }


def amend(checkpoint: State, state: State) -> None:
    """Take the batch that was fetched, and not yet trained on, back out of a checkpoint."""
    loop = checkpoint["loops"]["fit_loop"]
    loop["epoch_loop.batch_progress"]["is_last_batch"] = False
    if state["loaders"]:
        loop["state_dict"]["combined_loader"] = state["loaders"]


def keep_folders(trainer: Any, checkpoint: State) -> None:
    """The default folder has a new `version_N` on each start, which would forget the top k."""
    for callback in trainer.checkpoint_callbacks:
        before = checkpoint.get("callbacks", {}).get(callback.state_key, {}).get("dirpath")
        if before and _unversioned(before) == _unversioned(getattr(callback, "dirpath", "")):
            callback.dirpath = before


def replay(trainer: Any, state: State) -> None:
    """Draw the epoch's batches as they were drawn, up to the one that comes next."""
    own, fetcher = own_part(trainer, state), trainer.fit_loop._data_fetcher
    # It would count a validation that is already counted, and draw a random number for it.
    trainer.fit_loop.epoch_loop.val_loop.increment_progress_to_evaluation_end = lambda: None
    if not state["loaders"]:
        set_random_state(own["epoch"])
        if trainer.current_epoch:  # The first epoch's iterator is made before it starts.
            set_epoch = sys.modules[type(trainer.fit_loop).__module__]._set_sampler_epoch
            for loader in trainer.fit_loop._combined_loader.flattened:
                set_epoch(loader, trainer.current_epoch)
            iter(fetcher)
        if state["batch"]:
            for _ in range(state["batch"]):
                next(fetcher)
            fetcher.fetched -= state["batch"]  # Lightning is about to add them.
    if state["batch"]:
        set_random_state(own["fetch"])


def rejoin(trainer: Any, state: State) -> None:
    """At the start of that batch, be as the trainer was when it saved."""
    set_random_state(own_part(trainer, state)["batch"])
    loop = trainer.fit_loop.epoch_loop
    del loop.val_loop.increment_progress_to_evaluation_end
    loop._batches_that_stepped, loop.batch_progress.total.ready = state["stepped"], state["ready"]
    for callback, step in zip(trainer.checkpoint_callbacks, state["last saved"], strict=False):
        callback._last_global_step_saved = step


def own_part(trainer: Any, state: State) -> State:
    return dict(state["ranks"][trainer.global_rank])


def _unversioned(path: object) -> str:
    return re.sub(r"version_\d+", "", str(path))
