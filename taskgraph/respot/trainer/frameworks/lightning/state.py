"""What a Lightning checkpoint lacks for an exact resume, apart from the place in the data."""

from __future__ import annotations

import os
from typing import Any

import torch

from respot.trainer.frameworks.lightning import metrics
from respot.trainer.randomness import State, random_state, set_random_state


def of_the_loop(trainer: Any) -> State:
    loop = trainer.fit_loop.epoch_loop
    return {
        "stepped": loop._batches_that_stepped,
        "ready": loop.batch_progress.total.ready,
        "stops": bool(trainer.should_stop),  # and waits for `min_epochs`
        "last saved": [
            getattr(c, "_last_global_step_saved", 0) for c in trainer.checkpoint_callbacks
        ],
        "savers": [_unstated(callback) for callback in trainer.checkpoint_callbacks],
    }


def restore_loop(trainer: Any, state: State) -> None:
    loop = trainer.fit_loop.epoch_loop
    trainer.should_stop = state.get("stops", False)
    loop._batches_that_stepped, loop.batch_progress.total.ready = state["stepped"], state["ready"]
    for callback, step in zip(trainer.checkpoint_callbacks, state["last saved"], strict=False):
        callback._last_global_step_saved = step
    for saver, own in zip(trainer.checkpoint_callbacks, state.get("savers", ()), strict=False):
        _restore_unstated(trainer, saver, own)


def gradients(trainer: Any, step_before: int) -> State | None:
    """A script that optimizes by hand may be adding them up. None: a save has to wait for that."""
    module = trainer.lightning_module
    if module.automatic_optimization:
        return {}
    if trainer.strategy.restore_checkpoint_after_setup:  # They are spread over the ranks.
        return None if 0 < trainer.global_step == step_before else {}
    return {name: p.grad for name, p in module.named_parameters() if p.grad is not None}


def restore_gradients(trainer: Any, saved: State) -> None:
    for name, parameter in trainer.lightning_module.named_parameters():
        if name in saved:
            parameter.grad = saved[name].to(parameter)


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
    return {"ends": of_all_ranks({"random": random_state()} | metrics.latest(trainer))}


def restore_end(trainer: Any, state: State) -> None:
    if len(state.get("ends", ())) == trainer.world_size:
        set_random_state((own := state["ends"][trainer.global_rank])["random"])
        metrics.restore_latest(trainer, own)


def end_restart(trainer: Any) -> None:
    """While Lightning thinks that it is restarting, it does not step a plateau scheduler."""
    fit = trainer.fit_loop
    for loop in (fit, fit.epoch_loop, fit.epoch_loop.val_loop):
        loop._restarting = loop._loaded_from_state_dict = loop._resuming_from_checkpoint = False


def of_all_ranks(own: State) -> list[State]:
    ranks = [own]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks *= torch.distributed.get_world_size()
        torch.distributed.all_gather_object(ranks, own)
    return ranks
