"""In the middle of an epoch, Lightning resumes without `on_train_epoch_start`.

What those hooks set up is in no checkpoint, so they run again. What they change of the rest has
been changed once already, and is put right.
"""

from __future__ import annotations

from typing import Any

from respot.trainer.digests import digest
from respot.trainer.frameworks.torch_state import Flags
from respot.trainer.randomness import State


class EpochStart:
    def __init__(self, trainer: Any, flags: Flags, checkpoint: State, groups: list[int]) -> None:
        """`groups`: how many each optimizer had before those hooks, which may add one."""
        self._trainer, self._flags, self._checkpoint = trainer, flags, checkpoint
        self._values, self._accumulation = flags.saved(), trainer.accumulate_grad_batches
        self._weights = self._of_weights()
        self._callbacks = [(c, _copied(c.state_dict())) for c in trainer.callbacks]
        self._schedulers = [(s, _copied(s.state_dict())) for s in _schedulers(trainer)]
        self._optimizers = [(o, _copied(o.param_groups)) for o in trainer.optimizers]
        for optimizer, count in zip(trainer.optimizers, groups, strict=False):
            del optimizer.param_groups[count:]
        getattr(trainer.fit_loop, "reset_restart_stage", bool)()

    def put_right(self) -> None:
        trainer, checkpoint = self._trainer, self._checkpoint
        trainer.fit_loop.epoch_progress.load_state_dict(
            checkpoint["loops"]["fit_loop"]["epoch_progress"]
        )
        trainer.accumulate_grad_batches = self._accumulation
        self._flags.restore(self._values)
        if self._of_weights() != self._weights and "state_dict" in checkpoint:
            own = checkpoint.get("current_model_state", checkpoint["state_dict"])  # and no average
            trainer.strategy.load_model_state_dict(checkpoint | {"state_dict": own}, strict=False)
        for (old, groups), new in zip(self._optimizers, trainer.optimizers, strict=False):
            for place, group in enumerate(_copied(groups)):
                old.param_groups[place : place + 1] = [group]
            if type(new) is type(old) and new is not old:  # A hook has made it anew.
                new.load_state_dict(old.state_dict())
        for (old, state), new in zip(self._schedulers, _schedulers(trainer), strict=False):
            if type(new) is type(old):
                new.load_state_dict(_copied(state))
        for callback, state in self._callbacks:
            if digest(callback.state_dict()) != digest(state):
                callback.load_state_dict(_copied(state))

    def _of_weights(self) -> str:
        module = self._trainer.lightning_module
        return digest([*module.parameters(), *module.buffers()])


def _schedulers(trainer: Any) -> list[Any]:
    return [config.scheduler for config in trainer.lr_scheduler_configs]


def _copied(value: Any) -> Any:
    """Its lists and dicts, and not the tensors in them."""
    if type(value) is dict:
        return {name: _copied(item) for name, item in value.items()}
    return list(map(_copied, value)) if type(value) is list else value
