"""Safetensors files, written from one buffer and read in place. They need no library for that."""

from __future__ import annotations

import json
import math
import mmap
import os
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

# By the name that torch and NumPy have for it: its code, and its size.
DTYPES = {
    "bool": ("BOOL", 1),
    "bfloat16": ("BF16", 2),
    "complex64": ("C64", 8),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    **{f"float{bits}": (f"F{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"int{bits}": (f"I{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"U{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}
_OFFSETS = "DCP_SHARDING_INFO"  # as torch's distributed checkpoint records a shard in such a file
_CHUNK = 32 << 20
_SHARE_OF_ROOM = 0.8


class Piece(NamedTuple):
    """A tensor, or one shard of it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    offsets: tuple[int, ...] | None  # in the whole
    array: Any  # of torch or NumPy or, once it is stored, its bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype][1]


class Buffer:
    """One copy of the tensors in the machine's memory, which each save uses again."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | None = None
        self._unpin: Callable[[], object] | None = None

    def make_room(self, size: int) -> bool:
        if self._memory and len(self._memory) >= size:
            return True
        if self._unpin:
            self._unpin()
        self._memory = self._unpin = None
        if size * int(os.environ.get("LOCAL_WORLD_SIZE", 1)) < _SHARE_OF_ROOM * _free_memory():
            with suppress(OSError):
                self._memory = mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE)
                self._memory.madvise(mmap.MADV_DONTFORK)  # or each new worker makes it fault again
                self._memory.madvise(mmap.MADV_HUGEPAGE)
        return self._memory is not None

    def take(self, pieces: Sequence[Piece]) -> list[Piece]:
        assert self._memory
        whole, start, copies, gpus = memoryview(self._memory), 0, [], set()
        for piece in _aligned(pieces):
            own, start = whole[start : start + piece.size], start + piece.size
            copies.append(piece._replace(array=own))
            if piece.size and hasattr(piece.array, "detach"):
                if piece.array.is_cuda:
                    gpus.add(piece.array.device)
                    self._unpin = self._unpin or _pin(self._memory)
                as_tensor(copies[-1]).copy_(piece.array, non_blocking=piece.array.is_cuda)
            elif piece.size:
                as_array(copies[-1])[...] = piece.array
        for gpu in gpus:
            sys.modules["torch"].cuda.synchronize(gpu)
        return copies


def write(path: Path, pieces: Sequence[Piece], is_wanted: Callable[[], bool]) -> None:
    pieces, start = _aligned(pieces), 0
    shards = {p.name: {"saved_offsets": p.offsets} for p in pieces if p.offsets is not None}
    header: dict[str, Any] = {"__metadata__": {"format": "pt", _OFFSETS: json.dumps(shards)}}
    for piece in pieces:
        span, start = (start, start + piece.size), start + piece.size
        header[piece.name] = {
            "dtype": DTYPES[piece.dtype][0],
            "shape": piece.shape,
            "data_offsets": span,
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for chunk in (chunk for piece in pieces for chunk in _chunks(piece)):
            if not is_wanted():
                raise InterruptedError
            file.write(chunk)


def read(paths: Iterable[Path]) -> dict[str, list[Piece]]:
    """By name, in the order of the files. Nothing is loaded before it is used."""
    found, names = defaultdict(list), {code: name for name, (code, _) in DTYPES.items()}
    for path in paths:
        with open(path, "rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        start = 8 + struct.unpack_from("<Q", whole)[0]
        header = json.loads(bytes(whole[8:start]))
        shards = json.loads(header.pop("__metadata__")[_OFFSETS])
        for name, one in header.items():
            begin, end = one["data_offsets"]
            offsets = tuple(shards[name]["saved_offsets"]) if name in shards else None
            data = whole[start + begin : start + end]
            piece = Piece(name, names[one["dtype"]], tuple(one["shape"]), offsets, data)
            found[name.partition("#")[0]].append(piece)
    return found


def as_tensor(stored: Piece) -> Any:
    torch = sys.modules["torch"]
    dtype = getattr(torch, stored.dtype)
    if not stored.size:
        return torch.empty(stored.shape, dtype=dtype, device="cpu")
    return torch.frombuffer(stored.array, dtype=dtype).view(stored.shape)


def as_array(stored: Piece) -> Any:
    return sys.modules["numpy"].frombuffer(stored.array, stored.dtype).reshape(stored.shape)


def _aligned(pieces: Sequence[Piece]) -> list[Piece]:
    """The format allows no gaps, so the widest values come first."""
    return sorted(pieces, key=lambda piece: -DTYPES[piece.dtype][1])


def _chunks(piece: Piece) -> Iterator[Any]:
    """With no buffer, it takes a little memory at a time."""
    array = piece.array
    if isinstance(array, memoryview):
        yield from (array[start : start + _CHUNK] for start in range(0, len(array), _CHUNK))
        return
    flat, count = array.reshape(-1), _CHUNK // DTYPES[piece.dtype][1]
    for part in (flat[start : start + count] for start in range(0, len(flat), count)):
        if hasattr(part, "detach"):
            import ctypes

            part = part.cpu().contiguous()
            yield (ctypes.c_char * (len(part) * part.element_size())).from_address(part.data_ptr())
        else:
            yield sys.modules["numpy"].ascontiguousarray(part).view("uint8")


def _pin(memory: mmap.mmap) -> Callable[[], object]:
    """torch's own pinned memory would round the size up to a power of two."""
    torch = sys.modules["torch"]
    address, driver = torch.frombuffer(memory, dtype=torch.uint8).data_ptr(), torch.cuda.cudart()
    if int(driver.cudaHostRegister(address, len(memory), 0)):
        with suppress(RuntimeError):  # The refusal would otherwise fail the script's next kernel.
            torch.zeros(1, device="cuda")
        return bool
    return lambda: driver.cudaHostUnregister(address)


def _free_memory() -> int:
    """Of the machine, and of each control group that this process is in."""

    def table(path: Path) -> dict[str, int]:
        rows = map(str.split, path.read_text().splitlines())
        return {row[0]: int(row[1]) for row in rows}

    found = [table(Path("/proc/meminfo"))["MemAvailable:"] << 10]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, kind, name = line.split(":", 2)
        limit, used = ("memory.limit_in_bytes", "total_rss") if kind else ("memory.max", "anon")
        own = Path("/sys/fs/cgroup", kind, name.lstrip("/"))
        for folder in (own, *own.parents) if kind in ("", "memory") else ():
            with suppress(OSError, ValueError, KeyError):
                found.append(
                    int((folder / limit).read_text()) - table(folder / "memory.stat")[used]
                )
    return min(found)
