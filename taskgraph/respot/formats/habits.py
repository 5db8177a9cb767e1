"""How a trainer's saves usually end. One that ends otherwise is probably still going on."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from respot.files.listing import Listing
from respot.formats.names import Counts, Rank, is_no_save, pattern_of, place_of, rank_of

_MOST = 8


class Habit(NamedTuple):
    counts: Counter[str]  # of its files, by pattern
    required: frozenset[str]  # the patterns that the next save must have
    numbered: frozenset[str] = frozenset()  # Those are required only of a save that is numbered.
    riders: frozenset[str] = frozenset()  # what was written just after it, and is worth a wait
    repeated: frozenset[str] = frozenset()  # what it may write more than once
    is_confirmed: bool = False  # It has been seen twice.

    def lacks(self, members: Collection[str], written: Iterable[str] = ()) -> list[str]:
        """The patterns that a save is short of. `written` may stand in for its own files."""
        seen = Counter(map(pattern_of, {*members, *written}))
        wanted = self.required.union(map(pattern_of, members))  # One rank's file needs the others'.
        if not any(map(_is_numbered, members)):
            wanted -= self.numbered
        short = (pattern for pattern in wanted if seen[pattern] < self.counts[pattern])
        return sorted(pattern.replace("#", "N") for pattern in short)

    def behind(self, rounds: Mapping[str, int], makers: Collection[str]) -> list[str]:
        """The files that have been written less often than the rest, and so are a save older."""
        patterns = self.counts.keys() - self.repeated - self.numbered
        once = {path: count for path, count in rounds.items() if pattern_of(path) in patterns}
        most = max((count for path, count in once.items() if path in makers), default=0)
        return [p for p, count in once.items() if most > 1 and count < most and _may_be_required(p)]

    def awaits_riders(self, written: Iterable[str]) -> bool:
        return bool(self.riders) and not self.riders <= set(map(pattern_of, written))

    def moved_to(self, patterns: Collection[str]) -> Habit | None:
        """The same habit in another folder, if that is where files of its names now are."""
        own = Counter({p: count for p, count in self.counts.items() if rank_of(p) is not Rank.BEST})
        ours, theirs = _folder_of(own), _folder_of(patterns)

        def moved(patterns: Iterable[str]) -> list[str]:
            return [theirs + pattern.removeprefix(ours) for pattern in patterns]

        counts = Counter(moved(own.elements()))
        if not (ours and theirs) or counts.keys().isdisjoint(patterns):
            return None
        return Habit(counts, frozenset(moved(self.required)))


class Habits:
    """A trainer may have several, such as one for each stage."""

    def __init__(self, is_named: Callable[[str], bool]) -> None:
        self._is_named = is_named
        self._all: list[Habit] = []  # the latest last

    def __bool__(self) -> bool:
        return bool(self._all)

    @property
    def latest(self) -> Habit:
        return self._all[-1]

    def is_usual(self, path: str) -> bool:
        return any(pattern_of(path) in habit.counts for habit in self._all)

    def of(self, members: Collection[str]) -> Habit | None:
        """The one that these files belong to. A best model alone is no start of a save."""
        own = {pattern_of(path) for path in members if rank_of(path) is not Rank.BEST}
        patterns = own or set(map(pattern_of, members))
        found = (h for h in reversed(self._all) if not patterns.isdisjoint(h.counts))
        moved = (habit.moved_to(own) for habit in self._all[-1:])
        habit = next(found, None) or next(moved, None)
        return None if habit and habit.required and not own else habit

    def learn(
        self,
        members: Listing,
        replaced: Habit | None = None,
        riders: Iterable[str] = (),
        rounds: Mapping[str, int] | None = None,
        *,
        is_again: bool = False,
    ) -> None:
        """A file is required if it came last or twice, is in the save's folder, or is in `with`."""
        needed = [entry for entry in members if _may_be_required(entry.path)]
        inside = [entry for entry in needed if is_in_numbered_folder(entry.path)]
        last = max(inside or needed, key=lambda entry: entry.modified, default=None)
        # What lies beside the save's folder, or in that of another step, may be there by chance.
        others = {e.path for e in inside if last and _time_of(e.path) != _time_of(last.path)}
        before = replaced if is_again else None
        required = [
            entry.path
            for entry in needed
            if entry.path not in others
            if (last and not inside and entry.modified == last.modified)
            or (before and pattern_of(entry.path) in before.counts)
            or is_in_numbered_folder(entry.path)
            or self._is_named(entry.path)
        ]
        least = max(1, min(rounds.values())) if rounds else 0
        repeated = (e.path for e in members if not rounds or rounds.get(e.path, 0) > least)
        habit = Habit(
            Counter(pattern_of(entry.path) for entry in members),
            frozenset(map(pattern_of, required)),
            frozenset(pattern_of(entry.path) for entry in members if _is_numbered(entry.path)),
            frozenset(map(pattern_of, riders)),
            frozenset(map(pattern_of, repeated)),
            is_confirmed=before is not None,
        )
        self._all = [*(other for other in self._all if other is not replaced), habit][-_MOST:]

    def keep_only_latest(self) -> None:
        del self._all[:-1]


def is_in_numbered_folder(path: str) -> bool:
    return bool((place := place_of(path)) and place.path != path and _is_numbered(path))


def _folder_of(paths: Iterable[str]) -> str:
    return os.path.commonpath([os.path.dirname(path) for path in paths] or [""])


def _time_of(path: str) -> tuple[float, ...] | None:
    return place.time if (place := place_of(path)) else None


def _is_numbered(path: str) -> bool:
    return bool((place := place_of(path)) and place.counts is not Counts.MAYBE)


def _may_be_required(path: str) -> bool:
    return rank_of(path) is not Rank.BEST and not is_no_save(path, is_text=False)
