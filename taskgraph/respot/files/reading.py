"""Reading a listed file, which may change meanwhile."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from respot.base.errors import RespotError, explain
from respot.files.checksums import Checksum, checksum_of
from respot.files.listing import Entry, stamp_of

CHUNK = 512 << 10
_STANDSTILL = 10.0


class ChangedError(RespotError):
    """A local file is no longer what was listed."""


class Source(NamedTuple):
    """The file that some chunks are read from. A store may read it too, or clone it."""

    path: Path
    is_spent: bool = False  # It is respot's own, and nothing will write to it again.


class FileChunks(Iterator[bytes]):
    def __init__(self, chunks: Iterator[bytes], source: Source) -> None:
        self._chunks, self.source = chunks, source

    def __next__(self) -> bytes:
        return next(self._chunks)


def read_unchanged(root: Path, entry: Entry, *, is_spent: bool = False) -> FileChunks:
    """A scanned file's content as it was listed, or ChangedError. Once open, it may be deleted."""
    path = root / entry.path
    return FileChunks(_read_unchanged(path, entry), Source(path, is_spent))


def _read_unchanged(path: Path, entry: Entry) -> Iterator[bytes]:
    checksum = Checksum()
    try:
        with open(path, "rb", buffering=0) as file:
            chunks = iter(lambda: file.read(CHUNK), b"")
            # With a checksum to vouch for its first bytes, a file may have grown since.
            yield from checksum.over(_start_of(file, entry.size)) if entry.checksum else chunks
            size, info = file.tell(), os.fstat(file.fileno())
    except FileNotFoundError:
        raise ChangedError(f"{path} was deleted before it could be read") from None
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise ChangedError(f"cannot read {explain(error)}") from None
    except OSError as error:
        raise RespotError(f"cannot read {explain(error)}") from None
    # Its change time moves when it gains or loses a name, by a hard link or by being deleted.
    fields = None if {info.st_nlink, *entry.stamp[3:4]} == {1} else 3
    if entry.checksum:
        is_same = entry.checksum == checksum.value
    else:
        is_same = not entry.stamp or stamp_of(info)[:fields] == entry.stamp[:fields]
    if not is_same or size != entry.size:
        raise ChangedError(f"{path} changed while it was being read")


def read_growing(path: Path, closed: Callable[[], Entry | None]) -> Iterator[bytes]:
    """A file's content as it is written, until `closed` gives it as it was then listed.

    Raises ChangedError if that is not what was read, or if the file stands still while open.
    """
    early, grew = Checksum(), time.monotonic()
    with open(path, "rb", buffering=0) as file:
        while not (entry := closed()):
            if os.fstat(file.fileno()).st_size - early.size >= CHUNK:
                yield from early.over([file.read(CHUNK)])
                grew = time.monotonic()
            elif time.monotonic() - grew > _STANDSTILL:
                raise ChangedError(f"{path} is open, and does not grow")
            else:
                time.sleep(0.01)
        again = (os.pread(file.fileno(), CHUNK, at) for at in range(0, early.size, CHUNK))
        if checksum_of(again) != early.value:  # Some writers go back to fill in a header.
            raise ChangedError(f"{path} changed while it was being read")
        while closed() and (chunk := file.read(CHUNK)):
            yield chunk
        if (file.tell(), stamp_of(os.fstat(file.fileno()))) != (entry.size, entry.stamp):
            raise ChangedError(f"{path} changed while it was being read")


def read_chunks(path: Path, size: float = math.inf) -> Iterator[bytes]:
    """A file's content, or its first `size` bytes."""
    with open(path, "rb", buffering=0) as file:
        yield from _start_of(file, size)


def _start_of(file: BinaryIO, size: float) -> Iterator[bytes]:
    while chunk := file.read(int(min(CHUNK, size))):
        size -= len(chunk)
        yield chunk
