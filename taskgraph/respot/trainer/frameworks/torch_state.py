"""What the frameworks that are built on torch have in common."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import torch

from respot.trainer.randomness import State

_SWITCHES = ("training", "track_running_stats", "momentum", "p")


def shape_of(model: Any) -> str:
    """Equal for two models if one's weights fit the other."""
    sizes = [tuple(p.shape) for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:12]


def unwrapped(optimizer: Any) -> Any:
    """Accelerate, Fabric and DeepSpeed each put their own around it."""
    while inner := vars(optimizer).get("optimizer") or vars(optimizer).get("_optimizer"):
        optimizer = inner
    return optimizer


class Flags:
    """Which parameters train, and the switches of the modules. No checkpoint has them."""

    def __init__(self, model: Any, *, with_modules: bool) -> None:
        self._model, self._with_modules = model, with_modules
        self._first = self.all()

    def all(self) -> State:
        return {name: getattr(owner, field) for name, owner, field in self._places()}

    def saved(self) -> State:
        return {name: [self._first.get(name), value] for name, value in self.all().items()}

    def restore(self, saved: State) -> None:
        """One that the script now sets otherwise before the training stays as it is."""
        for name, owner, field in self._places():
            first, value = saved.get(name, (None, getattr(owner, field)))
            if first == self._first.get(name) and getattr(owner, field) != value:
                setattr(owner, field, value)

    def _places(self) -> Iterator[tuple[str, Any, str]]:
        for name, parameter in self._model.named_parameters():
            yield name, parameter, "requires_grad"
        for name, module in self._model.named_modules() if self._with_modules else ():
            # A switch of any other class may stand for a cache, which would not come with it.
            is_torchs = type(module).__module__.startswith("torch.nn.modules.")
            for field in _SWITCHES if is_torchs else _SWITCHES[:1]:
                if field in vars(module):
                    yield f"{name}:{field}", module, field
