"""The tensors of torch, NumPy and JAX, as pieces for a file and back."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from respot.trainer.digests import digest
from respot.trainer.loop import vote
from respot.trainer.stated.tensor_files import DTYPES, Piece, as_array, as_tensor

_LEAST_SHARED = 4096  # bytes
_WRAPPERS = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "OptimizedModule": "_orig_mod",
}


class Slot(NamedTuple):
    """What a pickle has in place of a tensor."""

    library: str
    name: str
    shape: tuple[int, ...]
    details: dict[str, Any]


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: object) -> bool:
    numpy, jax = sys.modules.get("numpy"), sys.modules.get("jax")
    return (
        is_tensor(value)
        or bool(numpy and type(value) is numpy.ndarray)
        or bool(jax and isinstance(value, jax.Array))
    )


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh")


def bare(model: Any) -> Any:
    """Its tensors have the same names with DDP or `torch.compile` around it, and without."""
    while name := _WRAPPERS.get(type(model).__name__):
        model = getattr(model, name)
    return model


def pieces_of(array: Any, name: str) -> tuple[Slot, list[Piece]] | None:
    """None for what a file of tensors cannot hold, such as a sparse one."""
    if is_tensor(array):
        return _of_torch(array, name)
    if type(array).__module__.startswith("jax"):
        return _of_jax(array, name)
    if array.dtype.name not in DTYPES or not array.dtype.isnative:
        return None
    return Slot("numpy", name, array.shape, {}), [
        Piece(name, array.dtype.name, array.shape, None, array)
    ]


def own_share(pieces: Sequence[Piece]) -> list[Piece]:
    """One rank writes a tensor that is the same on all, as under DDP. Every rank must call it."""
    shared = [
        p for p in pieces if is_tensor(p.array) and p.offsets is None and p.size >= _LEAST_SHARED
    ]
    if vote.size() == 1 or not _is_common([int(digest([p[:3] for p in shared]), 16) >> 1])[0]:
        return list(pieces)
    loads, others = [0] * vote.size(), set()
    for piece, is_common in zip(
        shared, _is_common([_checksum(p.array) for p in shared]), strict=True
    ):
        if is_common:
            loads[writer := loads.index(min(loads))] += piece.size
            others |= {piece.name} if writer != vote.rank() else set()
    return [piece for piece in pieces if piece.name not in others]


class Loader:
    def __init__(self, stored: Mapping[str, list[Piece]], live: Mapping[str, Any]) -> None:
        """`stored` has this rank's pieces first. The `live` arrays show how to spread them."""
        self._stored, self._live = stored, live

    def load(self, slot: Slot) -> Any:
        pieces = self._stored[slot.name]
        if slot.library == "numpy":
            return as_array(pieces[0]).copy()
        return self._torch(slot, pieces) if slot.library == "torch" else self._jax(slot, pieces)

    def _torch(self, slot: Slot, pieces: list[Piece]) -> Any:
        torch, details = importlib.import_module("torch"), slot.details
        dtype = getattr(torch, pieces[0].dtype)
        if mesh := self._mesh(details):
            spread = importlib.import_module("torch.distributed.tensor")
            tensor = spread.empty(
                slot.shape, dtype=dtype, device_mesh=mesh, placements=details["placements"]
            )
            _fill(tensor.to_local(), tensor.__create_chunk_list__()[0].offsets, pieces, as_tensor)
        elif pieces[0].offsets is not None:  # It is no longer sharded.
            tensor = _fill(
                torch.empty(slot.shape, dtype=dtype), (0,) * len(slot.shape), pieces, as_tensor
            )
        else:
            tensor, device = as_tensor(pieces[0]), torch.device(details["device"])
            if device.type == "cuda" and torch.cuda.device_count() <= (device.index or 0):
                device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
            if not details["is_lent"]:
                tensor = tensor.to(device, copy=True, memory_format=details["layout"])
        if details["is_parameter"]:
            return torch.nn.Parameter(tensor, details["trains"])
        return tensor.requires_grad_(details["trains"])

    def _mesh(self, details: Mapping[str, Any]) -> Any:
        meshes = (one.device_mesh for one in self._live.values() if is_sharded(one))
        alike = (m for m in meshes if (m.ndim, m.mesh_dim_names) == details["mesh"])
        return next(alike, None) if "mesh" in details else None

    def _jax(self, slot: Slot, pieces: list[Piece]) -> Any:
        jax, numpy = map(importlib.import_module, ("jax", "numpy"))

        def part(index: tuple[slice, ...]) -> Any:
            spans = [one.indices(size) for one, size in zip(index, slot.shape, strict=False)]
            spans += [(0, size, 1) for size in slot.shape[len(spans) :]]
            empty = numpy.empty([end - start for start, end, _ in spans], pieces[0].dtype)
            own = pieces if pieces[0].offsets is not None else pieces[:1]
            return _fill(empty, [start for start, *_ in spans], own, as_array)

        sharding = getattr(self._live.get(slot.name), "sharding", None)
        if sharding and len(sharding.device_set) > 1:
            array = jax.make_array_from_callback(slot.shape, sharding, part)
        elif slot.details["is_weak"] and not slot.shape:  # It takes the type of what it meets.
            array = jax.numpy.asarray(part(()).item())
        else:
            array = jax.numpy.asarray(part(()))
        return (
            jax.random.wrap_key_data(array, impl=kind) if (kind := slot.details["key"]) else array
        )


def _of_torch(tensor: Any, name: str) -> tuple[Slot, list[Piece]] | None:
    torch, dtype = sys.modules["torch"], str(tensor.dtype).removeprefix("torch.")
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not (
        tensor.is_nested or tensor.is_meta
    )
    if (
        dtype not in DTYPES
        or tensor.layout != torch.strided
        or not (is_plain or is_sharded(tensor))
    ):
        return None
    is_own_gpu = tensor.is_cuda and tensor.device.index == torch.cuda.current_device()
    is_by_pixel = (
        tensor.ndim == 4
        and not tensor.is_contiguous()
        and tensor.is_contiguous(memory_format=torch.channels_last)
    )
    details = {
        "device": "cuda" if is_own_gpu else str(tensor.device),
        "layout": torch.channels_last if is_by_pixel else torch.contiguous_format,
        "trains": tensor.requires_grad and tensor.is_leaf,
        "is_parameter": isinstance(tensor, torch.nn.Parameter),
        "is_lent": False,  # Whoever loads it makes a copy.
    }
    slot, own = Slot("torch", name, tuple(tensor.shape), details), tensor.detach()
    if not is_sharded(tensor):
        return slot, [Piece(name, dtype, slot.shape, None, own.resolve_conj())]
    mesh, own = (
        tensor.device_mesh,
        own.redistribute(placements=[_settled(p) for p in own.placements]),
    )
    details |= {"mesh": (mesh.ndim, mesh.mesh_dim_names), "placements": own.placements}
    places = zip(own.placements, mesh.get_coordinate(), strict=True)
    is_copy = any(placement.is_replicate() and place for placement, place in places)
    offsets, shard = tuple(own.__create_chunk_list__()[0].offsets), own.to_local()
    return slot, [] if is_copy else [Piece(name, dtype, tuple(shard.shape), offsets, shard)]


def _settled(placement: Any) -> Any:
    return (
        sys.modules["torch.distributed.tensor"].Replicate() if placement.is_partial() else placement
    )


def _of_jax(array: Any, name: str) -> tuple[Slot, list[Piece]] | None:
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    details = {
        "key": is_key and str(jax.random.key_impl(array)),
        "is_weak": not is_key and array.weak_type,
    }
    array = jax.random.key_data(array) if is_key else array
    if (dtype := array.dtype.name) not in DTYPES:
        return None
    slot = Slot("jax", name, array.shape, details)
    if array.is_fully_addressable:
        return slot, [Piece(name, dtype, array.shape, None, numpy.asarray(array))]
    shards = enumerate(shard for shard in array.addressable_shards if not shard.replica_id)
    return slot, [
        Piece(
            f"{name}#{n}",
            dtype,
            one.data.shape,
            tuple(i.start or 0 for i in one.index),
            numpy.asarray(one.data),
        )
        for n, one in shards
    ]


def _fill(target: Any, corner: Iterable[int], pieces: Iterable[Piece], view: Any) -> Any:
    """`target` is the part of the whole that begins at `corner`."""
    corner = tuple(corner)
    for piece in pieces:
        offsets = piece.offsets or (0,) * len(corner)
        sides = list(zip(corner, target.shape, offsets, piece.shape, strict=True))
        spans = [(max(a, b), min(a + m, b + n), a, b) for a, m, b, n in sides]
        if all(start < end for start, end, *_ in spans):
            to = tuple(slice(start - a, end - a) for start, end, a, _ in spans)
            target[to] = view(piece)[tuple(slice(start - b, end - b) for start, end, _, b in spans)]
    return target


def _checksum(tensor: Any) -> int:
    """The sum of its words has every value in it, and the digest their order."""
    torch, flat = sys.modules["torch"], tensor.reshape(-1)
    words = flat.view({1: torch.uint8, 2: torch.int16}.get(flat.element_size(), torch.int32))
    return int(digest([words.sum(dtype=torch.int32), flat]), 16) >> 1


def _is_common(values: Sequence[int]) -> list[bool]:
    highest = vote.highest(0, *values, *(-value for value in values))[1:]
    return [high == -low for high, low in zip(highest, highest[len(values) :], strict=False)]
