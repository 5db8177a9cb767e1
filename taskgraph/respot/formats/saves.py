"""When a save is complete, for a trainer that does not say.

Files that are written together are a burst. It is a save once they are closed, read to their ends
where that can be checked, end as the saves before did, and have gone quiet.
"""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from respot.base.errors import name_some
from respot.files.listing import SAVE, Entry, is_under, link_target
from respot.files.snapshot import Snapshot
from respot.formats import habits, series
from respot.formats.checkpoints import AUTO, Format
from respot.formats.contents import Save, placed
from respot.formats.file_checks import is_complete_file
from respot.formats.file_roles import FileRoles, Role
from respot.formats.folder_scan import is_sign, recognise
from respot.formats.folder_state import FolderState
from respot.formats.habits import Habit
from respot.formats.judging import Judgement, format_of, judge
from respot.formats.names import (
    Counts,
    Rank,
    is_no_save,
    is_temporary,
    pattern_of,
    place_of,
    rank_of,
)

# Seconds that a burst must have been quiet.
_PROVEN = 0.1
_USUAL = 0.5
_FIRST_FILE = 1.0
_FIRST = 2.0
_STRAGGLERS = 5.0
SUSPECT = 45.0  # Longer than torchrun lingers after a rank has died.
_BY_FORMAT = Rank.MODEL + 1
# The first files of formats that are known only by their last.
_HINT = re.compile(r".*(checkpoint-\d+/.*model.*\.(safetensors|bin)|_model_states\.pt|/mp_rank_.*)")
_log = logging.getLogger(__name__)

Writing = Callable[[], Collection[str]]  # gives the paths that are open for writing


@dataclass
class _Burst:
    began: float
    changed: float
    members: dict[str, Entry] = field(default_factory=dict)
    makers: dict[str, float] = field(default_factory=dict)  # of those, each with when it began
    closed: set[str] = field(default_factory=set)  # likewise, seen closed as they are now
    joining: dict[str, Role] = field(default_factory=dict)  # written with it, and not closed yet
    riders: set[str] = field(default_factory=set)
    judgement: Judgement | None = None  # once all are closed


class SaveFinder:
    def __init__(self, state: FolderState, format: Format, companions: Sequence[str]) -> None:
        self.roles = FileRoles(state, companions)
        self.last: Save | None = None
        self.lack = ""  # why the latest burst is no save yet
        self.missed = 0  # bursts that were overtaken with a lack
        self._state, self._companions = state, companions
        self._is_stated = format is not AUTO
        self.format = format if self._is_stated else format_of(state, state.files, AUTO)
        self._burst: _Burst | None = None
        self._found: Save | None = None
        self._habits: list[Habit] = []
        self._doubted: Counter[str] | None = None  # the patterns of a burst that ended oddly
        self._rank = -1  # how sure it is that the last save is the one to resume from
        self._taken_at = -math.inf
        self._latest: dict[str, series.Unit] = {}  # the newest file of each series
        self._begun: dict[str, float] = {}  # when the writing of each recent file did
        self._restless: Collection[str] = ()  # what changed before the last save, and not with it

    @property
    def is_saving(self) -> bool:
        return self._burst is not None

    @property
    def has_habits(self) -> bool:
        return bool(self._habits)

    def resume(self, save: Save) -> None:
        """Go on from a restored save, as if it had just been seen."""
        members = [self._state.files[path] for path in save.members]
        own = [entry for entry in members if entry.node == self._state.node]
        for entry in members:
            self.roles.role_of(entry, self.format)
        self._habits = [habits.learn(own, (), None, self.roles.is_named)] if own else []
        rank = max((rank_of(entry.path) for entry in members), default=Rank.PLAIN)
        is_formatted = self.format is not AUTO and self.format.is_whole
        self.last = replace(save, format=self.format)
        self._rank = _BY_FORMAT if is_formatted else min(rank, Rank.PLAIN)

    def adopt(self, save: Save) -> None:
        """The trainer has said that this is a save, so there is nothing to judge."""
        self.last, self._rank, self._burst, self.lack = save, _BY_FORMAT, None, ""
        self.format = self.format if save.format is AUTO else save.format

    def stand_down(self) -> None:
        """From now on the trainer says when it has saved."""
        self._burst = self._found = self._state.pins = None

    def observe(self, changes: Mapping[str, Entry | None], now: float, writing: Writing) -> None:
        for path in [path for path, entry in changes.items() if entry is None]:
            self._state.apply(path, None)
            self._remove(path, now)
        for entry in sorted(filter(None, changes.values()), key=_in_order):
            if self._burst and entry.kind == "file" and self._begins_the_next(self._burst, entry):
                self._overtake(self._burst, now, writing)
            is_again = entry.path in self._state.recent
            if self._state.apply(entry.path, entry):
                self._note(entry, is_again, now)
            elif entry.kind == "link":
                self._note_link(entry)
            elif self._burst and entry.path in self._burst.members:
                self._burst.members[entry.path] = self._state.files[entry.path]
        if self._burst and self._state.pins is None:
            self._state.pin_recent(self._burst.members)

    def look(self, now: float, writing: Writing, died: float = -math.inf) -> Save | None:
        """The newest complete save, once. `died` is when a trainer last did."""
        if (burst := self._burst) and (judgement := self._settle(burst, now, writing)):
            needed, is_proven = self._quiet_needed(burst, judgement)
            if not is_proven and died >= burst.changed - 2 * _PROVEN:  # Death closes files too.
                needed, self.lack = SUSPECT, "the trainer died as it wrote it"
            if now - burst.changed >= needed:
                self._take(burst, judgement, now)
        return self.hand_over()

    def hurry(self, now: float, writing: Writing, died: float) -> bool:
        """With the trainer frozen: take a usual save now. False while one may be going on."""
        if (burst := self._burst) and (judgement := self._settle(burst, now, writing)):
            needed, is_proven = self._quiet_needed(burst, judgement)
            if needed <= _USUAL and (is_proven or died < burst.changed - 2 * _PROVEN):
                self._take(burst, judgement, now)
        if not (burst := self._burst):
            return True
        is_foreign = self._is_stated and burst.judgement and burst.judgement.format is AUTO
        return now - burst.changed > (_FIRST if is_foreign else SUSPECT)

    def finish(self, now: float, *, clean_exit: bool, finished: bool) -> Save | None:
        """After the command: what is proven or, if it left of its own will, looks complete."""
        if (burst := self._burst) and (judgement := self._settle(burst, now, tuple)):
            needed, is_proven = self._quiet_needed(burst, judgement)
            if finished and self._rank == _BY_FORMAT and judgement.format is AUTO:
                self._burst = None  # An export, which the task passes on.
            elif is_proven or (clean_exit and (finished or needed < SUSPECT)):
                self._take(burst, judgement, now)
            elif needed < SUSPECT:
                self.lack = "the command was cut off, and its files do not prove it complete"
        return self.hand_over()

    def stuck(self) -> tuple[str, float] | None:
        """A burst that is no save yet: its name, and when it last changed."""
        if not (burst := self._burst) or not burst.members:
            return None
        name = burst.judgement.name if burst.judgement else max(burst.makers or burst.members)
        return name, burst.changed

    def hand_over(self) -> Save | None:
        found, self._found = self._found, None
        return found

    def _note(self, entry: Entry, is_again: bool, now: float) -> None:
        if not (self._is_stated or is_again) and is_sign(entry.path, but=self.format):
            self.format = recognise(self._state.roots.checkpoints, [entry]) or self.format
        path, role, burst = entry.path, self.roles.role_of(entry, self.format), self._burst
        if not is_again or not entry.size:
            self._begun[path] = now
        if not is_again:
            _log.debug("%s has changed, and %s", path, role.value)
        is_straggler = self._is_straggler(entry)
        if role in (Role.MAKES, Role.JOINS) and not is_straggler and (place := place_of(path)):
            self._latest[place.series] = series.Unit(place, [entry])
        if role is Role.MAKES and not is_straggler:
            burst = self._burst = burst or _Burst(now, now)
            if path not in burst.makers and len(burst.makers) < 100:
                self._demote(burst)
            burst.makers.setdefault(path, now)
            self._add(burst, entry, now)
            self._state.pins = None
        elif burst and path in burst.members:
            if path in burst.closed or path in burst.makers:  # It changes by a clock of its own.
                self._remove(path, now)
            else:
                self._add(burst, entry, now)
        elif burst and role is not Role.TEMPORARY and (not is_again or path in burst.joining):
            burst.joining[path] = role
        elif not burst and not is_again and self._is_late(path, role, now):
            self._burst = _Burst(now, now)
            self._add(self._burst, entry, now)

    def _note_link(self, link: Entry) -> None:
        """One like `latest` is made just after its save, and belongs with it."""
        state, last, target = self._state, self.last, {link_target(link)}
        if self._burst and state.pins is not None:
            state.pin([link.path])
        elif last and any(is_under(path, target) for path in last.members):
            state.forget([link.path])
            now = Snapshot(state.roots, state.files, {}, {})
            self.last = self._found = _with_extra(last, now, {link.path})

    def _add(self, burst: _Burst, entry: Entry, now: float) -> None:
        burst.members[entry.path], burst.changed, burst.judgement = entry, now, None
        burst.closed.discard(entry.path)
        burst.joining.pop(entry.path, None)

    def _remove(self, path: str, now: float) -> None:
        if not (burst := self._burst):
            return
        burst.joining.pop(path, None)
        burst.riders.discard(path)
        if burst.members.pop(path, None):
            burst.judgement = None
            if burst.makers.pop(path, None) is not None:
                burst.changed = now
        if not burst.members:
            self._burst, self._state.pins = None, None

    def _demote(self, burst: _Burst) -> None:
        """Text makes saves only until there are weights."""
        for path in list(burst.makers):
            if self.roles.role_of(burst.members[path], self.format) is not Role.MAKES:
                del burst.makers[path], burst.members[path]

    def _is_late(self, path: str, role: Role, now: float) -> bool:
        """Whether it is the rest of the last save, which was taken too soon."""
        if not self.last or path in self.last.members or path in self._restless:
            return False
        if role is Role.RIDES:
            place = place_of(path)
            is_inside = habits.is_in_numbered_folder(path) and not self._state.only_grows(path)
            is_ours = place and any(is_under(p, {place.path}) for p in self.last.members)
            return bool(is_inside and is_ours)
        patience = SUSPECT if self.roles.holds_weights(path) else _STRAGGLERS
        place, own = place_of(path), self.last.place
        is_of_another = place and own and place.counts is Counts.SURELY and place.time > own
        return role is Role.JOINS and now - self._taken_at < patience and not is_of_another

    def _is_straggler(self, entry: Entry) -> bool:
        """Whether it is of a save that a later one has overtaken."""
        ours, theirs = self._units(self._burst, entry) if self._burst else (None, None)
        is_continued = self._state.recent[entry.path] > 1
        return bool(ours and theirs and is_continued and theirs.place.time < ours.place.time)

    def _begins_the_next(self, burst: _Burst, entry: Entry) -> bool:
        if old := burst.members.get(entry.path):
            is_rewritten = old.size and old.stamp[:3] != entry.stamp[:3]
            is_closed = entry.path in burst.closed and entry.path in burst.makers
            return bool(is_closed and is_rewritten) and not self._state.is_append(entry)
        ours, theirs = self._units(burst, entry)
        if not ours or not theirs or is_temporary(entry.path):
            return False
        if (self.format is not AUTO and self.format.is_whole) or _HINT.fullmatch(entry.path):
            return theirs.place.time != ours.place.time
        is_restart = theirs.place.counts is Counts.SURELY and entry.path not in self._state.recent
        return series.follows(ours, theirs) or (is_restart and theirs.place.time < ours.place.time)

    def _units(self, burst: _Burst, entry: Entry) -> tuple[series.Unit | None, series.Unit | None]:
        """The burst's latest save in the series of a file, and that file's."""
        if not (place := place_of(entry.path)):
            return None, None
        ours = self._latest.get(place.series)
        if not ours or ours.files[0].path not in self._state.recent:
            return None, None
        # What goes with a save may be written ahead of it, as an optimizer of the same step is.
        newest = place_of(next(reversed(burst.makers), ""))
        is_ours = ours.files[0].path in burst.members or (newest and newest.time == ours.place.time)
        return (ours, series.Unit(place, [entry])) if is_ours else (None, None)

    def _overtake(self, burst: _Burst, now: float, writing: Writing) -> None:
        """The trainer has gone on to its next save, so it has ended this one."""
        others = set(burst.members).intersection(writing()) - burst.closed
        if len(others) < len(burst.makers):
            self._set_aside(burst, [p for p in others if self._may_stay_open(p)], now)
        judgement = burst.judgement or self._settle(burst, now, writing)
        can_be_read = all(map(self._state.can_give, burst.members.values()))
        if judgement and not judgement.lack:
            lacking = self._lacking(burst, judgement)
            if can_be_read and not lacking:
                self._take(burst, judgement, now)
                return
            self._doubted = _patterns(burst) if lacking else None
            self.lack = (
                self.lack if lacking else "the trainer wrote it anew before it could be read"
            )
        if not self._habit(burst.members) and not (judgement and judgement.lack):
            self._learn(list(burst.members.values()), burst.riders, None)
        _log.debug("%s is overtaken: %s", name_some(burst.members), self.lack)
        self.missed += 1
        self._state.forget(burst.members)
        self._burst, self._state.pins = None, None

    def _settle(self, burst: _Burst, now: float, writing: Writing) -> Judgement | None:
        """What the burst amounts to, if all of it is closed and complete."""
        state = self._state
        if state.pins is None:
            state.pin_recent(burst.members)
        if burst.joining or not burst.judgement or burst.judgement.lack:
            if held := self._close(burst, now, set(writing())):
                burst.changed, burst.judgement, self.lack = now, None, f"{held} is still open"
                return None
            if self._burst is not burst or not all(map(state.is_current, burst.members.values())):
                return None
            self._judge(burst)
        assert burst.judgement
        return None if burst.judgement.lack else burst.judgement

    def _close(self, burst: _Burst, now: float, is_open: set[str]) -> str:
        """Note what is closed. Gives a file that holds the burst back, if one does."""
        state = self._state
        state.always_open &= is_open
        for path, role in list(burst.joining.items()):
            if path not in is_open and state.is_current(state.files[path]):
                del burst.joining[path]
                state.pin([path])
                if role is Role.JOINS and is_complete_file(state.roots.locate(path)) is not False:
                    self._add(burst, state.files[path], now)
                elif not state.only_grows(path):
                    burst.riders.add(path)
        for path in burst.members.keys() - is_open - burst.closed:
            if state.is_current(entry := burst.members[path]):
                burst.closed.add(path)
                state.note_closed(entry)
        closed = [burst.makers[path] for path in burst.closed if path in burst.makers]
        holding = []
        for path in sorted(is_open & state.recent.keys() - state.always_open):
            role = self.roles.role_of(state.files[path], self.format)
            if path not in burst.members and not self._may_hold(path):
                state.always_open.update(
                    [path] * (state.recent[path] > 2 and path not in burst.joining)
                )
            elif self._was_open_before(burst, path, min(closed, default=None)):
                self._set_aside(burst, [path], now)
            else:
                holding.append(path)
                if path not in burst.members and not is_temporary(path):
                    burst.joining[path] = Role.RIDES if role is Role.RIDES else Role.JOINS
        return next(iter(holding), "")

    def _may_hold(self, path: str) -> bool:
        is_aside = self._state.only_grows(path) or is_no_save(path, is_text=False)
        return not is_aside and self.roles.holds_weights(path)

    def _was_open_before(self, burst: _Burst, path: str, began: float | None) -> bool:
        opened = self._begun.get(path, -math.inf)
        is_old = began is not None and opened < began - _FIRST
        return is_old and rank_of(path) < Rank.MODEL and self._may_stay_open(path)

    def _may_stay_open(self, path: str) -> bool:
        """One that says when it is whole, or that saves have had, is waited for."""
        is_usual = any(pattern_of(path) in habit.counts for habit in self._habits)
        is_checked = is_complete_file(self._state.roots.locate(path)) is False
        is_twin = self._burst and any(pattern_of(p) == pattern_of(path) for p in self._burst.closed)
        return not (is_usual or is_checked or is_twin or is_temporary(path))

    def _set_aside(self, burst: _Burst, paths: Collection[str], now: float) -> None:
        for path in paths:
            _log.debug("%s stays open, so it is taken as it stands", path)
            self._state.always_open.add(path)
            self._remove(path, burst.changed)
            if self._state.pins is not None:
                self._state.pin([path])

    def _judge(self, burst: _Burst) -> None:
        if not self._is_stated:
            self.format = format_of(self._state, burst.members, self.format)
        found = judge(self._state, burst.members, self.format, self._companions)
        is_extra = self.last and found.is_checked
        if self._is_stated and found.format is AUTO and not is_extra:
            found = found._replace(lack=f"it is no checkpoint of the format {self.format.name}")
        if not found.lack:
            self._state.pin_members(found.members)
        elif found.lack != self.lack:
            _log.debug("%s is not complete: %s", found.name, found.lack)
        burst.judgement, self.lack = found, found.lack

    def _quiet_needed(self, burst: _Burst, judgement: Judgement) -> tuple[float, bool]:
        """And whether its files prove it complete, even after a crash."""
        habit, lacking = self._habit(burst.members), self._lacking(burst, judgement)
        if _is_whole(judgement):
            is_short = not habit or habit.lacks(judgement.members, ())
            return _STRAGGLERS if judgement.has_stragglers and is_short else _PROVEN, True
        if lacking:
            self.lack = f"it has no new {name_some(lacking)}, as the save before it had"
            return SUSPECT, False
        is_checked = judgement.is_checked or judgement.format is not AUTO
        if habit:
            is_early = habit.awaits_riders(self._state.recent) or self._doubted == _patterns(burst)
            return _FIRST_FILE if is_early else _PROVEN if is_checked else _USUAL, is_checked
        if not self._is_stated and any(map(_HINT.fullmatch, burst.members)):
            self.lack = "it looks like the start of a Hugging Face, DeepSpeed or Megatron save"
            return SUSPECT, False
        is_lone = len(burst.members) == 1 and judgement.name in burst.members
        is_flat = not any("/" in path for path in burst.members)
        is_proven = is_checked and (
            is_flat or len(burst.members) == 1 or judgement.format is not AUTO
        )
        return _FIRST_FILE if is_lone else _FIRST, is_proven

    def _lacking(self, burst: _Burst, judgement: Judgement) -> list[str]:
        """Two bursts in a row that end in the same new way are a new habit."""
        habit = self._habit(burst.members)
        if not habit or _is_whole(judgement) or self._doubted == _patterns(burst):
            return []
        return habit.lacks(burst.members, self._state.recent)

    def _habit(self, members: Collection[str]) -> Habit | None:
        patterns = {pattern_of(path) for path in members if rank_of(path) is not Rank.BEST}
        patterns = patterns or set(map(pattern_of, members))
        found = (h for h in reversed(self._habits) if not patterns.isdisjoint(h.counts))
        moved = (habit.moved_to(members) for habit in self._habits[-1:])
        habit = next(found, None) or next(moved, None)
        is_best = all(rank_of(path) is Rank.BEST for path in members)
        return None if habit and is_best and habit.required else habit

    def _learn(self, members: Sequence[Entry], riders: Collection[str], old: Habit | None) -> None:
        self._habits = [habit for habit in self._habits if habit is not old][-7:]
        self._habits.append(habits.learn(members, riders, old, self.roles.is_named))

    def _take(self, burst: _Burst, judgement: Judgement, now: float) -> None:
        state, last, habit = self._state, self.last, self._habit(burst.members)
        rank: int = max((rank_of(path) for path in burst.makers), default=Rank.PART)
        is_again = last is not None and _replaces(judgement, last)
        if _is_whole(judgement) or (rank == Rank.MODEL and habit and not self._is_stated):
            rank = _BY_FORMAT
        is_foreign = self._is_stated and judgement.format is AUTO
        # A callback's own saves are the exact ones, and its framework's others only go with them.
        is_inexact = last and last.is_announced and judgement.format is last.format is not AUTO
        is_lesser = rank < self._rank and not (is_again and rank > Rank.BEST)
        is_extra = bool(
            last and (is_lesser or is_foreign or (is_inexact and not _is_whole(judgement)))
        )
        is_rest = not is_again and now - self._taken_at < SUSPECT and not _is_whole(judgement)
        warnings = self._warnings(burst, judgement)
        restless = state.recent.keys() - judgement.members
        snapshot = state.take(judgement.members, is_extra=is_extra)
        members = [snapshot.files[path] for path in judgement.members]
        if (
            last
            and self._habits
            and is_rest
            and (not burst.makers or not self._habits[-1].is_confirmed)
        ):
            # The last save was taken too soon, and the next must have the files of both.
            earlier = [last.snapshot.files[p] for p in last.members - set(judgement.members)]
            usual = self._habits.pop()
            own = [entry for entry in earlier if entry.node == state.node]
            self._learn([*own, *members], burst.riders, usual if usual.is_confirmed else None)
        elif burst.makers:
            self._learn(members, burst.riders, habit)
        if last and is_extra:
            save = _with_extra(last, snapshot, {*judgement.members, *burst.riders})
        else:
            save = Save(
                judgement.name,
                frozenset(judgement.members),
                snapshot,
                max(entry.modified for entry in members) / 1e9,
                judgement.step,
                seconds=burst.changed - burst.began,
                format=self.format,
                warnings=warnings,
            )
            save, self._restless = placed(save, judgement.main), restless
            self._rank = (
                rank if _is_whole(judgement) else min(rank, Rank.MODEL if habit else Rank.PLAIN)
            )
            self._habits = self._habits[-1:] if _is_whole(judgement) else self._habits
        self.last = self._found = save
        self._latest = {s: u for s, u in self._latest.items() if u.files[0].path in state.recent}
        self._begun = {path: at for path, at in self._begun.items() if path in state.recent}
        self._burst, self._doubted, self._taken_at, self.lack = None, None, now, ""

    def _warnings(self, burst: _Burst, judgement: Judgement) -> list[str]:
        warnings = []
        if judgement.lacks_optimizer:
            warnings.append("checkpoints have no optimizer state, so a resume will differ")
        if lacking := self._lacking(burst, judgement):
            warnings.append(
                f"{judgement.name} is stored with no new {name_some(lacking)}, which the save "
                "before it had. If that is still to come, have each save end with a marker file, "
                "and set `format: marker:NAME`"
            )
        return warnings


def restored_members(state: FolderState, name: str) -> frozenset[str]:
    """The files of the restored save. Respot 0.1.0 did not mark them."""
    files = [entry for entry in state.files.values() if entry.kind == "file"]
    marked = [entry for entry in files if entry.origin == SAVE]
    return frozenset(e.path for e in marked or files if marked or is_under(e.path, {name}))


def _with_extra(last: Save, now: Snapshot, paths: set[str]) -> Save:
    """The last save with more files. The rest stays as it stood, to agree with its weights."""
    folders = {path.rpartition("/")[0] for path in paths}
    folders = {f for f in folders if f and not any(is_under(p, {f}) for p in last.members)}
    fresh = {p: e for p, e in now.files.items() if p in paths or is_under(p, folders)}
    files = {p: e for p, e in last.snapshot.files.items() if p in now.files or p in last.members}
    snapshot = Snapshot(
        now.roots,
        files | fresh,
        {**last.snapshot.copies, **{p: copy for p, copy in now.copies.items() if p in fresh}},
        {p: why for p, why in last.snapshot.unfinished.items() if p not in fresh},
    )
    return replace(last, snapshot=snapshot, warnings=())


def _replaces(judgement: Judgement, last: Save) -> bool:
    """Whether it is the last save's successor, and not more of it."""
    place = place_of(judgement.main)
    is_next = (
        place
        and place.series == last.series
        and not any(is_under(path, {place.path}) for path in last.members)
    )
    return bool(is_next) or not last.members.isdisjoint(judgement.members)


def _is_whole(judgement: Judgement) -> bool:
    return judgement.format is not AUTO and judgement.format.is_whole


def _patterns(burst: _Burst) -> Counter[str]:
    return Counter(map(pattern_of, burst.members))


def _in_order(entry: Entry) -> tuple[float, tuple[float, ...], str]:
    """File systems keep time in steps of some milliseconds. A link has none, and comes last."""
    place = place_of(entry.path)
    return (
        math.inf if entry.kind == "link" else entry.modified,
        place.time if place else (),
        entry.path,
    )
