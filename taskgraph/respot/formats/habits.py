"""How a trainer's saves usually end. One that ends otherwise is probably still going on."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from respot.files.listing import Listing
from respot.formats.names import Counts, Rank, is_no_save, pattern_of, place_of, rank_of


@dataclass(frozen=True)
class Habit:
    counts: Counter[str]  # of its files, by pattern
    required: frozenset[str]  # the patterns that the next save must have
    numbered: frozenset[str]  # Those are required only of a save that is numbered too.
    riders: frozenset[str]  # what was written just after it, and is worth a short wait
    is_confirmed: bool  # It has been seen twice.

    def lacks(self, members: Collection[str], written: Iterable[str]) -> list[str]:
        """The patterns that a save is short of. `written` has all since the last save."""
        seen = Counter(map(pattern_of, {*members, *written}))
        wanted = self.required.union(map(pattern_of, members))  # One rank's file needs the others'.
        if not any(map(_is_numbered, members)):
            wanted -= self.numbered
        return sorted(pattern for pattern in wanted if seen[pattern] < self.counts[pattern])

    def moved_to(self, members: Collection[str]) -> Habit | None:
        """The same habit in another folder, if that is where files of its names now are."""
        ours, theirs = _folder_of(self.counts), _folder_of(map(pattern_of, members))
        if not (ours and theirs):
            return None

        def moved(patterns: Iterable[str]) -> list[str]:
            return [theirs + pattern.removeprefix(ours) for pattern in patterns]

        counts = Counter(moved(self.counts.elements()))
        if counts.keys().isdisjoint(map(pattern_of, members)):
            return None
        return Habit(counts, frozenset(moved(self.required)), frozenset(), frozenset(), False)

    def awaits_riders(self, written: Iterable[str]) -> bool:
        return bool(self.riders) and not self.riders <= set(map(pattern_of, written))


def learn(
    members: Listing, riders: Iterable[str], before: Habit | None, is_named: Callable[[str], bool]
) -> Habit:
    """A file is required if it came last or twice, is in the save's folder, or is in `with`."""
    newest = max((entry.modified for entry in members if _may_be_required(entry.path)), default=0)
    required = [
        entry.path
        for entry in members
        if _may_be_required(entry.path)
        if entry.modified == newest
        or (before and pattern_of(entry.path) in before.counts)
        or is_in_numbered_folder(entry.path)
        or is_named(entry.path)
    ]
    return Habit(
        Counter(pattern_of(entry.path) for entry in members),
        frozenset(map(pattern_of, required)),
        frozenset(pattern_of(entry.path) for entry in members if _is_numbered(entry.path)),
        frozenset(map(pattern_of, riders)),
        is_confirmed=before is not None,
    )


def is_in_numbered_folder(path: str) -> bool:
    return bool((place := place_of(path)) and place.path != path and _is_numbered(path))


def _folder_of(paths: Iterable[str]) -> str:
    return os.path.commonpath([os.path.dirname(path) for path in paths] or [""])


def _is_numbered(path: str) -> bool:
    return bool((place := place_of(path)) and place.counts is not Counts.MAYBE)


def _may_be_required(path: str) -> bool:
    return rank_of(path) is not Rank.BEST and not is_no_save(path, is_text=False)
