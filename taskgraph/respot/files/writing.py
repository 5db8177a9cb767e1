"""Writing a listing into a folder. A file's pieces may come in any order."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from respot.base import linux
from respot.base.errors import RespotError, StoreUnavailableError, as_outage, explain
from respot.base.parallel import in_parallel
from respot.base.retry import Retry, once
from respot.files.checksums import Checksum
from respot.files.listing import Entry, Listing, mode_of
from respot.files.reading import CHUNK


class NamedTwiceError(RespotError):
    pass


class NewFile:
    def __init__(self, descriptor: int, path: str, retry: Retry) -> None:
        self._descriptor, self._path, self._retry = descriptor, path, retry
        self._is_empty = True

    def fill(self, pieces: Iterable[tuple[int, bytes]], *, hashing: bool = True) -> Checksum:
        """Write each piece at its offset, in place of all that was there, up to any gap.

        The checksum takes bytes in order, so it reads those back that came ahead of their turn.
        """
        self._empty()
        checksum = Checksum()
        ends: dict[int, int] = {}  # of each run that is ahead, by its start
        starts: dict[int, int] = {}
        for at, chunk in pieces:
            self.write(at, chunk)
            if at != checksum.size:
                start = starts.pop(at, at)
                ends[start], starts[at + len(chunk)] = at + len(chunk), start
                continue
            if hashing:
                checksum.add(chunk)
            else:
                checksum.size += len(chunk)
            while end := ends.pop(checksum.size, 0):
                del starts[end]
                if hashing:
                    self._read_back(checksum, end)
                checksum.size = end
        return checksum

    def append(self, chunks: Iterable[bytes], *, hashing: bool = True) -> Checksum:
        return self.fill(with_offsets(chunks), hashing=hashing)

    def clone(self, original: Path) -> Checksum | None:
        """Share another file's blocks until either is written. None where that cannot be done."""
        self._empty()
        if not linux.clone(original, self._descriptor):
            return None
        self._read_back(checksum := Checksum(), os.fstat(self._descriptor).st_size)
        return checksum

    def _empty(self) -> None:
        if not self._is_empty:
            os.ftruncate(self._descriptor, 0)
        self._is_empty = False

    def write(self, at: int, chunk: bytes) -> None:
        rest = memoryview(chunk)

        def write() -> int:
            try:
                return os.pwrite(self._descriptor, rest, at)
            except OSError as error:
                error.filename = self._path
                raise

        while rest:
            written = self._retry(write)
            at, rest = at + written, rest[written:]

    def read(self, start: int, end: int) -> Iterator[bytes]:
        for at in range(start, end, CHUNK):
            yield os.pread(self._descriptor, min(CHUNK, end - at), at)

    def _read_back(self, checksum: Checksum, end: int) -> None:
        for chunk in self.read(checksum.size, end):
            checksum.add(chunk)


def with_offsets(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    at = 0
    for chunk in chunks:
        yield at, chunk
        at += len(chunk)


Fill = Callable[[Entry, NewFile], object]


def materialise(listing: Listing, folder: Path, fill: Fill, retry: Retry = once) -> None:
    with writing(listing, folder, retry) as write:
        in_parallel(lambda entry: write(entry, fill), [e for e in listing if e.kind == "file"])


@contextmanager
def writing(
    listing: Listing, folder: Path, retry: Retry
) -> Iterator[Callable[[Entry, Fill], None]]:
    """Make a listing's folders, and at the end its links. Between, it gives a way to make a file.

    `retry` repeats a write to a full disk.
    """

    def write(entry: Entry, fill: Fill) -> None:
        path, flags = f"{folder}/{entry.path}", os.O_RDWR | os.O_CREAT | os.O_EXCL
        file = os.open(path, flags, mode_of(entry))
        try:
            fill(entry, NewFile(file, path, retry))
        finally:
            os.close(file)

    try:
        # In this order nothing is written through a link.
        parents = {e.path if e.kind == "folder" else os.path.dirname(e.path) for e in listing}
        private = {entry.path for entry in listing if entry.private}
        for path in sorted({"", *parents}):
            (folder / path).mkdir(0o700 if path in private else 0o777, parents=True, exist_ok=True)
        yield write
        for entry in listing:
            if entry.kind == "link":
                (folder / entry.path).symlink_to(entry.target)
        for entry in listing:
            if entry.modified and entry.kind != "link":
                os.utime(f"{folder}/{entry.path}", ns=(entry.modified, entry.modified))
    except FileExistsError as error:
        name = error.filename2 or error.filename
        raise NamedTwiceError(f"a listing names {name} twice") from None
    except OSError as error:
        if isinstance(outage := as_outage(error), StoreUnavailableError):
            raise outage from None
        raise RespotError(f"cannot write to {folder}: {explain(error)}") from None
