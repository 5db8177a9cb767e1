"""Checksums of content, and names for values."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator

_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode


class Checksum:
    """Counts and hashes the chunks that pass through it, with XXH3-128."""

    def __init__(self) -> None:
        import xxhash  # A decision task has only the packages that taskgraph needs.

        self._hash = xxhash.xxh3_128()
        self.size = 0

    def add(self, chunk: bytes | memoryview) -> None:
        self._hash.update(chunk)
        self.size += len(chunk)

    def over(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.add(chunk)
            yield chunk

    @property
    def value(self) -> str:
        return self._hash.hexdigest()


def checksum_of(chunks: Iterable[bytes]) -> str:
    checksum = Checksum()
    for chunk in chunks:
        checksum.add(chunk)
    return checksum.value


def digest(value: object) -> str:
    """A name for a JSON value: the same on every machine and in every release."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]
