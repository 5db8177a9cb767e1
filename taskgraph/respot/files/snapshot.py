"""A task's folders as they stood at one moment, though the trainer has gone on."""

from __future__ import annotations

import os
import tempfile
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from respot.files.listing import Entry, Listing, folders_of, is_under, stamp_of
from respot.files.reading import CHUNK, ChangedError, read_unchanged

# Where a checkpoint's listing has what is not of the checkpoint folder. No scan lists such names.
OUTPUT = ".respot-output"
NODES = ".respot-nodes"
WORK = ".respot-work"  # where `get` puts what a task has written in its copy of the project
IN_MEMORY = 256 << 10


class Roots(NamedTuple):
    checkpoints: Path
    output: Path | None = None  # None where it needs no listing of its own

    def by_prefix(self) -> list[tuple[str, Path]]:
        """Each folder, after what its paths begin with in a listing."""
        return [("", self.checkpoints), *([(f"{OUTPUT}/", self.output)] if self.output else [])]

    def split(self, path: str) -> tuple[Path, str]:
        top, _, rest = path.partition("/")
        return (self.output, rest) if self.output and top == OUTPUT else (self.checkpoints, path)

    def prefix_of(self, path: str) -> str:
        """With no output folder of its own this time, what a checkpoint has of one stays hidden."""
        return f"{OUTPUT}/" if self.output and path.startswith(f"{OUTPUT}/") else ""

    def part(self, prefix: str, listing: Listing) -> list[Entry]:
        """What a checkpoint has of one folder, by the paths there."""
        own = [entry for entry in listing if self.prefix_of(entry.path) == prefix]
        return [replace(entry, path=entry.path[len(prefix) :]) for entry in own] if prefix else own

    def locate(self, path: str) -> Path:
        root, rest = self.split(path)
        return root / rest


def as_seen_by(node: int, listing: Listing) -> list[Entry]:
    """Where nodes wrote different files of one name, each gets its own."""
    own = f"{NODES}/{node}/"
    seen = {entry.path: entry for entry in listing if not entry.path.startswith(f"{NODES}/")}
    apart = [replace(e, path=e.path[len(own) :]) for e in listing if e.path.startswith(own)]
    return list((seen | {entry.path: entry for entry in apart}).values())


def shown(path: str) -> str:
    """A listing's path, as a message has it."""
    top, _, rest = path.partition("/")
    return f"{rest} (in the output)" if top == OUTPUT else path


class Copy:
    """One version of a file: in memory, or as the start of a file that has no name."""

    def __init__(self, entry: Entry, content: bytes | int, *, is_start: bool = False) -> None:
        self.entry, self._content = entry, content
        self.is_start = is_start  # of the very file
        if isinstance(content, int):
            weakref.finalize(self, os.close, content)

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self._content, bytes):
            yield self._content
            return
        for start in range(0, self.entry.size, CHUNK):
            size = min(CHUNK, self.entry.size - start)
            if len(chunk := os.pread(self._content, size, start)) != size:
                raise ChangedError(f"{shown(self.entry.path)} was cut before it could be read")
            yield chunk


def copy_of(file: Path, entry: Entry, spool: Path, *, is_rewritten: bool) -> Copy:
    """The file as it is now. One that is being rewritten gets a moment to be whole again."""
    for tries_left in reversed(range(8)):
        with open(file, "rb") as source:
            info = os.fstat(source.fileno())
            now = replace(entry, size=info.st_size, modified=info.st_mtime_ns, stamp=stamp_of(info))
            if now.size <= IN_MEMORY:
                data = source.read(now.size)
                copy, size = Copy(now, data), len(data)
            else:
                with tempfile.TemporaryFile(dir=spool) as target:
                    starts = range(0, now.size, CHUNK)
                    size = sum(
                        target.write(source.read(min(CHUNK, now.size - at))) for at in starts
                    )
                    copy = Copy(now, os.dup(target.fileno()))
            is_steady = size and stamp_of(os.fstat(source.fileno())) == now.stamp
        is_rewritten |= now.size < entry.size
        if size == now.size and (is_steady or not is_rewritten or not tries_left):
            return copy
        time.sleep(0.002)
    raise ChangedError(f"{shown(entry.path)} changed while it was being read")


def start_of(file: Path, entry: Entry) -> Copy:
    """A file that only grows needs no copy: its first bytes stay."""
    return Copy(entry, os.open(file, os.O_RDONLY), is_start=True)


@dataclass(frozen=True)
class Snapshot:
    roots: Roots
    files: Mapping[str, Entry]
    copies: Mapping[str, Copy]
    unfinished: Mapping[str, str]  # what was still being written, with the sign of that
    beside: frozenset[str] = frozenset()  # what the attempt has written, and not as part of a save

    def copy_of(self, entry: Entry) -> Copy | None:
        copy = self.copies.get(entry.path)
        return copy if copy and copy.entry.stamp == entry.stamp else None

    def joined(self, now: Snapshot, paths: Collection[str], spared: Collection[str]) -> Snapshot:
        """With some paths and their own folders as they are `now`, and without what has gone."""
        folders = {path.rpartition("/")[0] for path in paths} - folders_of(spared) - {"", OUTPUT}
        fresh = {p: e for p, e in now.files.items() if p in paths or is_under(p, folders)}
        files = {p: e for p, e in self.files.items() if p in now.files or p in spared}
        copies = {**self.copies, **{p: copy for p, copy in now.copies.items() if p in fresh}}
        unfinished = {p: why for p, why in self.unfinished.items() if p not in fresh}
        return Snapshot(now.roots, files | fresh, copies, unfinished, self.beside.union(paths))

    def read(self, entry: Entry) -> Iterator[bytes]:
        """Raises ChangedError if neither a copy nor the disk has this version."""
        if copy := self.copy_of(entry):
            return copy.chunks()
        root, path = self.roots.split(entry.path)
        return read_unchanged(root, replace(entry, path=path))
