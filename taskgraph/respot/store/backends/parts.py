"""The parts of a large upload, and the memory that all uploads share."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import anycrc

from respot.files.checksums import Checksum
from respot.files.reading import CHUNK, ChangedError

SMALLEST_PART, _MOST_PARTS = 5 << 20, 10_000  # S3's limits
_MEMORY, _SPARE = 256 << 20, 96 << 20
_LARGE_PART, _ROUNDS = 32 << 20, 4
_crc32 = anycrc.Model("CRC32").calc


def part_size(size: int, for_each_lane: int = 0) -> int:
    """Each request costs CPU, so parts grow while every lane still has a few of them to send."""
    wanted = min(_LARGE_PART, for_each_lane // _ROUNDS >> 20 << 20)
    return max(SMALLEST_PART, wanted, math.ceil(size / _MOST_PARTS))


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


class Plan(NamedTuple):
    size: int  # of the file
    room: int  # of each part
    source: BinaryIO | None
    needs_crc: bool


class Part:
    """One of a small file is held while there is memory, as the trainer may soon write over it.

    Otherwise each try reads it from the file again, so memory sets no limit to the parts in flight.
    """

    def __init__(self, start: int, plan: Plan) -> None:
        self._start, self._source = start, plan.source
        if not plan.source:
            self._taken = MEMORY.take(plan.room)
        else:
            self._taken = MEMORY.take_spare(plan.room) if plan.size <= _SPARE else 0
        self._held: list[memoryview] | None = [] if self._taken else None
        self._checksum, self.crc32 = Checksum(), 0 if plan.needs_crc else None

    @property
    def size(self) -> int:
        return self._checksum.size

    def add(self, chunk: memoryview) -> None:
        self._checksum.add(chunk)
        if self.crc32 is not None:
            self.crc32 = _crc32(chunk, self.crc32)
        if self._held is not None:
            self._held.append(chunk)

    def chunks(self) -> Iterator[bytes | memoryview]:
        if (held := self._held) is not None:
            yield from held
            return
        if not (source := self._source):
            raise ChangedError("the upload has ended")
        again, end = Checksum(), self._start + self.size
        for at in range(self._start, end, CHUNK):
            again.add(chunk := os.pread(source.fileno(), min(CHUNK, end - at), at))
            # Before the last slice, so that the server never has all of a wrong part.
            if at + CHUNK >= end and again.value != self._checksum.value:
                raise ChangedError(f"{source.name} changed while it was being read")
            yield chunk

    def release(self) -> None:
        taken, self._taken, self._held = self._taken, 0, None
        MEMORY.give_back(taken)


def parts_of(chunks: Iterable[bytes], plan: Plan) -> Generator[Part, None, None]:
    """At least one, and all but the last of one size. The caller releases each that it gets."""
    room, start = plan.room, 0
    part: Part | None = Part(0, plan)
    try:
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                part = part or Part(start, plan)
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
