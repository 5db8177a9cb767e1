"""What a checkpoint holds: the task's folders, whole, but for what `left_out` gives.

No name is read here. That is left to `formats`, which says only when a save is complete.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from respot.files.globs import matcher
from respot.files.listing import (
    EARLIER,
    GIVEN,
    NAMED,
    SAVE,
    Entry,
    Listing,
    folders_of,
    is_under,
    link_target,
)
from respot.files.snapshot import OUTPUT, Snapshot


class Others(NamedTuple):
    """A trainer's other saves, as respot's own code in it knows them."""

    named: frozenset[str] = frozenset()  # The trainer still refers to them, as to its best.
    earlier: frozenset[str] = frozenset()  # It can begin to train without them.
    outdone: frozenset[str] = frozenset()  # Only respot wanted them.


class Globs(NamedTuple):
    """The user's."""

    companions: Sequence[str] = ()
    newest_of: Sequence[str] = ()


class Contents(NamedTuple):
    listing: Listing
    left_out: dict[str, str]  # each with why
    can_wait: frozenset[str]  # files that were there before, which need not hold up the save


def skipping(companions: Sequence[str], without: Sequence[str]) -> Callable[[str, bool], bool]:
    """What a scan of a task's folder passes over: respot's own, and what `without` names."""
    is_named, is_excluded = matcher(companions), matcher(without)

    def skip(path: str, is_folder: bool) -> bool:
        if path.startswith(".respot") or "/.respot-" in path or path == "lost+found":
            return True
        if is_folder and companions:  # `with` may name something in it.
            return False
        return is_excluded(path + "/" * is_folder) and not is_named(path)

    return skip


def contents_of(
    snapshot: Snapshot, members: frozenset[str], others: Others, globs: Globs
) -> Contents:
    """`members` are the save's own files."""
    is_named = matcher(globs.companions)
    reasons = {path: why for path, why in snapshot.unfinished.items() if not is_named(path)}
    whole = [entry for entry in snapshot.files.values() if not is_under(entry.path, reasons)]
    reasons |= left_out(whole, members, others, globs)
    listing = [_marked(e, members, others) for e in whole if not is_under(e.path, reasons)]
    needed = _needed(listing, globs).union(members, others.named)
    can_wait = frozenset(
        entry.path
        for entry in listing
        if entry.kind == "file" and not is_under(entry.path, needed)
        if entry.origin == EARLIER or entry.path not in snapshot.beside
    )
    return Contents(sorted(listing, key=lambda entry: entry.path.split("/")), reasons, can_wait)


def left_out(
    listing: Listing, members: frozenset[str], others: Others, globs: Globs
) -> dict[str, str]:
    """respot's own older saves, and those that the user has named. Each comes with why."""
    reasons = dict.fromkeys(others.outdone, "an older save of respot's own")
    own = [e for e in listing if not e.path.startswith(OUTPUT) and not is_under(e.path, reasons)]
    for glob in globs.newest_of:
        if in_order := _matches(glob, own):
            reasons |= dict.fromkeys(in_order[:-1], f"`newest_of` keeps {in_order[-1]}")
    while reasons:  # A save that stays may have links of its own.
        kept = [e for e in listing if e.kind != "link" or not is_under(e.path, reasons)]
        needed = _needed(kept, globs).union(members, others.named)
        ways = needed | folders_of(needed)
        if not (spared := [p for p in reasons if p in ways or is_under(p, others.named)]):
            break
        reasons = {path: why for path, why in reasons.items() if path not in spared}
    return reasons


def _matches(glob: str, listing: Listing) -> list[str]:
    """The topmost paths that a glob names, in the order of their newest files."""
    is_match, newest = matcher([glob]), dict[str, int]()
    found = {e.path for e in listing if is_match(e.path + "/" * (e.kind == "folder"))}
    for entry in (entry for entry in listing if entry.kind == "file" and entry.path in found):
        top = min(found.intersection({entry.path, *folders_of([entry.path])}), key=len)
        newest[top] = max(newest.get(top, 0), entry.modified)
    return sorted(newest, key=lambda top: (newest[top], len(top), top))


def _needed(listing: Listing, globs: Globs) -> set[str]:
    """What a link or `with` names."""
    targets = {link_target(entry) for entry in listing if entry.kind == "link"}
    return targets.union(filter(matcher(globs.companions), (entry.path for entry in listing)))


def _marked(entry: Entry, members: frozenset[str], others: Others) -> Entry:
    origin = SAVE if entry.path in members else GIVEN * (entry.origin == GIVEN)
    origin = origin or NAMED * is_under(entry.path, others.named)
    origin = origin or EARLIER * (entry.origin == EARLIER or is_under(entry.path, others.earlier))
    return entry if origin == entry.origin else replace(entry, origin=origin)
