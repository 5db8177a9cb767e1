"""The metrics that schedulers, early stopping and the top k go by. A checkpoint has none."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from respot.trainer.randomness import State


def latest(trainer: Any) -> State:
    found = trainer.callback_metrics.items()
    plain = {k: (v.tolist(), str(v.dtype)) for k, v in found if isinstance(v, torch.Tensor)}
    return {"metrics": plain}


def restore_latest(trainer: Any, own: State) -> None:
    for name, (value, kind) in own.get("metrics", {}).items():
        dtype = getattr(torch, kind.removeprefix("torch."))
        tensor = torch.tensor(value, dtype=dtype, device=trainer.strategy.root_device)
        trainer._logger_connector._callback_metrics[name] = tensor


def running(trainer: Any) -> State:
    """What the epoch has gathered so far: through `self.log`, and in torchmetrics' objects."""
    sums = {
        name: _moved([result.value, getattr(result, "cumulated_batch_size", None)], "cpu")
        for name, result in trainer.fit_loop.epoch_loop._results.items()
        if result.is_tensor and result.meta.on_epoch and not result.has_reset
    }
    objects = {
        name: {state: _moved(getattr(metric, state), "cpu") for state in states}
        for name, metric, states in _objects(trainer)
    }
    return {"sums": sums, "objects": objects}


def restore_objects(trainer: Any, own: State) -> None:
    for name, metric, _ in _objects(trainer):
        for state, value in own.get("objects", {}).get(name, {}).items():
            setattr(metric, state, _moved(value, metric.device))


def add_sums(trainer: Any, sums: State) -> None:
    """Take from `sums` those that have been logged again. Only then does Lightning have them."""
    results = trainer.fit_loop.epoch_loop._results
    for name in sums.keys() & results.keys():
        result = results[name]
        value, count = _moved(sums.pop(name), result.value.device)
        is_extreme = result.meta.is_max_reduction or result.meta.is_min_reduction
        result.value = (result.meta.reduce_fx if is_extreme else torch.add)(value, result.value)
        if count is not None:
            result.cumulated_batch_size = count + result.cumulated_batch_size
        result._computed = None


def _objects(trainer: Any) -> Iterator[tuple[str, Any, list[str]]]:
    for name, module in trainer.lightning_module.named_modules():
        if hasattr(module, "_defaults") and hasattr(module, "_update_count"):
            yield name, module, [*module._defaults, "_update_count"]


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_moved(each, device) for each in value]
    return value.detach().to(device, copy=True) if isinstance(value, torch.Tensor) else value
