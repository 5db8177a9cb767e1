"""Writing a listing into a folder. A file's pieces may come in any order."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

from respot.base import linux
from respot.base.errors import RespotError, StoreUnavailableError, as_outage, explain
from respot.base.parallel import WORKERS, in_parallel
from respot.base.retry import Retry, once
from respot.files.checksums import Checksum
from respot.files.listing import Entry, Listing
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
            self._write(at, memoryview(chunk))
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

    def _write(self, at: int, rest: memoryview) -> None:
        def write() -> int:
            try:
                return os.pwrite(self._descriptor, rest, at)
            except OSError as error:
                error.filename = self._path
                raise

        while rest:
            written = self._retry(write)
            at, rest = at + written, rest[written:]

    def _read_back(self, checksum: Checksum, end: int) -> None:
        for at in range(checksum.size, end, CHUNK):
            checksum.add(os.pread(self._descriptor, min(CHUNK, end - at), at))


def with_offsets(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    at = 0
    for chunk in chunks:
        yield at, chunk
        at += len(chunk)


def materialise(
    listing: Listing,
    folder: Path,
    fill: Callable[[Entry, NewFile], object],
    retry: Retry = once,
    present: Container[str] = (),
    at_once: int = WORKERS,
) -> None:
    """Write a listing into a folder that has none of it but the `present` files.

    `retry` repeats a write to a full disk.
    """
    locate = functools.partial(os.path.join, folder)

    def write(entry: Entry) -> None:
        path, flags = locate(entry.path), os.O_RDWR | os.O_CREAT | os.O_EXCL
        file = os.open(path, flags, 0o777 if entry.executable else 0o666)
        try:
            fill(entry, NewFile(file, path, retry))
        finally:
            os.close(file)

    try:
        # Every folder comes first and every link last, so nothing is written through a link.
        parents = {e.path if e.kind == "folder" else os.path.dirname(e.path) for e in listing}
        for path in sorted({"", *parents}):
            (folder / path).mkdir(parents=True, exist_ok=True)
        files = [entry for entry in listing if entry.kind == "file" and entry.path not in present]
        in_parallel(write, files, at_once)
        for entry in listing:
            if entry.kind == "link":
                (folder / entry.path).symlink_to(entry.target)
        for entry in listing:
            if entry.modified and entry.kind != "link":
                os.utime(locate(entry.path), ns=(entry.modified, entry.modified))
    except FileExistsError as error:
        raise NamedTwiceError(
            f"a listing names {error.filename2 or error.filename} twice"
        ) from None
    except OSError as error:
        if isinstance(outage := as_outage(error), StoreUnavailableError):
            raise outage from None
        raise RespotError(f"cannot write to {folder}: {explain(error)}") from None
