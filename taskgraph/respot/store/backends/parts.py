"""The parts of a large upload, and the memory that all uploads share."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from respot.files.checksums import Checksum
from respot.files.reading import ChangedError

SMALLEST_PART, _MOST_PARTS = 5 << 20, 10_000  # S3's limits
_MEMORY, _SPARE = 256 << 20, 96 << 20
_SLICE = 256 << 10


def part_size(size: int) -> int:
    return max(SMALLEST_PART, math.ceil(size / _MOST_PARTS))


class _Memory:
    def __init__(self) -> None:
        self._free = _MEMORY
        self._changed = threading.Condition()

    def take(self, least: int, most: int = 0) -> int:
        """Wait for `least` bytes, and take up to `most`."""
        least = min(least, _MEMORY)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= least)
            self._free -= (taken := max(least, min(most, self._free)))
            return taken

    def take_spare(self, size: int) -> int:
        """All or nothing, at once. Most is left for uploads that cannot do without."""
        with self._changed:
            return self.take(size) if self._free - size >= _MEMORY - _SPARE else 0

    def give_back(self, size: int) -> None:
        with self._changed:
            self._free += size
            self._changed.notify_all()

    @contextmanager
    def holding(self, least: int, most: int = 0) -> Iterator[int]:
        taken = self.take(least, most)
        try:
            yield taken
        finally:
            self.give_back(taken)


MEMORY = _Memory()


class Part:
    """It is held in memory while there is some, as the trainer may soon write over its file.

    Otherwise each try reads it from the file again, so memory sets no limit to the parts in flight.
    """

    def __init__(self, start: int, room: int, source: BinaryIO | None) -> None:
        self._start, self._source = start, source
        self._taken = MEMORY.take_spare(room) if source else MEMORY.take(room)
        self._held: list[memoryview] | None = [] if self._taken else None
        self._checksum = Checksum()

    @property
    def size(self) -> int:
        return self._checksum.size

    def add(self, chunk: memoryview) -> None:
        self._checksum.add(chunk)
        if self._held is not None:
            self._held.append(chunk)

    def chunks(self) -> Iterator[bytes | memoryview]:
        if (held := self._held) is not None:
            yield from held
            return
        if not (source := self._source):
            raise ChangedError("the upload has ended")
        again, end = Checksum(), self._start + self.size
        for at in range(self._start, end, _SLICE):
            again.add(chunk := os.pread(source.fileno(), min(_SLICE, end - at), at))
            # Before the last slice, so that the server never has all of a wrong part.
            if at + _SLICE >= end and again.value != self._checksum.value:
                raise ChangedError(f"{source.name} changed while it was being read")
            yield chunk

    def release(self) -> None:
        taken, self._taken, self._held = self._taken, 0, None
        MEMORY.give_back(taken)


def parts_of(
    chunks: Iterable[bytes], size: int, source: BinaryIO | None
) -> Generator[Part, None, None]:
    """At least one, and all but the last of one size. The caller releases each that it gets."""
    room, start = part_size(size), 0
    part: Part | None = Part(0, room, source)
    try:
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                part = part or Part(start, room, source)
                own, rest = rest[: room - part.size], rest[room - part.size :]
                part.add(own)
                if part.size == room:
                    full, part, start = part, None, start + room
                    yield full
        if part:
            last, part = part, None
            yield last
    finally:
        if part:
            part.release()
