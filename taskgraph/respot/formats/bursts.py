"""Files that are being written together: which belong to it, and whether all are closed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from respot.formats.checkpoints import holds_weights
from respot.formats.file_checks import is_complete_file, is_text
from respot.formats.file_roles import SMALL, Role
from respot.formats.folder_state import FolderState
from respot.formats.judging import Judgement
from respot.formats.names import (
    Rank,
    has_parts,
    is_temporary,
    kind_of,
    pattern_of,
    place_of,
    rank_of,
)

_PAUSE = 0.25
_TOGETHER = 2.0  # A file that was opened this long before a save is not of it.


def shape_of(paths: Collection[str]) -> Counter[str]:
    """What the next save must have too, in order. A best model is not written each time."""
    own = [path for path in paths if rank_of(path) is not Rank.BEST] or paths
    distinct = {_identity(path): kind_of(path) for path in own}
    return Counter(distinct.values())


def _identity(path: str) -> str:
    """Several saves that came as one, or many results, count once."""
    folder, _, name = path.rpartition("/")
    if has_parts(path):
        return path
    return (
        f"{pattern_of(folder)}/{name}" if holds_weights(path) or "." not in name else kind_of(path)
    )


class Burst:
    def __init__(self, state: FolderState, now: float) -> None:
        self.began = self.changed = now
        self.files: dict[str, float] = {}  # each with when it began
        self.makers, self.riders = set[str](), set[str]()  # of those
        self.closed: set[str] = set()  # of those, seen closed as they are now
        self.judgement: Judgement | None = None  # once all are closed
        self.is_hasty = False  # One save has followed another with no pause.
        self.stepped = -math.inf  # when an optimizer last did
        self._state, self._since_pause, self._paused = state, set[str](), -math.inf
        self._latest: dict[str, str] = {}  # by pattern

    @property
    def members(self) -> list[str]:
        """Text that came before it, or in another folder, is not of the save."""
        tops = set(map(_top, self.makers))
        began = min((self.files[path] for path in self.makers), default=0)
        own = (path for path in self.files if path not in self.riders)
        return [
            p
            for p in own
            if holds_weights(p) or not tops or (_top(p) in tops and self.files[p] >= began)
        ]

    def add(self, path: str, role: Role, now: float) -> None:
        is_one_more = role is Role.JOINS and self._latest.get(pattern_of(path), path) != path
        if role is not Role.RIDES and not is_one_more:  # Results may come at every step.
            self.note_pause(now)
            self.changed = now
        for paths, own in ((self.makers, Role.MAKES), (self.riders, Role.RIDES)):
            (paths.add if role is own else paths.discard)(path)
        self.files.setdefault(path, now)
        self._latest[pattern_of(path)], self.judgement = path, None
        self.closed.discard(path)
        self._since_pause.add(path)

    def remove(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            self.files.pop(path, None)
            for own in (self.makers, self.riders, self.closed):
                own.discard(path)
            self.judgement = None

    def note_pause(self, now: float) -> None:
        if now - self.changed >= _PAUSE and self._paused != self.changed:
            self._since_pause, self._paused = set(), self.changed

    def overtaken_by(self, path: str, lacking: Callable[[], Collection[str]]) -> list[str]:
        """The files of an earlier save, if their names or a pause show that this one follows it."""
        other = path if path in self.files else self._latest.get(pattern_of(path), "")
        ours, theirs = place_of(path), place_of(other)
        if other not in self.files:
            return []
        if other != path and ours and theirs and ours.time:
            if ours.time == theirs.time:
                return []
        elif other != path and (
            other in self._since_pause or has_parts(path) or kind_of(path) in lacking()
        ):
            return []
        self.is_hasty = other in self._since_pause
        if not self.is_hasty:
            return [path for path in self.members if path not in self._since_pause]
        same = (
            p
            for p in self.members
            if (place := place_of(p)) and theirs and place.time == theirs.time
        )
        return [path] if other == path else list(same)

    def held_by(self, is_open: set[str], usual: Counter[str]) -> str:
        """An open file that must be waited for. Those that stay open are set aside."""
        state, holding = self._state, []
        state.always_open &= is_open
        for path in self.files.keys() - is_open - self.closed:
            if state.is_current(entry := state.files[path]):
                self.closed.add(path)
                state.note_closed(entry)
        began = min((self.files[path] for path in self.makers & self.closed), default=-math.inf)
        for path in sorted((is_open & state.recent.keys()) - state.always_open):
            is_log = state.files[path].size and began > -math.inf and self._is_text(path)
            if is_temporary(path):
                holding += [path] * (state.files[path].size >= SMALL)
            elif path in self.riders or path not in self.files:
                state.always_open.update([path] * (state.recent[path] > 2 and self._is_whole(path)))
            elif not ((is_log or self.files[path] < began - _TOGETHER) and self.stays(path, usual)):
                holding.append(path)
        return next(iter(holding), "")

    def stays(self, path: str, usual: Counter[str]) -> bool:
        """Set an open file aside, unless it says when it is whole or saves have its like."""
        is_twin = any(pattern_of(other) == pattern_of(path) for other in self.closed)
        is_awaited = is_twin or usual[kind_of(path)] or rank_of(path) is Rank.MODEL
        if is_awaited or not self._is_whole(path):
            return False
        self._state.always_open.add(path)
        self.remove([path])
        self._state.pin([path])
        return True

    def _is_text(self, path: str) -> bool:
        return not holds_weights(path) and is_text(self._state.roots.locate(path))

    def _is_whole(self, path: str) -> bool:
        return is_complete_file(self._state.roots.locate(path)) is not False


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""
