"""Files that are being written together: which belong to it, and whether all are closed."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Mapping

from respot.files.listing import Entry
from respot.formats.file_checks import is_complete_file
from respot.formats.file_roles import FileRoles, Role
from respot.formats.folder_state import FolderState
from respot.formats.habits import Habits
from respot.formats.judging import Judgement
from respot.formats.names import Rank, is_no_save, is_temporary, pattern_of, rank_of

_TOGETHER = 2.0  # A file that was opened this long before a save is not of it.
_SAME_TICK = 5 * 10**7
_log = logging.getLogger(__name__)


class Burst:
    def __init__(self, state: FolderState, roles: FileRoles, habits: Habits, now: float) -> None:
        self.began = self.changed = now
        self.members: dict[str, Entry] = {}
        self.makers: dict[str, float] = {}  # of those, each with when it began
        self.closed: set[str] = set()  # of those, seen closed as they are now
        self.joining: dict[str, Role] = {}  # written with it, and not closed yet
        self.riders: set[str] = set()
        self.judgement: Judgement | None = None  # once all are closed
        self._state, self._roles, self._habits = state, roles, habits

    @property
    def shape(self) -> Counter[str]:
        return Counter(map(pattern_of, self.members))

    def add(self, entry: Entry, now: float) -> None:
        self.members[entry.path], self.changed, self.judgement = entry, now, None
        self.closed.discard(entry.path)
        self.joining.pop(entry.path, None)

    def remove(self, path: str, now: float) -> None:
        self.joining.pop(path, None)
        self.riders.discard(path)
        if self.judgement and path in self.judgement.members:
            self.judgement = None
        if self.members.pop(path, None):
            self.judgement = None
            if self.makers.pop(path, None) is not None:
                self.changed = now

    def is_rewritten(self, entry: Entry, is_open: Collection[str]) -> bool:
        """Whether a change to one of its files is a new version, and not more of the same."""
        old = self.members[entry.path]
        if entry.path not in self.makers or not old.size or old.stamp[:3] == entry.stamp[:3]:
            return False
        if entry.path in self.closed:
            return not self._state.is_append(entry)
        is_overwritten = entry.size <= old.size and entry.path not in is_open
        return is_overwritten or entry.stamp[0] != old.stamp[0] or not entry.size

    def written_beside(self) -> list[str]:
        """The other files that are as new as it, or change all the time."""
        state = self._state
        start = min(entry.modified for entry in self.members.values()) - _SAME_TICK
        pinned = state.pins or {}
        found = ((p, pinned.get(p, state.files[p])) for p in state.recent if p not in self.joining)
        return [
            p for p, entry in found if entry and (entry.modified >= start or state.recent[p] > 2)
        ]

    def take_in(self, now: float, is_open: Collection[str]) -> None:
        """Note the files that have been closed."""
        state = self._state
        for path, role in list(self.joining.items()):
            if path not in is_open and state.is_current(state.files[path]):
                del self.joining[path]
                state.pin([path])
                if role is Role.JOINS and self._belongs(path):
                    self.add(state.files[path], now)
                elif not state.only_grows(path):
                    self.riders.add(path)
        for path in self.members.keys() - is_open - self.closed:
            if state.is_current(entry := self.members[path]):
                self.closed.add(path)
                state.note_closed(entry)

    def _belongs(self, path: str) -> bool:
        """Text in another folder is a result that came at the same time, and not of the save."""
        if is_complete_file(self._state.roots.locate(path)) is False:
            return self._habits.is_usual(path)  # Then the save is cut short too.
        is_beside = not self.makers or any(_top(path) == _top(maker) for maker in self.makers)
        return is_beside or self._roles.is_named(path) or self._roles.holds_weights(path)

    def held_by(self, is_open: set[str], opened: Mapping[str, float]) -> str:
        """An open file that must be waited for. Those that are always open are set aside."""
        state, holding = self._state, []
        state.always_open &= is_open
        began = min((self.makers[p] for p in self.closed if p in self.makers), default=None)
        for path in sorted((is_open & state.recent.keys()) - state.always_open):
            is_log = state.only_grows(path) or is_no_save(path, is_text=False)
            is_weights = not is_log and self._roles.holds_weights(path)
            is_growing = not is_weights and state.recent[path] > 2
            is_old = began is not None and (is_growing or opened.get(path, 0) < began - _TOGETHER)
            if not is_weights and path not in self.members:
                state.always_open.update([path] * (is_growing and path not in self.joining))
            elif is_old and rank_of(path) < Rank.MODEL and self.may_stay_open(path):
                self.set_aside(path)
            else:
                holding.append(path)
                if path not in self.members and not is_temporary(path):
                    self.joining.setdefault(path, Role.RIDES if path[0] == "." else Role.JOINS)
        return next(iter(holding), "")

    def may_stay_open(self, path: str) -> bool:
        """One that says when it is whole, or that saves have had, is waited for."""
        is_cut = is_complete_file(self._state.roots.locate(path)) is False
        is_twin = any(pattern_of(other) == pattern_of(path) for other in self.closed)
        return not (is_cut or is_twin or self._habits.is_usual(path) or is_temporary(path))

    def set_aside(self, path: str) -> None:
        _log.debug("%s stays open, so it is taken as it stands", path)
        self._state.always_open.add(path)
        self.remove(path, self.changed)
        if self._state.pins is not None:
            self._state.pin([path])


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""
