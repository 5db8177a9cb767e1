"""Which save in a bucket is the newest complete one, from a listing alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from respot.files.globs import matcher
from respot.files.listing import Entry, Listing, folders_of, is_under
from respot.formats.checkpoints import AUTO, LIGHTNING, RECOGNISED, Format
from respot.formats.folder_scan import Candidate, FolderScan
from respot.formats.names import Rank, is_log, pattern_of, place_of, rank_of


class Found(NamedTuple):
    name: str  # "." for the whole prefix
    members: Listing
    step: int | None = None  # as the trainer states it
    lack: str = ""  # why it is not complete
    may_grow: bool = False  # The format does not vouch for all of it.


class _BucketScan(FolderScan):
    """An object is there whole or not at all, so none is cut short."""

    def __init__(self, listing: Listing, format: Format, read: Callable[[str], str]) -> None:
        super().__init__(Path(), listing, format)
        self._read = read

    def _is_cut(self, path: str) -> bool:
        return False

    def _text_of(self, path: str) -> str:
        return self._read(path)


def saves_in(
    listing: Listing,
    format: Format,
    companions: Sequence[str],
    read: Callable[[str], str],
    is_wanted: Callable[[Listing], bool],
) -> tuple[Found | None, Found | None]:
    """The newest complete save that is wanted, and the newest of all if that is not complete."""
    parents = folders_of(entry.path for entry in listing)
    listing = [*listing, *(Entry(path, "folder") for path in parents)]  # Some formats go by these.
    scan = _BucketScan(listing, format := _format_of(listing, format), read)
    units: dict[str, list[Candidate]] = {}
    for candidate in scan.candidates:  # A save may have several parts, each with its own proof.
        place = None if format.is_whole else place_of(candidate.name)
        units.setdefault(place.path if place else candidate.name, []).append(candidate)
    members = {
        name: own(m for part in parts for m in part.members) for name, parts in units.items()
    }
    absent = [
        glob for glob in companions if not any(map(matcher([glob]), (e.path for e in listing)))
    ]
    unfinished = None
    for name in sorted(filter(members.get, units), key=lambda n: _age(n, members[n]), reverse=True):
        if not is_wanted(members[name]):
            continue
        parts = units[name]
        lacks = [
            *map(scan.lack, parts),
            _lack_of_parts(name, units, format),
            *(f"there is no {glob}, which `with` names" for glob in absent),
        ]
        is_one_object = [entry.path for entry in members[name]] == [name]
        may_grow = scan.has_stragglers(name) or not (format.is_whole or is_one_object)
        path = name if parts[1:] else parts[0].name
        found = Found(path, members[name], scan.step(path), next(filter(None, lacks), ""), may_grow)
        if not found.lack:
            return found, unfinished
        unfinished = unfinished or found
    return None, unfinished


def own(members: Iterable[Entry]) -> list[Entry]:
    """A log beside a save goes on growing."""
    return [entry for entry in members if not is_log(entry.path)]


def members_of(name: str, listing: Listing) -> list[Entry]:
    return own(entry for entry in listing if is_under(entry.path, {name}))


def _format_of(listing: Listing, stated: Format) -> Format:
    if stated is not AUTO:
        return stated
    for known in RECOGNISED:
        has_sign, has_save = (
            any(map(re.compile(regex).fullmatch, (entry.path for entry in listing)))
            for regex in (known.sign, known.path)
        )
        if has_sign and has_save:
            return known
    return AUTO


def _age(name: str, members: Listing) -> tuple[bool, int, list[int]]:
    """A bucket's times are whole seconds, so the number in a name decides between neighbours."""
    numbers = list(map(int, re.findall(r"\d+", name)))
    return rank_of(name) is not Rank.BEST, max(entry.modified for entry in members), numbers


def _lack_of_parts(name: str, units: dict[str, list[Candidate]], format: Format) -> str:
    paths = {entry.path for part in units[name] for entry in part.members}
    if format is LIGHTNING and name not in paths and f"{name}/meta.pt" not in paths:
        return f"it has no {name}/meta.pt"
    for other, parts in units.items():
        is_sibling = pattern_of(other) == pattern_of(name)
        if is_sibling and (len(other), other) < (len(name), name) and parts[len(units[name]) :]:
            return f"it has fewer parts than {other}"
    return ""
