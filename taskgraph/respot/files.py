"""Listings: what a folder holds, as values that can be compared, stored and checked."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import xxhash

CHUNK = 4 << 20


@dataclass(frozen=True, slots=True)
class Entry:
    """One file, folder or symbolic link, by its path from the listed folder."""

    path: str
    kind: Literal["file", "folder", "link"]
    size: int = 0
    checksum: str = ""
    executable: bool = False
    target: str = ""
    modified: int = 0  # nanoseconds; restored, but no part of the content
    stamp: tuple[int, ...] = ()  # changes whenever the local file does; never stored


Listing = Sequence[Entry]


def scan(
    root: Path, names: Iterable[str] | None = None, skip: Callable[[str, bool], bool] | None = None
) -> list[Entry]:
    """List `root`, or just `names` in it, without checksums. `skip(path, is_folder)` prunes.

    A relative link to something in the listing stays a link. Any other would dangle on the next
    machine, so it is listed as what it points to.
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
        full = os.path.join(root, path)
        info = os.lstat(full)
        if stat.S_ISLNK(info.st_mode):
            if skip and skip(path, os.path.isdir(full)):
                return
            target = os.readlink(full)
            pointed = os.path.normpath(os.path.join(os.path.dirname(path), target))
            if not os.path.exists(full) or (not os.path.isabs(target) and is_listed(pointed)):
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
                stamp=(info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns),
            )

    top = os.stat(root)
    return [entry for name in tops for entry in visit(name, frozenset({(top.st_dev, top.st_ino)}))]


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
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def content_digest(listing: Listing) -> str:
    """A name for what a listing holds, wherever and whenever it was written."""
    return digest(sorted([e.path, e.kind, e.checksum, e.executable, e.target] for e in listing))


def total_size(listing: Listing) -> int:
    return sum(entry.size for entry in listing)


_STORED = ("path", "kind", "size", "checksum", "executable", "target", "modified")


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
    if not is_inner_path(entry.path):
        raise ValueError(f'it names "{entry.path}", which is outside its folder')
    return entry


def is_inner_path(path: str) -> bool:
    """Whether a path, joined to a folder, names something inside it."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))
