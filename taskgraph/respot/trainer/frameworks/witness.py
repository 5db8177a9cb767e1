"""How a PyTorch trainer stands just before an update, in a few short texts."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.frameworks.torch_state import unwrapped
from respot.trainer.randomness import random_state

Witness = dict[str, str]
RATE, MOMENTS = "learning rate", "optimizer's state"
FOLLOW_SETTINGS = (RATE, MOMENTS)  # They differ once the script has changed its settings.
_PACKAGES = ("torch", "transformers", "accelerate", "trl", "lightning", "pytorch_lightning")


def of_state(model: Any, optimizers: Sequence[Any]) -> Witness:
    """What any save has."""
    optimizers = list(map(unwrapped, optimizers))
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    held = [tensor for group in groups for tensor in group["params"]]
    parameters = list(model.parameters()) if model else held

    def weights() -> str:
        # Of a sharded model, only the optimizer's tensors are the same at any moment.
        is_whole = model and all(type(tensor) is torch.nn.Parameter for tensor in held)
        # DDP gives every rank the first one's buffers.
        is_first = not (torch.distributed.is_initialized() and torch.distributed.get_rank())
        return digest([parameters, [*_kept_buffers(model)] * is_first] if is_whole else held)

    def moments() -> str:
        own = ((o, tensor) for o in optimizers for g in o.param_groups for tensor in g["params"])
        return digest([optimizer.state.get(tensor) or {} for optimizer, tensor in own])

    found = _tried({"model's state": weights, MOMENTS: moments})
    return found | of_settings(parameters, optimizers)


def of_settings(parameters: Sequence[Any], optimizers: Sequence[Any]) -> Witness:
    def rates() -> str:
        groups = (group for optimizer in optimizers for group in optimizer.param_groups)
        found = list(dict.fromkeys(f"{float(group['lr']):.9g}" for group in groups))
        return ", ".join(found) if len(found) < 5 else f"{found[0]} and more ({digest(found)})"

    def trained() -> str:
        flags = [tensor.requires_grad for tensor in parameters]
        return f"{sum(flags)} of {len(flags)} ({digest(flags)})"

    parts = {RATE: rates} if optimizers else {}
    parts |= {"set of parameters that train": trained} if parameters else {}
    return _tried(parts | {"software": _software})


def of_update(batch: Any) -> Witness:
    """What a save has only in the middle of a training."""
    found = {"random state": lambda: digest(random_state(), OF_A_BATCH)}
    return _tried(found | {"next batch": lambda: digest(batch, OF_A_BATCH)})


def _kept_buffers(model: Any) -> Iterator[Any]:
    for module in model.modules():
        own = module.named_buffers(recurse=False)
        yield from (b for name, b in own if name not in module._non_persistent_buffers_set)


def _software() -> str:
    loaded = (name for name in _PACKAGES if name in sys.modules)
    versions: Iterable[str] = (f"{name} {sys.modules[name].__version__}" for name in loaded)
    device = torch.cuda.get_device_name() if torch.cuda.is_initialized() else platform.machine()
    return ", ".join([f"Python {platform.python_version()}", *versions]) + f" on {device}"


def _tried(parts: Mapping[str, Callable[[], str]]) -> Witness:
    """What cannot be read, such as a quantized tensor, is not compared."""
    found = {}
    for name, read in parts.items():
        with suppress(Exception):
            found[name] = read()
    return found
