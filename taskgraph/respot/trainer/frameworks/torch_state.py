"""What the frameworks that are built on torch have in common."""

from __future__ import annotations

import hashlib
import random
from typing import Any

import numpy
import torch

State = dict[str, Any]


def random_state() -> State:
    """As tensors and lists alone, so that a checkpoint still loads with `weights_only`."""
    kind, keys, *rest = numpy.random.get_state()
    state = {"python": random.getstate(), "numpy": (kind, numpy.asarray(keys).tolist(), *rest)}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state | {"torch": torch.get_rng_state()}


def set_random_state(state: State) -> None:
    random.setstate(state["python"])
    numpy.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].cpu())
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"].cpu())


def shape_of(model: Any) -> str:
    """Equal for two models if one's weights fit the other."""
    sizes = [tuple(p.shape) for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:12]
