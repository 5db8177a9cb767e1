"""What a Lightning checkpoint lacks for an exact resume: random states, the place in the data."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch

from respot.trainer.frameworks.lightning import metrics
from respot.trainer.frameworks.torch_state import State, random_state, set_random_state


def before_fetch(trainer: Any) -> State:
    """The save comes once the next batch has been fetched, and a resume fetches that again."""
    states: list[State] = getattr(trainer.fit_loop._combined_loader, "_state_dicts", list)()
    return {"random": random_state(), "loaders": states}


def at_batch_start(trainer: Any, batch: int, randoms: State, fetch: State) -> State:
    """Every rank's state. All of them must call it."""
    own = randoms | {"fetch": fetch["random"], "batch": random_state()}
    loop = trainer.fit_loop.epoch_loop
    return {
        "ranks": _of_all_ranks(own | metrics.latest(trainer) | metrics.running(trainer)),
        "batch": batch,
        "loaders": fetch["loaders"],
        "stepped": loop._batches_that_stepped,
        "ready": loop.batch_progress.total.ready,
        "stops": bool(trainer.should_stop),  # and waits for `min_epochs`
        "last saved": [
            getattr(c, "_last_global_step_saved", 0) for c in trainer.checkpoint_callbacks
        ],
        "savers": [_unstated(callback) for callback in trainer.checkpoint_callbacks],
    }


def _unstated(saver: Any) -> State:
    """What a ModelCheckpoint goes by, and leaves out of its state."""
    file = getattr(saver, "_last_checkpoint_saved", "")
    return {
        "file": file and os.path.relpath(file, saver.dirpath),
        "put off": getattr(saver, "_defer_save_until_validation", False),
    }


def _restore_unstated(trainer: Any, saver: Any, state: State) -> None:
    saver._defer_save_until_validation = state["put off"]
    if state["file"] and getattr(saver, "dirpath", None):
        file = os.path.join(saver.dirpath, state["file"])
        if saver.file_exists(file, trainer):  # With none, it writes `last.ckpt` anew at the end.
            saver._last_checkpoint_saved = file


def at_end(trainer: Any) -> State:
    """What the rest of the script sees of a fit. All ranks must call it."""
    return {"ends": _of_all_ranks({"random": random_state()} | metrics.latest(trainer))}


def restore_end(trainer: Any, state: State) -> None:
    if len(state.get("ends", ())) == trainer.world_size:
        set_random_state((own := state["ends"][trainer.global_rank])["random"])
        metrics.restore_latest(trainer, own)


def end_restart(trainer: Any) -> None:
    """While Lightning thinks that it is restarting, it does not step a plateau scheduler."""
    fit = trainer.fit_loop
    for loop in (fit, fit.epoch_loop, fit.epoch_loop.val_loop):
        loop._restarting = loop._loaded_from_state_dict = loop._resuming_from_checkpoint = False


def amend(checkpoint: State, state: State) -> None:
    """Take the batch that was fetched, and not yet trained on, back out of a checkpoint."""
    loop = checkpoint["loops"]["fit_loop"]
    loop["epoch_loop.batch_progress"]["is_last_batch"] = False
    if state["loaders"]:
        loop["state_dict"]["combined_loader"] = state["loaders"]


def replay(trainer: Any, state: State) -> None:
    """Draw the epoch's batches as they were drawn, up to the one that comes next."""
    own, fetcher = own_part(trainer, state), trainer.fit_loop._data_fetcher
    loop = trainer.fit_loop.epoch_loop

    def skip_validation(*_: object) -> bool:
        """Lightning asks just before its first fetch, and would repeat a validation."""
        del loop._should_check_val_fx
        set_random_state(own["fetch"] if state["batch"] else drawn)
        return False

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
    drawn = random_state()
    loop._should_check_val_fx = skip_validation


def rejoin(trainer: Any, state: State) -> None:
    """At the start of that batch, be as the trainer was when it saved."""
    set_random_state(own_part(trainer, state)["batch"])
    loop = trainer.fit_loop.epoch_loop
    end_restart(trainer)
    metrics.restore_latest(trainer, own_part(trainer, state))
    trainer.should_stop = state.get("stops", False)
    loop._batches_that_stepped, loop.batch_progress.total.ready = state["stepped"], state["ready"]
    for callback, step in zip(trainer.checkpoint_callbacks, state["last saved"], strict=False):
        callback._last_global_step_saved = step
    for saver, own in zip(trainer.checkpoint_callbacks, state.get("savers", ()), strict=False):
        _restore_unstated(trainer, saver, own)


def own_part(trainer: Any, state: State) -> State:
    return dict(state["ranks"][trainer.global_rank])


def _of_all_ranks(own: State) -> list[State]:
    ranks = [own]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks *= torch.distributed.get_world_size()
        torch.distributed.all_gather_object(ranks, own)
    return ranks
