"""An object's checksum, worked out as its service does."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable

import anycrc

from respot.store.backends.service import Stated

_CRCS = {"CRC32": ("CRC32", 4), "CRC32C": ("CRC32-ISCSI", 4), "CRC64NVME": ("CRC64-NVME", 8)}
Read = Callable[[int, int], Iterable[bytes]]  # from a byte, up to another


def worked_out(stated: Stated, read: Read, size: int) -> bytes:
    if not stated.part_size:
        return _of(stated.algorithm, read(0, size))
    starts = range(0, size, stated.part_size)
    parts = (read(at, min(size, at + stated.part_size)) for at in starts)
    return _of(stated.algorithm, (_of(stated.algorithm, part) for part in parts))


def _of(algorithm: str, chunks: Iterable[bytes]) -> bytes:
    if algorithm in _CRCS:
        (name, size), value = _CRCS[algorithm], 0
        model = anycrc.Model(name)
        for chunk in chunks:
            value = model.calc(chunk, value)
        return value.to_bytes(size, "big")
    found = hashlib.new(algorithm.lower(), usedforsecurity=False)
    for chunk in chunks:
        found.update(chunk)
    return found.digest()
