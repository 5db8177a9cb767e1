"""Listings: what a folder holds, as values that can be compared, stored and checked."""

from __future__ import annotations

import functools
import json
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from respot.files.checksums import digest


@dataclass(frozen=True, slots=True)
class Entry:
    """One file, folder or symbolic link, by its path from the listed folder."""

    path: str
    kind: Literal["file", "folder", "link"]
    size: int = 0
    checksum: str = ""
    executable: bool = False
    private: bool = False  # Only its owner could read it. That is no part of the content.
    target: str = ""
    object: str = ""  # where the store has this file
    modified: int = 0  # nanoseconds; restored, but no part of the content
    origin: str = ""  # in a checkpoint: one of the four words below, or none
    node: int = 0  # the one that wrote it
    stamp: tuple[int, ...] = ()  # changes whenever the local file does; never stored


Listing = Sequence[Entry]
_STORED = [field.name for field in fields(Entry) if field.name != "stamp"]
SAVE = "save"  # part of the save itself
GIVEN = "given"  # It was there before the command, which has not written it.
NAMED = "named"  # of a save that a hooked trainer still refers to
EARLIER = "earlier"  # of a save that a hooked trainer can begin without


def mode_of(file: Entry) -> int:
    """What a copy of it may allow at most."""
    return (0o777 if file.executable else 0o666) & (0o700 if file.private else 0o777)


def scan(
    root: Path,
    names: Iterable[str] | None = None,
    skip: Callable[[str, bool], bool] | None = None,
    entering: Callable[[str], object] | None = None,
) -> list[Entry]:
    """List `root`, or just `names` in it, without checksums. `skip(path, is_folder)` prunes.

    A link to something in the listing becomes a relative link. Any other would dangle on the next
    machine, so it is listed as what it points to. What vanishes meanwhile is left out.

    `entering` hears of each folder before it is read. It is for updating a listing of all of
    `root`, so `names` then sets no bounds to links, and a folder that may not be read is empty.
    """
    tops = sorted(os.listdir(root) if names is None else names)

    def is_listed(path: str) -> bool:
        parts = path.split("/")
        steps = ["/".join(parts[: n + 1]) for n in range(len(parts))]
        return (
            parts[0] != ".."
            and (names is None or bool(entering) or any(step in tops for step in steps))
            and not (skip and any(skip(step, (root / step).is_dir()) for step in steps))
        )

    @functools.cache
    def is_shut(folder: str) -> bool:
        """Whether it, or a folder on the way to it, keeps others out."""
        return bool(folder) and (
            not os.stat(root / folder).st_mode & 0o011 or is_shut(os.path.dirname(folder))
        )

    def visit(path: str, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        with suppress(FileNotFoundError, NotADirectoryError):  # It has vanished meanwhile.
            yield from describe(path, above)

    def describe(path: str, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        full = os.path.join(root, path)
        info = os.lstat(full)
        if stat.S_ISLNK(info.st_mode):
            if skip and skip(path, os.path.isdir(full)):
                return
            target = os.readlink(full)
            pointed = _pointed(root, os.path.join(os.path.dirname(full), target))
            if is_listed(pointed) and os.path.isabs(target):
                target = os.path.relpath(root / pointed, os.path.dirname(full))
            if is_listed(pointed) or not os.path.exists(full):
                yield Entry(path, "link", target=target)
                return
            info = os.stat(full)
        is_folder, identity = stat.S_ISDIR(info.st_mode), (info.st_dev, info.st_ino)
        if (skip and skip(path, is_folder)) or identity in above:
            return
        if is_folder:
            if entering:
                entering(path)
            yield Entry(path, "folder", private=is_shut(path), modified=info.st_mtime_ns)
            is_closed = entering and not os.access(full, os.R_OK | os.X_OK)
            for name in () if is_closed else sorted(os.listdir(full)):
                yield from visit(f"{path}/{name}", above | {identity})
        elif stat.S_ISREG(info.st_mode):
            yield Entry(
                path,
                "file",
                size=info.st_size,
                executable=bool(info.st_mode & stat.S_IXUSR),
                private=is_private(info) or is_shut(path.rpartition("/")[0]),
                modified=info.st_mtime_ns,
                stamp=stamp_of(info),
            )

    top = os.stat(root)
    return [entry for name in tops for entry in visit(name, frozenset({(top.st_dev, top.st_ino)}))]


def _pointed(root: Path, target: str) -> str:
    """A link's target from `root`, which it may name by another way through links."""
    if not (pointed := os.path.relpath(target, root)).startswith(".."):
        return pointed
    folder, name = os.path.split(target)
    return os.path.relpath(os.path.join(os.path.realpath(folder), name), os.path.realpath(root))


def link_target(link: Entry) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(link.path), link.target))


def is_private(info: os.stat_result) -> bool:
    return not info.st_mode & (stat.S_IRGRP | stat.S_IROTH)


def stamp_of(info: os.stat_result) -> tuple[int, ...]:
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_nlink, info.st_ctime_ns


def select(listing: Listing, paths: Iterable[str]) -> list[Entry]:
    """The entries at or under `paths`, with whatever their links point to."""
    wanted = set(paths)
    while True:
        chosen = [entry for entry in listing if is_under(entry.path, wanted)]
        targets = {link_target(entry) for entry in chosen if entry.kind == "link"}
        if targets <= wanted:
            return chosen
        wanted |= targets


def is_under(path: str, tops: Container[str]) -> bool:
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return bool(path)


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder on the way to one of the paths."""
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found


def content_digest(listing: Listing) -> str:
    """A name for what a listing holds, wherever and whenever it was written."""
    return digest(sorted([e.path, e.kind, e.checksum, e.executable, e.target] for e in listing))


def total_size(listing: Listing) -> int:
    return sum(entry.size for entry in listing)


def encode_listing(listing: Listing) -> bytes:
    """One JSON object a line, with empty fields left out."""
    rows = ({name: value for name in _STORED if (value := getattr(e, name))} for e in listing)
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def is_inner_path(path: str) -> bool:
    """Whether a path, joined to a folder, names something inside it."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))
