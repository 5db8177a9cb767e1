"""What the frameworks that are built on torch have in common."""

from __future__ import annotations

import ctypes
import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy
import torch

State = dict[str, Any]
_SWITCHES = ("training", "track_running_stats", "momentum", "p")
_TWISTER_BYTES = 4 * (624 + 1)  # its words, and the position in them
_last_numpy_state: dict[bytes, tuple[Any, ...]] = {}


def random_state() -> State:
    """As tensors and lists alone, so that a checkpoint still loads with `weights_only`."""
    state: State = {"python": random.getstate(), "numpy": _numpy_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state | {"torch": torch.get_rng_state()}


def _numpy_state() -> tuple[Any, ...]:
    """NumPy takes 0.1 ms to give it, and most steps leave it alone, which its memory shows."""
    generator = numpy.random.mtrand._rand._bit_generator
    is_twister = isinstance(generator, numpy.random.MT19937)
    words = ctypes.string_at(generator.ctypes.state_address, _TWISTER_BYTES) if is_twister else b""
    if state := _last_numpy_state.get(words):
        return state
    kind, keys, position, has_spare, spare = numpy.random.get_state()
    state = (kind, numpy.asarray(keys).tolist(), position, has_spare, spare)
    _last_numpy_state.clear()
    if not has_spare:  # Normal numbers are made in pairs, and the second moves no word.
        _last_numpy_state[words] = state
    return state


def set_random_state(state: State) -> None:
    _last_numpy_state.clear()
    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].cpu())
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"].cpu())


def has_lasting_workers(loader: Any) -> bool:
    """Persistent ones take a random number only as they start."""
    return getattr(loader, "_iterator", None) is not None


def shape_of(model: Any) -> str:
    """Equal for two models if one's weights fit the other."""
    sizes = [tuple(p.shape) for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:12]


def local(tensor: Any) -> Any:
    """This rank's share of one that FSDP2 or DeepSpeed has spread over the ranks."""
    if hasattr(tensor, "to_local"):
        return tensor.to_local()
    return getattr(tensor, "ds_tensor", tensor)


def unwrapped(optimizer: Any) -> Any:
    """Accelerate and DeepSpeed each put their own around it."""
    while (inner := vars(optimizer).get("optimizer")) is not None:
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
