"""Agreement among a trainer's ranks, through the library that the trainer has loaded."""

from __future__ import annotations

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

_CONNECTING = timedelta(seconds=30)
_groups: dict[object, Any] = {}  # by the script's own; None where gloo cannot connect
_rounds = itertools.count()


def size() -> int:
    """How many processes take part in a vote."""
    if torch := _torch():
        return int(torch.distributed.get_world_size())
    return int(jax.process_count()) if (jax := _jax()) else 1


def rank() -> int:
    if torch := _torch():
        return int(torch.distributed.get_rank())
    return int(jax.process_index()) if (jax := _jax()) else 0


def highest(*values: int) -> Sequence[int]:
    """The highest of each value on any rank. Every rank must call it, and waits for the rest."""
    if size() == 1:
        return values
    if not (torch := _torch()):
        from jax.experimental.multihost_utils import process_allgather

        return list(process_allgather(sys.modules["numpy"].array(values, "int32")).max(0).tolist())
    if not (group := _side_group(torch.distributed)):
        return list(map(max, zip(*_through_store(torch.distributed, values), strict=True)))
    tensor = torch.tensor(values, dtype=torch.int32, device="cpu")
    options = torch.distributed.AllreduceOptions()
    options.reduceOp, options.timeout = torch.distributed.ReduceOp.MAX, _timeout(torch.distributed)
    group.allreduce([tensor], options).wait()
    return list(tensor.tolist())


def gathered(value: Any) -> list[Any]:
    """Each PyTorch rank's, in order. JSON must be able to hold it."""
    torch = _torch()
    return _through_store(torch.distributed, value) if torch and size() > 1 else [value]


def meeting_apart(token: int) -> Callable[[bool], bool] | None:
    """For another thread than the voting one: it waits for all ranks, and says if any said True."""
    if (ranks := size()) == 1 or not (torch := _torch()):
        return bool if ranks == 1 else None
    store, numbers = torch.distributed.distributed_c10d._get_default_store(), itertools.count()
    longest = _timeout(torch.distributed).total_seconds()

    def meet(value: bool) -> bool:
        key, began = f"respot/{token}/{next(numbers)}", time.monotonic()
        count = store.add(key, 1 + value * (ranks + 1))
        while count % (ranks + 1) < ranks:  # The store's own `wait` would hold up the other thread.
            if (waited := time.monotonic() - began) > longest:
                raise TimeoutError("a rank has not written its share")
            time.sleep(min(0.2, 0.002 + waited / 10))
            count = store.add(key, 0)
        return bool(count > ranks)

    return meet


def _side_group(distributed: Any) -> Any:
    """A gloo group of our own. A vote over NCCL would make each step wait for the GPU."""
    if (world := distributed.group.WORLD) not in _groups:
        _groups.clear()
        _through_store(distributed, None)  # The time to connect begins once all are here.
        group = None
        with suppress(RuntimeError, ValueError):
            group = distributed.new_group(backend="gloo", timeout=_CONNECTING)
        _groups[world] = group if all(_through_store(distributed, bool(group))) else None
    return _groups[world]


def _through_store(distributed: Any, value: Any) -> list[Any]:
    """It is slower than gloo, but every group has one, and it needs no device."""
    store, number = distributed.distributed_c10d._get_default_store(), next(_rounds)
    key, last = (
        f"respot/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{n}" for n in (number, number - 1)
    )
    store.append(f"{key}/values", json.dumps([distributed.get_rank(), value]) + "\n")
    if store.add(f"{key}/count", 1) == distributed.get_world_size():
        for name in ("values", "count", "all", "readers", "read"):
            store.delete_key(f"{last}/{name}")
        store.set(f"{key}/all", store.get(f"{key}/values"))
    store.wait([f"{key}/all"], _timeout(distributed))
    lines = map(json.loads, store.get(f"{key}/all").splitlines())
    if store.add(f"{key}/readers", 1) == distributed.get_world_size():
        store.set(f"{key}/read", "")
    if not distributed.get_rank():  # The store may end with this process.
        store.wait([f"{key}/read"], _timeout(distributed))
    return [value for _, value in sorted(lines, key=lambda pair: pair[0])]


def _timeout(distributed: Any) -> Any:
    """That of the script's own group."""
    world = distributed.group.WORLD
    with suppress(AttributeError, RuntimeError, ValueError):
        return max(world._get_backend(device).options._timeout for device in world._device_types)
    return distributed.distributed_c10d._get_default_store().timeout


def _torch() -> Any:
    distributed = sys.modules.get("torch.distributed")
    is_up = distributed and distributed.is_available() and distributed.is_initialized()
    return sys.modules["torch"] if is_up else None


def _jax() -> Any:
    # Asking for the number of processes any earlier would start JAX's back end.
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", bool)
    return sys.modules["jax"] if is_initialized() else None
