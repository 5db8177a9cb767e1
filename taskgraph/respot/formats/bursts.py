"""Files that are being written together: which belong to it, and whether all are closed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from respot.files.folder_state import FolderState
from respot.formats import names
from respot.formats.checkpoints import holds_weights
from respot.formats.file_checks import is_complete_file, is_text
from respot.formats.file_roles import SMALL, Role
from respot.formats.judging import Judgement
from respot.formats.names import Rank, kind_of, pattern_of, place_of, rank_of

_PAUSE = 0.25
_TOGETHER = 2.0  # A file that was opened this long before a save is not of it.


class Burst:
    def __init__(self, state: FolderState, usual: Counter[str], now: float) -> None:
        """`usual` is the shape of the last save."""
        self.began = self.changed = now
        self.files: dict[str, float] = {}  # each with when it began
        self.makers, self.closed, self._riders = set[str](), set[str](), set[str]()  # of those
        self.judgement: Judgement | None = None  # once all are closed
        self.is_hasty = False  # No pause has shown where one save ends and the next begins.
        self.stepped = -math.inf  # when an optimizer last did
        self._state, self._usual = state, usual
        self._since_pause, self._paused, self._first_kind = set[str](), -math.inf, ""
        self._latest: dict[str, str] = {}  # by pattern

    @property
    def members(self) -> list[str]:
        """Text that came before it, or in another folder, is not of the save."""
        tops, since = set(map(_top, self.makers)), self.since_first_maker()
        own = (path for path in self.files if path not in self._riders)
        return [p for p in own if holds_weights(p) or not tops or (_top(p) in tops and p in since)]

    def since_first_maker(self) -> set[str]:
        began = min((self.files[path] for path in self.makers), default=-math.inf)
        return {path for path, at in self.files.items() if at >= began}

    def add(self, path: str, role: Role, now: float) -> None:
        other = self._latest.get(pattern_of(path))
        is_one_more = role is Role.JOINS and other != path and other in self.files
        if role is not Role.RIDES and not is_one_more:  # Results may come at every step.
            self._note_pause(now)
            self.changed = now
        for paths, own in ((self.makers, Role.MAKES), (self._riders, Role.RIDES)):
            (paths.add if role is own else paths.discard)(path)
        self.files.setdefault(path, now)
        self._latest[pattern_of(path)], self.judgement = path, None
        self.closed.discard(path)
        self._since_pause.add(path)

    def remove(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            self.files.pop(path, None)
            for own in (self.makers, self._riders, self.closed):
                own.discard(path)
            self.judgement = None

    def overtaken_by(self, path: str, now: float) -> list[str]:
        """The files of an earlier save, if their names or a pause show that this one follows it."""
        self._note_pause(now)
        other = path if path in self.files else self._latest.get(pattern_of(path), "")
        time, kind = _time(other), kind_of(path)
        if rank_of(path) is Rank.BEST or other not in self.files:
            return []
        if other != path and time and time == _time(path):
            return []
        if other != path and not time:  # A bare number may count the parts of one save.
            is_soon = other in self._since_pause or now - self.files[other] < 2 * _PAUSE
            is_part = is_soon or names.whole_of(path) == names.whole_of(other)
            if is_part or names.shape_of(self.files)[kind] < self._usual[kind]:
                return []
        if (time or other == path) and self.members == [other] and self._usual.total() <= 1:
            self.is_hasty = False  # A save is one file.
            return [other]
        # The pause is known to lie between two saves only if their first file comes right after it.
        self._first_kind = self._first_kind or kind
        is_first = kind in (self._first_kind, next(iter(self._usual), ""))
        is_begun = any(p in self._since_pause and rank_of(p) is not Rank.BEST for p in self.members)
        self.is_hasty = is_begun or not is_first
        if not self.is_hasty:
            return [path for path in self.members if path not in self._since_pause]
        return [path] if other == path else [p for p in self.members if _time(p) == time]

    def held_by(self, is_open: set[str]) -> str:
        """An open file that must be waited for. Those that stay open are set aside."""
        state, holding = self._state, []
        state.always_open &= is_open
        for path in self.files.keys() - is_open - self.closed:
            if state.is_current(entry := state.files[path]):
                self.closed.add(path)
                state.note_closed(entry)
        began = min((self.files[path] for path in self.makers & self.closed), default=-math.inf)
        oldest = min(map(state.age, self.makers), default=math.inf)
        for path in sorted((is_open & state.recent.keys()) - state.always_open):
            file, size = state.roots.locate(path), state.files[path].size
            is_log = size and began > -math.inf and not holds_weights(path) and is_text(file)
            if names.is_temporary(path):
                is_next = size and state.recent[path] <= 2 and state.age(path) >= oldest
                holding += [path] * bool(is_next or size >= SMALL)
            elif path in self._riders or path not in self.files:
                if state.recent[path] > 2 and is_complete_file(file) is not False:
                    state.always_open.add(path)
            elif not ((is_log or self.files[path] < began - _TOGETHER) and self.set_aside(path)):
                holding.append(path)
        return next(iter(holding), "")

    def set_aside(self, path: str) -> bool:
        """Take an open file as it stands, unless it is cut short or saves have its like."""
        is_twin = any(pattern_of(other) == pattern_of(path) for other in self.closed)
        is_awaited = is_twin or self._usual[kind_of(path)] or rank_of(path) is Rank.MODEL
        if is_awaited or is_complete_file(self._state.roots.locate(path)) is False:
            return False
        self._state.always_open.add(path)
        self.remove([path])
        self._state.pin([path])
        return True

    def _note_pause(self, now: float) -> None:
        if now - self.changed >= _PAUSE and self._paused != self.changed:
            self._since_pause, self._paused = set(), self.changed


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _time(path: str) -> tuple[int, ...]:
    return place.time if (place := place_of(path)) else ()
