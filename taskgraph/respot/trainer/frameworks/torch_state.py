"""What the frameworks that are built on torch have in common."""

from __future__ import annotations

import ctypes
import hashlib
import random
from typing import Any

import numpy
import torch

State = dict[str, Any]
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


def shape_of(model: Any) -> str:
    """Equal for two models if one's weights fit the other."""
    sizes = [tuple(p.shape) for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:12]
