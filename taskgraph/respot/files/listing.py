"""Listings: what a folder holds, as values that can be compared, stored and checked."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import xxhash

from respot import compact_json
from respot.base.errors import RespotError, explain

CHUNK = 4 << 20
_STANDSTILL = 10.0
_canonical = compact_json.encoder(sort_keys=True)


@dataclass(frozen=True, slots=True)
class Entry:
    """One file, folder or symbolic link, by its path from the listed folder."""

    path: str
    kind: Literal["file", "folder", "link"]
    size: int = 0
    checksum: str = ""
    executable: bool = False
    target: str = ""
    object: str = ""  # where the store has this file
    modified: int = 0  # nanoseconds; restored, but no part of the content
    stamp: tuple[int, ...] = ()  # changes whenever the local file does; never stored


Listing = Sequence[Entry]


class ChangedError(RespotError):
    """A local file is no longer what was listed."""


def scan(
    root: Path, names: Iterable[str] | None = None, skip: Callable[[str, bool], bool] | None = None
) -> list[Entry]:
    """List `root`, or just `names` in it, without checksums. `skip(path, is_folder)` prunes.

    A link to something in the listing becomes a relative link. Any other would dangle on the next
    machine, so it is listed as what it points to. What vanishes meanwhile is left out.
    """
    tops = sorted(os.listdir(root) if names is None else names)

    def is_listed(path: str) -> bool:
        parts = path.split("/")
        steps = ["/".join(parts[: n + 1]) for n in range(len(parts))]
        return (
            parts[0] != ".."
            and (names is None or any(step in tops for step in steps))
            and not (skip and any(skip(step, (root / step).is_dir()) for step in steps))
        )

    def visit(path: str, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        with suppress(FileNotFoundError):
            yield from describe(path, above)

    def describe(path: str, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        full = os.path.join(root, path)
        info = os.lstat(full)
        if stat.S_ISLNK(info.st_mode):
            if skip and skip(path, os.path.isdir(full)):
                return
            target = os.readlink(full)
            pointed = os.path.relpath(os.path.join(os.path.dirname(full), target), root)
            if is_listed(pointed) and os.path.isabs(target):
                target = os.path.relpath(target, os.path.dirname(full))
            if is_listed(pointed) or not os.path.exists(full):
                yield Entry(path, "link", target=target)
                return
            info = os.stat(full)
        is_folder, identity = stat.S_ISDIR(info.st_mode), (info.st_dev, info.st_ino)
        if (skip and skip(path, is_folder)) or identity in above:
            return
        if is_folder:
            yield Entry(path, "folder", modified=info.st_mtime_ns)
            for name in sorted(os.listdir(full)):
                yield from visit(f"{path}/{name}", above | {identity})
        elif stat.S_ISREG(info.st_mode):
            yield Entry(
                path,
                "file",
                size=info.st_size,
                executable=bool(info.st_mode & stat.S_IXUSR),
                modified=info.st_mtime_ns,
                stamp=_stamp(info),
            )

    top = os.stat(root)
    return [entry for name in tops for entry in visit(name, frozenset({(top.st_dev, top.st_ino)}))]


def _stamp(info: os.stat_result) -> tuple[int, ...]:
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def select(listing: Listing, paths: Iterable[str]) -> list[Entry]:
    """The entries at or under `paths`, with whatever their links point to."""
    wanted = set(paths)
    while True:
        chosen = [entry for entry in listing if is_under(entry.path, wanted)]
        targets = {
            os.path.normpath(os.path.join(os.path.dirname(entry.path), entry.target))
            for entry in chosen
            if entry.kind == "link"
        }
        if targets <= wanted:
            return chosen
        wanted |= targets


def is_under(path: str, tops: Container[str]) -> bool:
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return bool(path)


def read_unchanged(root: Path, entry: Entry) -> Iterator[bytes]:
    """A scanned file's content as it was listed, or ChangedError. Once open, it may be deleted."""
    checksum, path = Checksum(), root / entry.path
    try:
        with open(path, "rb", buffering=0) as file:
            chunks = iter(lambda: file.read(CHUNK), b"")
            yield from checksum.over(chunks) if entry.checksum else chunks
            size, info = file.tell(), os.fstat(file.fileno())
    except FileNotFoundError:
        raise ChangedError(f"{path} was deleted before it could be read") from None
    except OSError as error:
        raise RespotError(f"cannot read {explain(error)}") from None
    fields = None if info.st_nlink else -1  # Deleting it moved its change time.
    if entry.checksum:
        is_same = entry.checksum == checksum.value
    else:
        is_same = not entry.stamp or _stamp(info)[:fields] == entry.stamp[:fields]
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
        if (file.tell(), _stamp(os.fstat(file.fileno()))) != (entry.size, entry.stamp):
            raise ChangedError(f"{path} changed while it was being read")


def read_chunks(path: Path) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            yield chunk


class Checksum:
    """Counts and hashes the chunks that pass through it, with XXH3-128."""

    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()
        self.size = 0

    def over(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hash.update(chunk)
            self.size += len(chunk)
            yield chunk

    @property
    def value(self) -> str:
        return self._hash.hexdigest()


def checksum_of(chunks: Iterable[bytes]) -> str:
    checksum = Checksum()
    for _ in checksum.over(chunks):
        pass
    return checksum.value


def digest(value: object) -> str:
    """A name for a JSON value: the same on every machine and in every release."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]


def content_digest(listing: Listing) -> str:
    """A name for what a listing holds, wherever and whenever it was written."""
    return digest(sorted([e.path, e.kind, e.checksum, e.executable, e.target] for e in listing))


def total_size(listing: Listing) -> int:
    return sum(entry.size for entry in listing)


_STORED = ("path", "kind", "size", "checksum", "executable", "target", "modified", "object")


def encode_listing(listing: Listing) -> bytes:
    """One JSON object a line, with empty fields left out."""
    rows = ({name: value for name in _STORED if (value := getattr(e, name))} for e in listing)
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def decode_listing(data: bytes) -> list[Entry]:
    """Read a stored listing. Raises ValueError for one that names a place outside its folder."""
    try:
        return [_decode_entry(json.loads(line)) for line in data.splitlines()]
    except (TypeError, AttributeError) as error:
        raise ValueError(f"it is not a listing ({error})") from None


def _decode_entry(row: dict[str, Any]) -> Entry:
    entry = Entry(**{name: row[name] for name in _STORED if name in row})
    for path in (entry.path, entry.object or entry.path):
        if not is_inner_path(path):
            raise ValueError(f'it names "{path}", which is outside its folder')
    return entry


def is_inner_path(path: str) -> bool:
    """Whether a path, joined to a folder, names something inside it."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))
