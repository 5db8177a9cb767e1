"""When a save is complete, for a trainer that does not say.

Files that are written together are a burst. It is a save once a format vouches for it, once the
trainer steps again, or once it is closed, reads to its end, is quiet and has the last save's files.
"""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from respot.base.errors import name_some
from respot.files.contents import Others
from respot.files.folder_state import FolderState
from respot.files.listing import Entry, is_under, link_target
from respot.files.snapshot import Snapshot
from respot.formats import names
from respot.formats.bursts import Burst
from respot.formats.checkpoints import AUTO, Format
from respot.formats.file_roles import FileRoles, Role
from respot.formats.folder_scan import recognise
from respot.formats.judging import Judgement, around, cut_short, judge
from respot.formats.names import Rank, kind_of, pattern_of, rank_of, shape_of
from respot.formats.save import Save, placed

# Seconds that a burst must have been quiet.
_PROVEN, _USUAL, _FIRST_FILE, _FIRST, _STRAGGLERS, _NO_STEP = 0.1, 0.5, 1.0, 2.0, 5.0, 10.0
SUSPECT = 45.0  # Longer than torchrun lingers after a rank has died.
_BY_FORMAT = Rank.MODEL + 1
# The first files of formats that are known only by their last.
_HINT = re.compile(r".*(checkpoint-\d+/.*model.*\.(safetensors|bin)|_model_states\.pt|/mp_rank_.*)")
_LACKING = (
    "{} is stored with no new {}, which the save before it had. If the trainer writes that later, "
    "have each save end with a marker file, and set `format: marker:NAME`"
)
_log = logging.getLogger(__name__)


class SaveFinder:
    def __init__(
        self,
        state: FolderState,
        format: Format,
        companions: Sequence[str],
        writing: Callable[[], Collection[str]],
    ) -> None:
        """`writing` gives the paths that are open for writing."""
        self.roles, self.least_rank = FileRoles(state, companions), Rank.BEST
        self.last: Save | None = None
        self.burst: Burst | None = None
        self.usual: Counter[str] = Counter()  # the shape of the last save
        self._names: set[str] = set()  # of its files
        self.lack, self.is_held_open = "", False  # why the burst is no save yet; whether only so
        self.skipped: list[str] = []  # since the last save, as the next began too soon
        self.seen = 0  # how often a burst has looked complete
        self.has_steps = False  # A process is at work that will tell of its optimizer's next step.
        self._state, self._companions, self._writing = state, companions, writing
        self._is_stated, self.format = format is not AUTO, format
        self._recognise(state.files)
        self._found: Save | None = None
        self._rank = -1  # how sure it is that the last save is the one to resume from
        self._first_at = -math.inf  # when the last save came, if it was the first of its kind
        self._written: set[str] = set()  # since the last change that makes a save
        self._restless: set[str] = set()  # They have been written twice in such a time.

    def resume(self, save: Save) -> None:
        """Go on from a restored save, as if it had just been seen."""
        members = [self._state.files[path] for path in sorted(save.members, key=self._state.age)]
        own = [e for e in members if self.roles.role_of(e, self.format) is not Role.RIDES]
        self._expect([entry.path for entry in own if entry.node == self._state.node])
        self.last = replace(save, format=self.format)
        self._rank = _BY_FORMAT if self.format.is_whole else min(_highest(save.members), Rank.PLAIN)

    def adopt(self, save: Save) -> None:
        """The trainer has said that this is a save, so there is nothing to judge."""
        self.last, self._rank, self.burst, self.lack = save, _BY_FORMAT, None, ""
        self.format = self.format if save.format is AUTO else save.format

    def stand_down(self) -> None:
        """From now on the trainer says when it has saved."""
        self.burst = self._found = self._state.pins = None

    def observe(self, changes: Mapping[str, Entry | None], now: float) -> None:
        state = self._state
        for path in [path for path, entry in changes.items() if not entry or entry.kind != "file"]:
            if self.burst:
                self.burst.remove([path])
            state.apply(path, changes[path])
        files = (entry for entry in changes.values() if entry and entry.kind == "file")
        for entry in sorted(files, key=lambda entry: (entry.modified, entry.path)):
            is_anew = self._is_written_anew(entry)
            if state.apply(entry.path, entry):
                self._note(entry, is_anew, now)
        if self.burst and not self.burst.members:
            self.burst = state.pins = None
        if self.burst and state.pins is None:
            state.pin_recent({*self.burst.makers, *filter(names.is_temporary, state.recent)})
        for link in (entry for entry in changes.values() if entry and entry.kind == "link"):
            if not (names.is_temporary(link.path) or link.path.endswith(".new")):
                self._note_link(link)

    def look(self, now: float, died: float = -math.inf) -> Save | None:
        """The newest complete save, once. `died` is when a trainer last did."""
        if (burst := self.burst) and (judgement := self._settle(burst, now)):
            needed, is_proven = self._quiet_needed(burst, judgement)
            is_due = self.has_steps and burst.makers and burst.stepped < burst.changed
            if is_due and not judgement.is_whole:
                needed = max(needed, _FIRST) if needed <= _USUAL else SUSPECT
                self.lack = self.lack or "the trainer has not taken its next step"
            if not is_proven and died >= burst.changed - 2 * _PROVEN:  # Death closes files too.
                needed, self.lack = SUSPECT, "the trainer died as it wrote it"
            if now - burst.changed >= needed:
                self._take(burst, judgement, now)
        return self.hand_over()

    def step(self, now: float, wrote: int, *, is_first: bool) -> None:
        """A rank waits before an optimizer's step. Its thread `wrote` that since the last one."""
        if (burst := self.burst) and is_first:
            burst.stepped = now
            self._state.pin_recent(burst.makers)
        if burst and burst.stepped >= burst.changed and (judgement := self._settle(burst, now)):
            largest = max(self._state.files[path].size for path in judgement.members)
            if 2 * wrote >= largest:  # Otherwise another thread writes, and may not have ended.
                self._take(burst, judgement, now, is_sure=True)

    def hurry(self, now: float, died: float) -> bool:
        """With the trainer frozen: take a usual save now. False while one may be going on."""
        if (burst := self.burst) and (judgement := self._settle(burst, now)):
            needed, is_proven = self._quiet_needed(burst, judgement)
            is_over = needed <= _USUAL or (needed < SUSPECT and now - burst.changed > _NO_STEP)
            if is_over and (is_proven or died < burst.changed - 2 * _PROVEN):
                self._take(burst, judgement, now)
        if not (burst := self.burst) or not (burst.makers or self.lack):
            return True
        is_stated = self._is_stated or (self._companions and not self.roles.has_weights)
        is_foreign = is_stated and burst.judgement and burst.judgement.format is AUTO
        return now - burst.changed > (_FIRST if is_foreign else SUSPECT)

    def finish(self, now: float, *, clean_exit: bool, finished: bool) -> Save | None:
        """After the command: what is proven or, if it left of its own will, looks complete."""
        self._writing, is_cut = tuple, self.is_held_open and not clean_exit
        if (burst := self.burst) and not is_cut and (judgement := self._settle(burst, now)):
            needed, is_proven = self._quiet_needed(burst, judgement)
            if finished and self._rank == _BY_FORMAT and judgement.format is AUTO:
                self.burst = None  # An export, which the task passes on.
            elif is_proven or (clean_exit and (finished or needed < SUSPECT)):
                self._take(burst, judgement, now)
            elif needed < SUSPECT:
                self.lack = "the command was cut off, and its files do not prove it complete"
        return self.hand_over()

    def stuck(self) -> tuple[str, float] | None:
        """A burst that is no save yet: its name, and when it last changed."""
        if not (burst := self.burst):
            return None
        return burst.judgement.name if burst.judgement else max(burst.members), burst.changed

    def hand_over(self) -> Save | None:
        found, self._found = self._found, None
        return found

    def _is_written_anew(self, entry: Entry) -> bool:
        """Whether a change is to a new version of the file, and not more of the same."""
        old = self._state.files.get(entry.path)
        if not (old and old.size) or old.stamp[:3] == entry.stamp[:3]:
            return False
        if self.burst and entry.path in self.burst.closed:
            return not self._state.is_append(entry)
        is_filled = entry.size == old.size > 1 << 20 and entry.path in self._writing()
        return entry.stamp[:1] != old.stamp[:1] or (entry.size <= old.size and not is_filled)

    def _note(self, entry: Entry, is_anew: bool, now: float) -> None:
        state, path, burst = self._state, entry.path, self.burst
        if state.recent[path] == 1 and not self._is_stated:
            self.format = recognise(state.roots.checkpoints, [entry]) or self.format
        if (role := self.roles.role_of(entry, self.format)) is Role.TEMPORARY:
            if burst and not self.usual:
                burst.judgement = None  # A first save may be going on there.
            return
        if role is Role.MAKES:
            self._written.clear()
            if burst and path not in burst.makers and len(burst.makers) < 100:  # It may outweigh.
                roles = {p: self.roles.role_of(state.files[p], self.format) for p in burst.makers}
                burst.makers = {other for other in roles if roles[other] is Role.MAKES}
        elif self._is_restless(path, is_anew) or (role is Role.RIDES and not burst):
            if burst:
                burst.remove([path])  # It counts as it was when the save's own files last changed.
            return
        is_begun = role is not Role.RIDES and (is_anew or not (burst and path in burst.files))
        if burst and is_begun and (earlier := burst.overtaken_by(path, now)):
            self._overtake(burst, earlier, path, now)
        self._add(path, role, now)

    def _is_restless(self, path: str, is_anew: bool) -> bool:
        is_more = path in self.burst.closed if self.burst else self._state.recent[path] > 2
        self._restless.update([path] * (path in self._written and (is_anew or is_more)))
        self._written.add(path)
        return path in self._restless or path in self._state.always_open

    def _add(self, path: str, role: Role, now: float) -> None:
        self.burst = self.burst or Burst(self._state, self.usual, now)
        self.burst.add(path, role, now)
        self.is_held_open = False
        self._state.pins = None if role is Role.MAKES else self._state.pins

    def _overtake(self, burst: Burst, members: list[str], path: str, now: float) -> None:
        """The next save has begun. Unless a format vouches for this one, it is skipped."""
        self._recognise(burst.members)
        if self.format.is_whole:
            return
        if self.format is not AUTO and path not in members:
            self._state.pins = {**(self._state.pins or {}), path: None}
            found = self._settle(burst, now)
            if found and found.format is not AUTO and not self._lacking(burst):
                self._take(burst, found, now)
                return
        is_sound = not (burst.judgement and burst.judgement.lack)
        for other in set(self._writing()).intersection(burst.files) - {path}:
            burst.set_aside(other)
        members = [member for member in members if member in burst.files]
        rank = _highest(burst.makers.intersection(members))
        if self._lacking(burst) != [] and rank > Rank.BEST and not burst.is_hasty:
            self._expect(members)  # It has shown which files a save has.
        self.skipped += [max(members, key=rank_of)] if is_sound and rank >= self.least_rank else []
        _log.debug("%s is overtaken by %s", name_some(members), path)
        burst.remove(members)
        self._state.forget(other for other in members if other != path)

    def _note_link(self, link: Entry) -> None:
        """One like `latest` is made just after its save, and belongs with it."""
        state, last, target = self._state, self.last, {link_target(link)}
        if self.burst:
            state.pin([link.path])
        elif last and any(is_under(path, target) for path in last.members):
            state.forget([link.path])
            now = Snapshot(state.roots, state.files, {}, {})
            self.last = self._found = last.with_extra(now, {link.path})

    def _is_rest(self, path: str, now: float) -> bool:
        """Whether it is more of a first save, which a long pause made look complete."""
        if not self.last or now - self._first_at > SUSPECT or path in self.last.snapshot.files:
            return False
        is_part = names.whole_of(path) in map(names.whole_of, self.last.members)
        return rank_of(path) is not Rank.BEST and (is_part or not self.usual[kind_of(path)])

    def _recognise(self, members: Collection[str]) -> None:
        if not self._is_stated:
            found = recognise(self._state.roots.checkpoints, around(self._state, members))
            self.format = found or self.format

    def _settle(self, burst: Burst, now: float) -> Judgement | None:
        """What the burst amounts to, if all of it is closed and complete."""
        state, found = self._state, burst.judgement
        if not found or found.lack:
            held = burst.held_by(is_open := set(self._writing()))
            members, found = set(burst.members), None
            if members and (self.format.is_whole or not held):
                self._recognise(members)
                found = judge(state, members, self.format, self._companions)
            is_apart = found and found.is_whole and is_open.isdisjoint(found.members)
            self.is_held_open = bool(held and not is_apart)
            if self.is_held_open:
                burst.changed, burst.judgement, self.lack = now, None, f"{held} is still open"
                return None
            if not found:
                self.burst = state.pins = None
                return None
            is_extra = not burst.makers or (self.last and found.is_checked)
            if self._is_stated and found.format is AUTO and not is_extra:
                found = found._replace(lack=f"it is no checkpoint of the format {self.format.name}")
            burst.judgement, self.lack = found, found.lack
            self.seen += bool(burst.makers and not found.lack)
        is_current = all(state.is_current(state.files[path]) for path in found.members)
        return found if is_current and not found.lack else None

    def _expect(self, paths: Sequence[str], *, is_more: bool = False) -> None:
        """Ask for these files of the next save."""
        if not is_more:
            self.usual.clear()
            self._names.clear()
        self.usual.update(shape_of(paths))
        self._names.update(path.rpartition("/")[2] for path in paths)

    def _lacking(self, burst: Burst) -> list[str] | None:
        """What the last save had, and this has not. None if it is of another kind."""
        if self.usual.keys().isdisjoint(shape_of(burst.makers or burst.members)):
            return None
        written = Counter(map(kind_of, self._state.recent))
        for path in burst.makers:  # A bare number that is new counts saves, and not their parts.
            if not (
                path.rpartition("/")[2] in self._names
                or names.has_parts(path)
                or names.place_of(path)
            ):
                written[kind_of(path)] += self.usual[kind_of(path)]
        return sorted(kind.replace("#", "N") for kind in self.usual - written)

    def _quiet_needed(self, burst: Burst, found: Judgement) -> tuple[float, bool]:
        """And whether its files prove it complete, even after a crash."""
        if found.is_whole:
            if found.has_stragglers and (self.usual - shape_of(found.members) or not self.usual):
                return _STRAGGLERS, True
            is_busy = burst.changed - burst.began > _USUAL and burst.makers - {*found.members}
            return 0 if is_busy else _PROVEN, True  # The trainer may never be quiet.
        if lacking := self._lacking(burst):
            self.lack = f"it has no new {name_some(lacking)}, as the save before it had"
            return SUSPECT, False
        is_checked, state = found.is_checked or found.format is not AUTO, self._state
        if lacking is not None:
            times = {kind_of(path): state.age(path) for path in sorted(state.recent, key=state.age)}
            first, *_, last = (times.get(kind, 0) for kind in [*self.usual] * 2)
            if burst.is_hasty or last < first:  # The next save may have begun unseen.
                return _FIRST, False
            return _PROVEN if is_checked else _USUAL, is_checked
        if not self._is_stated and any(map(_HINT.fullmatch, found.members)):
            self.lack = "it looks like the start of a Hugging Face, DeepSpeed or Megatron save"
            return SUSPECT, False
        is_single, is_file = len(found.members) == 1, found.name in found.members
        is_proven = is_checked and (is_single or is_file or found.format is not AUTO)
        return _FIRST_FILE if is_single and is_file else _FIRST, is_proven

    def _take(self, burst: Burst, found: Judgement, now: float, *, is_sure: bool = False) -> None:
        state, last, members = self._state, self.last, frozenset(found.members)
        lacking, rank = [] if found.is_whole else self._lacking(burst), _highest(burst.makers)
        is_rest = not found.is_whole and all(self._is_rest(path, now) for path in members)
        self.burst, self.lack = None, ""
        if found.format is AUTO and rank < self.least_rank and not is_rest:
            state.pins = None  # These go with the next save.
            return
        written, in_order = max(map(state.age, members)), sorted(members, key=state.age)
        begun = [*found.later, *state.begun_after(written)] if found.format is not AUTO else []
        later = {path: f"it was begun after {found.name}" for path in begun if path in state.recent}
        state.forget(path for path in burst.makers - members if self.usual[kind_of(path)])
        state.pin(burst.files.keys() - members - burst.makers)
        state.pin_members(members)
        if last and not found.is_whole and self._is_extra(found, rank, lacking, last):
            paths = burst.files.keys() if is_rest else burst.since_first_maker()
            save = last.with_extra(state.take(paths, {}, is_extra=True), paths)
            self._expect(in_order * is_rest, is_more=True)
        else:
            warnings = dict(found.warnings)
            if lacking and not is_sure:
                warnings["lacking"] = _LACKING.format(found.name, name_some(lacking))
            snapshot = state.take(members, cut_short(state, members) | later)
            others = Others(last.others.named) if last else Others()
            more = burst.changed - burst.began, self.format, others, warnings
            save = Save(found.name, members, snapshot, written / 1e9, found.step, *more)
            save = placed(save, found.main)
            self._expect(in_order, is_more=is_rest)
            self._first_at = now if (lacking is None or is_rest) and not is_sure else -math.inf
            most = Rank.PLAIN if lacking is None else Rank.MODEL
            self._rank, self.skipped = _BY_FORMAT if found.is_whole else min(rank, most), []
        self.last = self._found = save
        self._written.clear()
        for path in (path for path in burst.makers if is_under(path, later)):  # of the next save
            self._add(path, Role.MAKES, now)

    def _is_extra(
        self, found: Judgement, rank: Rank, lacking: list[str] | None, last: Save
    ) -> bool:
        """Whether it only adds files to the last save, which stays the one to resume from."""
        is_foreign = self._is_stated and found.format is AUTO
        # A callback's own saves are the exact ones, and its framework's others only go with them.
        is_inexact = last.is_announced and found.format is last.format is not AUTO
        is_second = rank is Rank.MODEL and pattern_of(found.main) in map(
            pattern_of, last.snapshot.beside
        )
        is_successor = rank > Rank.BEST and (lacking is not None or is_second)
        return is_foreign or is_inexact or (rank < self._rank and not is_successor)


def _highest(paths: Collection[str]) -> Rank:
    return max(map(rank_of, paths), default=Rank.PART)
