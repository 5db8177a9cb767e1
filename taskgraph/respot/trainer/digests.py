"""A short text that tells two batches, or two states, apart."""

from __future__ import annotations

import hashlib
import numbers
import os
from collections.abc import Mapping
from typing import Any

OF_A_TENSOR, OF_A_BATCH = 64, 1 << 16  # values that are looked at, evenly spread
_DEEPEST = 6


def digest(value: Any, most: int = OF_A_TENSOR) -> str:
    return hashlib.sha256(repr(_sampled(value, most, _DEEPEST)).encode()).hexdigest()[:8]


def local(tensor: Any) -> Any:
    """This rank's share of one that FSDP2 or DeepSpeed has spread over the ranks."""
    if hasattr(tensor, "to_local"):
        return tensor.to_local()
    return getattr(tensor, "ds_tensor", tensor)


def _sampled(value: Any, most: int, depth: int) -> Any:
    if isinstance(value, str):  # A path may be another on the next machine.
        return os.path.basename(value) if value.startswith("/") else value
    if isinstance(value, os.PathLike):
        return os.path.basename(value)
    if value is None or isinstance(value, numbers.Number | bytes):
        return value
    if hasattr(type(value), "reshape") and hasattr(type(value), "tolist"):
        flat = (local(value).detach() if hasattr(value, "detach") else value).reshape(-1)
        some = flat[:: len(flat) // most + 1].tolist()
        return len(flat), _sampled(some, most, depth) if flat.dtype == object else some
    if depth and isinstance(value, list | tuple):
        return [_sampled(item, most, depth - 1) for item in value]
    named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    items = (pair for pair in named.items() if depth and isinstance(pair[0], str | int))
    return [(name, _sampled(item, most, depth - 1)) for name, item in sorted(items, key=_name)]


def _name(pair: tuple[object, object]) -> str:
    return str(pair[0])
