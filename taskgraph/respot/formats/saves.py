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
from dataclasses import replace

from respot.base.errors import name_some
from respot.files.listing import Entry, is_under, link_target
from respot.files.snapshot import Snapshot
from respot.formats import series
from respot.formats.bursts import Burst
from respot.formats.checkpoints import AUTO, Format
from respot.formats.contents import Save, placed, with_extra
from respot.formats.file_roles import FileRoles, Role
from respot.formats.folder_scan import is_sign, recognise
from respot.formats.folder_state import FolderState
from respot.formats.habits import Habits, is_in_numbered_folder
from respot.formats.judging import Judgement, format_of, judge
from respot.formats.names import Counts, Rank, is_temporary, pattern_of, place_of, rank_of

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


class SaveFinder:
    def __init__(self, state: FolderState, format: Format, companions: Sequence[str]) -> None:
        self.roles = FileRoles(state, companions)
        self.habits = Habits(self.roles.is_named)
        self.last: Save | None = None
        self.lack = ""  # why the latest burst is no save yet
        self.is_held_open = False  # whether that is all that it lacks
        self.missed = 0  # bursts that were overtaken with a lack
        self._state, self._companions = state, companions
        self._is_stated = format is not AUTO
        self.format = format if self._is_stated else format_of(state, state.files, AUTO)
        self._burst: Burst | None = None
        self._found: Save | None = None
        self._doubted: Counter[str] | None = None  # the shape of a burst that ended oddly
        self._rank = -1  # how sure it is that the last save is the one to resume from
        self._taken_at = -math.inf
        self._restless: Collection[str] = ()  # what changed before the last save, and not with it
        # Of the files that have changed since then:
        self._latest: dict[str, series.Unit] = {}  # the newest of each series
        self._opened: dict[str, float] = {}  # when the writing of each began
        self._rounds: Counter[str] = Counter()  # how often each was written to its end

    @property
    def is_saving(self) -> bool:
        return self._burst is not None

    def resume(self, save: Save) -> None:
        """Go on from a restored save, as if it had just been seen."""
        members = [self._state.files[path] for path in save.members]
        for entry in members:
            self.roles.role_of(entry, self.format)
        if own := [entry for entry in members if entry.node == self._state.node]:
            self.habits.learn(own)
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

    def observe(
        self,
        changes: Mapping[str, Entry | None],
        now: float,
        writing: Writing,
        rounds: Mapping[str, int] | None = None,
    ) -> None:
        """`rounds` is how often each file was written to its end meanwhile, where that is known."""
        state, rounds = self._state, dict(rounds or {})
        self._rounds.update(
            {p: n for p, n in rounds.items() if p not in changes and p in state.files}
        )
        for path in [path for path, entry in changes.items() if entry is None]:
            state.apply(path, None)
            self._remove(path, now)
        for entry in sorted(filter(None, changes.values()), key=_in_order):
            path, burst = entry.path, self._burst
            if burst and entry.kind == "file" and self._begins_the_next(burst, entry, writing):
                self._overtake(burst, now, writing)
            is_again = path in state.recent
            self._rounds[path] += rounds.get(path, 0)
            if state.apply(path, entry):
                self._note(state.files[path], is_again, now)
            elif entry.kind != "file":
                self._remove(path, now)  # It may have been a file until now.
                if entry.kind == "link":
                    self._note_link(entry)
            elif self._burst and path in self._burst.members:
                self._burst.members[path] = state.files[path]
        if self._burst and state.pins is None:
            state.pin_recent(self._burst.members)

    def look(self, now: float, writing: Writing, died: float = -math.inf) -> Save | None:
        """The newest complete save, once. `died` is when a trainer last did."""
        if (burst := self._burst) and (judgement := self._settle(burst, now, writing)):
            needed, is_proven = self._quiet_needed(burst, judgement)
            if not is_proven and died >= burst.changed - 2 * _PROVEN:  # Death closes files too.
                needed, self.lack = SUSPECT, "the trainer died as it wrote it"
            if now - burst.changed >= needed:
                self._take(burst, judgement, now)
                self._rounds.clear()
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
        if not (burst := self._burst):
            return None
        name = burst.judgement.name if burst.judgement else max(burst.makers or burst.members)
        return name, burst.changed

    def hand_over(self) -> Save | None:
        found, self._found = self._found, None
        return found

    def _note(self, entry: Entry, is_again: bool, now: float) -> None:
        state, path, burst = self._state, entry.path, self._burst
        if not (self._is_stated or is_again) and is_sign(path, but=self.format):
            self.format = recognise(state.roots.checkpoints, [entry]) or self.format
        role = self.roles.role_of(entry, self.format)
        if not is_again:
            _log.debug("%s has changed, and %s", path, role.value)
        if not is_again or not entry.size:
            self._opened[path] = now
        ours, theirs = self._units(burst, entry) if burst and is_again else (None, None)
        if ours and theirs and theirs.place.time < ours.place.time:
            return  # It is of a save that a later one has overtaken.
        if role in (Role.MAKES, Role.JOINS) and (place := place_of(path)):
            self._latest[place.series] = series.Unit(place, [entry])
        is_due = not is_again or (self.habits.is_usual(path) and state.recent[path] <= 3)
        if role is Role.MAKES:
            self._add_maker(entry, now)
        elif not burst:
            if not is_again and self._is_late(path, role, now):
                self._burst = Burst(state, self.roles, self.habits, now)
                self._burst.add(entry, now)
        elif path in burst.members:
            is_own_clock = path in burst.closed or path in burst.makers
            if is_own_clock and not self._is_catching_up(burst, path):
                self._remove(path, now)
            else:
                burst.add(entry, now)
        elif role is not Role.TEMPORARY and (is_due or path in burst.joining):
            burst.joining[path] = role

    def _add_maker(self, entry: Entry, now: float) -> None:
        burst = self._burst = self._burst or Burst(self._state, self.roles, self.habits, now)
        if entry.path not in burst.makers and len(burst.makers) < 100:
            for path in list(burst.makers):  # Text makes saves only until there are weights.
                if self.roles.role_of(burst.members[path], self.format) is not Role.MAKES:
                    burst.remove(path, now)
        burst.makers.setdefault(entry.path, now)
        burst.add(entry, now)
        self._state.pins = None

    def _note_link(self, link: Entry) -> None:
        """One like `latest` is made just after its save, and belongs with it."""
        state, last, target = self._state, self.last, {link_target(link)}
        if self._burst and state.pins is not None:
            state.pin([link.path])
        elif last and any(is_under(path, target) for path in last.members):
            state.forget([link.path])
            now = Snapshot(state.roots, state.files, {}, {})
            self.last = self._found = with_extra(last, now, {link.path})

    def _remove(self, path: str, now: float) -> None:
        if burst := self._burst:
            burst.remove(path, now)
            if not burst.members:
                self._burst = self._state.pins = None

    def _is_late(self, path: str, role: Role, now: float) -> bool:
        """Whether it is the rest of the last save, which was taken too soon."""
        last, place = self.last, place_of(path)
        if not last or path in last.members or path in self._restless:
            return False
        if role is Role.RIDES:
            is_inside = is_in_numbered_folder(path) and not self._state.only_grows(path)
            return bool(
                is_inside and place and any(is_under(p, {place.path}) for p in last.members)
            )
        patience = SUSPECT if self.roles.holds_weights(path) else _STRAGGLERS
        is_next = place and last.place and place.counts is Counts.SURELY and place.time > last.place
        return role is Role.JOINS and now - self._taken_at < patience and not is_next

    def _is_catching_up(self, burst: Burst, path: str) -> bool:
        """Whether the burst's makers have been written anew unseen, and this file follows them."""
        most = max((self._rounds[maker] for maker in burst.makers), default=0)
        return path not in burst.makers and 1 < most >= self._rounds[path]

    def _begins_the_next(self, burst: Burst, entry: Entry, writing: Writing) -> bool:
        if old := burst.members.get(entry.path):
            is_open = () if entry.path in burst.closed or entry.size > old.size else writing()
            if not burst.is_rewritten(entry, is_open):
                return False
            habit = self.habits.of(burst.members)
            return not (habit and entry.path in habit.behind(self._rounds_of(burst), burst.makers))
        ours, theirs = self._units(burst, entry)
        if not ours or not theirs or is_temporary(entry.path):
            return False
        is_new = entry.path not in self._state.recent
        if (self.format is not AUTO and self.format.is_whole) or _HINT.fullmatch(entry.path):
            return is_new and theirs.place.time != ours.place.time
        habit, pattern = self.habits.of([entry.path]), pattern_of(entry.path)
        is_later = entry.path not in self._state.files and theirs.place.time > ours.place.time
        # A bare number counts time, not parts, once the burst has as many as a save has.
        if habit and is_later and burst.shape[pattern] >= habit.counts[pattern]:
            return True
        is_restart = is_new and theirs.place.counts is Counts.SURELY
        return series.follows(ours, theirs) or (is_restart and theirs.place.time < ours.place.time)

    def _units(self, burst: Burst, entry: Entry) -> tuple[series.Unit | None, series.Unit | None]:
        """The burst's latest save in the series of a file, and that file's."""
        ours = self._latest.get(place.series) if (place := place_of(entry.path)) else None
        if not place or not ours or ours.files[0].path not in self._state.recent:
            return None, None
        # What goes with a save may be written ahead of it, as an optimizer of the same step is.
        newest = place_of(next(reversed(burst.makers), ""))
        is_ours = ours.files[0].path in burst.members or (newest and newest.time == ours.place.time)
        return (ours, series.Unit(place, [entry])) if is_ours else (None, None)

    def _overtake(self, burst: Burst, now: float, writing: Writing) -> None:
        """The trainer has gone on to its next save, so it has ended this one."""
        others = set(burst.members).intersection(writing()) - burst.closed
        for path in filter(burst.may_stay_open, others if len(others) < len(burst.makers) else ()):
            burst.set_aside(path)
        judgement = (not burst.joining and burst.judgement) or self._settle(burst, now, writing)
        members, is_sound = list(burst.members.values()), judgement and not judgement.lack
        lacking = judgement and is_sound and self._lacking(burst, judgement)
        if judgement and is_sound and not lacking and all(map(self._state.can_give, members)):
            self._take(burst, judgement, now)
        else:
            if is_sound and not lacking:
                self.lack = "the trainer wrote it anew before it could be read"
            _log.debug("%s is overtaken: %s", name_some(burst.members), self.lack)
            # One that was cut in two by a hasty trainer says nothing of its habit.
            has_ended = now - burst.changed >= 2 * _PROVEN
            self._doubted = burst.shape if lacking and has_ended else None
            if is_sound and not self.habits.of(burst.members):
                self.habits.learn(members, None, burst.riders)
            self.missed += 1
            self._state.forget([*burst.members, *burst.joining])
            self._burst = self._state.pins = None
        for path in (*burst.members, *burst.joining):  # Its last round may yet be reported.
            self._rounds[path] = min(self._rounds[path], 1) - 1 if path in self._rounds else 0

    def _settle(self, burst: Burst, now: float, writing: Writing) -> Judgement | None:
        """What the burst amounts to, if all of it is closed and complete."""
        state = self._state
        if state.pins is None:
            state.pin_recent(burst.members)
        if burst.joining or not burst.judgement or burst.judgement.lack:
            is_open = set(writing())
            burst.take_in(now, is_open)
            held = burst.held_by(is_open, self._opened)
            self.is_held_open = bool(held)
            if held:
                burst.changed, burst.judgement, self.lack = now, None, f"{held} is still open"
                return None
            if not burst.judgement or burst.judgement.lack:
                if not all(map(state.is_current, burst.members.values())):
                    return None
                burst.judgement = self._judge(burst)
        return None if burst.judgement.lack else burst.judgement

    def _judge(self, burst: Burst) -> Judgement:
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
        self.lack = found.lack
        return found

    def _quiet_needed(self, burst: Burst, judgement: Judgement) -> tuple[float, bool]:
        """And whether its files prove it complete, even after a crash."""
        habit, is_formatted = self.habits.of(burst.members), judgement.format is not AUTO
        if judgement.is_whole:
            is_short = not habit or habit.lacks(judgement.members)
            return _STRAGGLERS if judgement.has_stragglers and is_short else _PROVEN, True
        if lacking := self._lacking(burst, judgement):
            self.lack = f"it has no new {name_some(lacking)}, as the save before it had"
            return SUSPECT, False
        is_checked = judgement.is_checked or is_formatted
        if habit:
            is_early = self._doubted == burst.shape or habit.awaits_riders(burst.written_beside())
            return _FIRST_FILE if is_early else _PROVEN if is_checked else _USUAL, is_checked
        if not self._is_stated and any(map(_HINT.fullmatch, burst.members)):
            self.lack = "it looks like the start of a Hugging Face, DeepSpeed or Megatron save"
            return SUSPECT, False
        is_single, is_flat = len(burst.members) == 1, not any("/" in p for p in burst.members)
        needed = _FIRST_FILE if is_single and judgement.name in burst.members else _FIRST
        return needed, is_checked and (is_single or is_flat or is_formatted)

    def _lacking(self, burst: Burst, judgement: Judgement) -> list[str]:
        """Two bursts in a row that end in the same new way are a new habit."""
        habit = self.habits.of(burst.members)
        if not habit or judgement.is_whole or self._doubted == burst.shape:
            return []
        lacking = habit.lacks(burst.members) and habit.lacks(burst.members, burst.written_beside())
        return lacking or habit.behind(self._rounds_of(burst), burst.makers)

    def _rounds_of(self, burst: Burst) -> dict[str, int]:
        usual = filter(self.habits.is_usual, self._state.recent.keys() - burst.members.keys())
        return {path: self._rounds[path] for path in (*burst.members, *usual)}

    def _take(self, burst: Burst, judgement: Judgement, now: float) -> None:
        state, last, habit = self._state, self.last, self.habits.of(burst.members)
        rank: int = max((rank_of(path) for path in burst.makers), default=Rank.PART)
        if judgement.is_whole or (rank == Rank.MODEL and habit and not self._is_stated):
            rank = _BY_FORMAT
        is_extra = bool(last and self._is_extra(judgement, rank, last))
        warnings = self._warnings(burst, judgement)
        restless = state.recent.keys() - judgement.members
        snapshot = state.take(judgement.members, is_extra=is_extra)
        members = [snapshot.files[path] for path in judgement.members]
        self._learn(burst, judgement, members, now)
        if last and is_extra:
            save = with_extra(last, snapshot, {*judgement.members, *burst.riders})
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
            most = _BY_FORMAT if judgement.is_whole else Rank.MODEL if habit else Rank.PLAIN
            self._rank = min(rank, most)
        self.last = self._found = save
        self._latest = {s: u for s, u in self._latest.items() if u.files[0].path in state.recent}
        self._opened = {path: at for path, at in self._opened.items() if path in state.recent}
        self._burst, self._doubted, self._taken_at, self.lack = None, None, now, ""

    def _is_extra(self, judgement: Judgement, rank: int, last: Save) -> bool:
        """Whether it only adds files to the last save, which stays the one to resume from."""
        if judgement.is_whole:
            return False
        is_foreign = self._is_stated and judgement.format is AUTO
        # A callback's own saves are the exact ones, and its framework's others only go with them.
        is_inexact = last.is_announced and judgement.format is last.format is not AUTO
        is_lesser = rank < self._rank and not (rank > Rank.BEST and _replaces(judgement, last))
        return is_foreign or is_inexact or is_lesser

    def _learn(self, burst: Burst, judgement: Judgement, members: list[Entry], now: float) -> None:
        last, habits, rounds = self.last, self.habits, self._rounds_of(burst)
        is_soon = habits and now - self._taken_at < SUSPECT and not judgement.is_whole
        is_rest = last and is_soon and not _replaces(judgement, last)
        if last and is_rest and not (burst.makers and habits.latest.is_confirmed):
            # The last save was taken too soon, and the next must have the files of both.
            earlier = (last.snapshot.files[path] for path in last.members)
            own, usual = [e for e in earlier if e.node == self._state.node], habits.latest
            habits.learn([*own, *members], usual, burst.riders, is_again=usual.is_confirmed)
        elif burst.makers:
            habits.learn(members, habits.of(burst.members), burst.riders, rounds, is_again=True)
        if judgement.is_whole:
            habits.keep_only_latest()

    def _warnings(self, burst: Burst, judgement: Judgement) -> dict[str, str]:
        warnings = {}
        if judgement.lacks_optimizer:
            warnings["optimizer"] = "checkpoints have no optimizer state, so a resume will differ"
        if lacking := self._lacking(burst, judgement):
            warnings["lacking"] = (
                f"{judgement.name} is stored with no new {name_some(lacking)}, which the save "
                "before it had. If the trainer writes that later, have each save end with a "
                "marker file, and set `format: marker:NAME`"
            )
        return warnings


def _replaces(judgement: Judgement, last: Save) -> bool:
    """Whether it is the last save's successor, and not more of it."""
    if not last.members.isdisjoint(judgement.members):
        return True
    before = {place.series: place.time for place in map(place_of, last.members) if place}
    places = filter(None, map(place_of, judgement.members))
    return any(before.get(place.series, place.time) != place.time for place in places)


def _in_order(entry: Entry) -> tuple[float, tuple[float, ...], str]:
    """File systems keep time in steps of some milliseconds. A link has none, and comes last."""
    place, modified = place_of(entry.path), math.inf if entry.kind == "link" else entry.modified
    return modified, place.time if place else (), entry.path
