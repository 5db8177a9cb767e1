"""Agreement among a trainer's ranks, through the library that the trainer has loaded."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

_groups: dict[object, Any] = {}


def size() -> int:
    """How many processes take part in a vote."""
    if torch := _torch():
        return int(torch.distributed.get_world_size())
    return int(jax.process_count()) if (jax := _jax()) else 1


def highest(*values: int) -> Sequence[int]:
    """The highest of each value on any rank. Every rank must call it, and waits for the rest."""
    if size() == 1:
        return values
    if torch := _torch():
        group, device = _side_group(torch)
        tensor = torch.tensor(values, dtype=torch.int32, device=device)
        torch.distributed.all_reduce(tensor, torch.distributed.ReduceOp.MAX, group)
        return list(tensor.tolist())
    from jax.experimental.multihost_utils import process_allgather

    return list(process_allgather(sys.modules["numpy"].array(values, "int32")).max(0).tolist())


def _side_group(torch: Any) -> tuple[Any, Any]:
    """A gloo group of our own. A vote over NCCL would make each step wait for the GPU."""
    world = torch.distributed.group.WORLD
    if world not in _groups:
        _groups.clear()
        if torch.distributed.is_gloo_available():
            _groups[world] = (torch.distributed.new_group(backend="gloo"), "cpu")
        else:
            _groups[world] = (None, torch.device("cuda", torch.cuda.current_device()))
    return _groups[world]  # type: ignore[no-any-return]


def _torch() -> Any:
    distributed = sys.modules.get("torch.distributed")
    is_up = distributed and distributed.is_available() and distributed.is_initialized()
    return sys.modules["torch"] if is_up else None


def _jax() -> Any:
    # Asking for the number of processes any earlier would start JAX's back end.
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", bool)
    return sys.modules["jax"] if is_initialized() else None
