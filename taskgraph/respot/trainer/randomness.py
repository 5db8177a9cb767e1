"""The global random states, of whichever libraries are loaded, and a script's own generators."""

from __future__ import annotations

import ctypes
import importlib
import random
import sys
from typing import Any

State = dict[str, Any]
_TWISTER_BYTES = 4 * (624 + 1)  # its words, and the position in them
_last_numpy_state: dict[bytes, tuple[Any, ...]] = {}


def random_state(*, of_every_gpu: bool = False) -> State:
    """As tensors and lists alone, so that a checkpoint still loads with `weights_only`."""
    state, torch = of_the_cpu(), sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
        if of_every_gpu and len(generators := torch.cuda.default_generators) > 1:
            state["gpus"] = [generator.get_state() for generator in generators]
    return state


def of_the_cpu() -> State:
    state: State = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        state["numpy"] = _numpy_state(numpy)
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
    return state


def set_random_state(state: State) -> None:
    _last_numpy_state.clear()
    random.setstate(state["python"])
    if "numpy" in state:
        importlib.import_module("numpy.random").set_state(state["numpy"])
    if "torch" in state:
        torch = sys.modules["torch"]
        torch.set_rng_state(state["torch"].cpu())
        for device, own in zip(
            range(torch.cuda.device_count()), state.get("gpus", ()), strict=False
        ):
            torch.cuda.set_rng_state(own, device)
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"].cpu())


def is_generator(value: object) -> bool:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    kinds = (
        *((numpy.RandomState, numpy.Generator) if numpy else ()),
        *((torch.Generator,) if torch else ()),
    )
    return isinstance(value, (random.Random, *kinds)) and not isinstance(value, random.SystemRandom)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return (
        generator.get_state() if hasattr(generator, "get_state") else generator.bit_generator.state
    )


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "manual_seed"):
        generator.set_state(sys.modules["torch"].as_tensor(state, device="cpu"))
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _numpy_state(numpy: Any) -> tuple[Any, ...]:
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
