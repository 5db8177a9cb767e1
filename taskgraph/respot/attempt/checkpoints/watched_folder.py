"""Watches a trainer's own folder, and finds each checkpoint once it is complete."""

from __future__ import annotations

import logging
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from respot.attempt.checkpoints.source import CheckpointSource, Save
from respot.attempt.context import Context
from respot.attempt.process.open_files import OpenFiles
from respot.base.errors import name_some
from respot.files.listing import Entry, Listing, scan, select
from respot.formats.checkpoints import AUTO, Format
from respot.formats.folder_scan import (
    Candidate,
    Completeness,
    FolderScan,
    name_pattern,
    recognise,
    torn_files,
)
from respot.formats.ignored_names import is_log, is_noise
from respot.journal.records import Checkpoint

# Seconds that a checkpoint must have been closed and unchanged.
_PROVEN = 0.1
_FILE = 0.5
_FOLDER = 1.0
_FIRST_FOLDER = 2.0
_STRAGGLERS = 5.0
_SUSPECT = 45.0  # Longer than torchrun lingers after a rank has died.

_POLL = 0.1
_MOST_PENDING = 50
# The first files of formats that are known only by their last.
_HINT = re.compile(r".*(\.safetensors|pytorch_model.*\.bin|_model_states\.pt|/mp_rank_.*)")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Shape:
    """How a save of several files ends. One that ends otherwise is probably still going on."""

    count: int
    last: frozenset[str]  # the families of its newest files


@dataclass
class _Seen:
    entries: Listing
    since: float  # when it last changed, or was last open
    began: float


class WatchedFolderSource(CheckpointSource):
    def __init__(self, context: Context, root: Path, resumed: Checkpoint | None) -> None:
        """Call it before the command starts: what the folder holds by then is not news."""
        format, companions = context.settings.format, context.settings.companions
        self._root, self._format, self._companions = root, format, companions
        self._console, self._open_files = context.console, OpenFiles(context)
        self._save: Save | None = None
        self._seen: dict[str, _Seen] = {}
        self._families: set[str] = set()
        self._taken: Candidate | None = None
        self._taken_entries: Listing = ()
        self._shape: _Shape | None = None
        self._doubted: tuple[_Shape, Listing] | None = None
        self._next_poll = 0.0
        self._listing: Listing = ()
        self._torn: set[Entry] = set()
        self._view = FolderScan(root, self._listing, format, companions)
        self.scan()
        self._old = set(self._view.listing)
        for candidate in self._view.candidates:
            if resumed and candidate.name == resumed.name:
                self.remember(candidate, self._view.with_companions(candidate))
        self._has_saved = False

    def poll(self) -> Save | None:
        if (began := time.monotonic()) >= self._next_poll:
            before = self._listing
            self.scan()
            self._open_files.check()  # After the scan, so that no death is dated before its files.
            if self._seen or self._listing != before:
                self._look(at_once=False)
            self._next_poll = began + max(_POLL, 20 * (time.monotonic() - began))
        save, self._save = self._save, None
        return save

    def read_as(self, format: Format) -> None:
        self._format, self._listing = format, ()

    def is_between_saves(self) -> bool:
        """It takes the newest checkpoint now, unless the trainer is still saving."""
        self.scan()
        self._open_files.check()
        if self._open_files.writing(self._root) & {
            e.path for e in self._listing if not is_log(e.path)
        }:
            return False
        self._look(at_once=True)
        newest = next(iter(self._news()), None)
        return not newest or time.monotonic() - self._seen[newest[0].name].since > _SUSPECT

    def finish(self, *, clean_exit: bool, finished: bool) -> Save | None:
        """What is proven or, if the command left of its own will, looks complete."""
        self.scan()
        for candidate, entries in self._news():
            verdict, _ = self._view.judge(candidate, entries)
            is_usual = self._quiet_needed(candidate, entries, verdict) < _SUSPECT
            if verdict is Completeness.PROVEN or (
                verdict is Completeness.UNPROVEN and clean_exit and (finished or is_usual)
            ):
                self._take(candidate, entries)
                break
        return self._save

    def older_checkpoints(self) -> set[str]:
        """The paths of all but the newest checkpoint and its companions."""
        self.scan()
        view = self._view
        newest: dict[str, Candidate] = {}
        found = view.candidates
        for candidate in found:
            if view.format is not AUTO or name_pattern(candidate.name) in self._families:
                newest[name_pattern(candidate.name)] = candidate
        kept = {entry.path for c in newest.values() for entry in view.with_companions(c)}
        return {c.name for c in found if name_pattern(c.name) in newest and c.name != "."} - kept

    def scan(self) -> FolderScan:
        try:
            listing = scan(self._root, skip=is_noise)
        except OSError:  # Trainers delete and remake their folder.
            listing = []
        if listing == self._listing:
            return self._view
        self._torn = torn_files(self._listing, listing, self._torn)
        self._listing = listing
        if self._format is AUTO:
            self._format = recognise(self._root, listing)
        self._view = FolderScan(self._root, listing, self._format, self._companions, self._torn)
        return self._view

    def _news(self) -> list[tuple[Candidate, list[Entry]]]:
        """The newest few that the store lacks, each with its companions, newest first."""
        news: list[tuple[Candidate, list[Entry]]] = []
        taken = self._taken
        for candidate in reversed(self._view.candidates):
            is_taken = taken is not None and candidate.name == taken.name
            if (is_taken or not self._old.issuperset(candidate.members)) and not self.is_behind(
                candidate
            ):
                entries = self._view.with_companions(candidate)
                if not is_taken or _content(entries) != _content(self._taken_entries):
                    news.append((candidate, entries))
            if len(news) == _MOST_PENDING:
                break
        return news

    def is_behind(self, candidate: Candidate) -> bool:
        """A trainer that has started over must not push weeks of training out of the store."""
        step = self._taken.step if self._taken else None
        if step is None or candidate.step is None or candidate.step >= step:
            return False
        if not self._has_saved:
            self._console.say_once(
                f"warning: the command is saving steps before {step}, where it was to resume. "
                "They are not stored. Did the command resume?"
            )
        return True

    def _look(self, *, at_once: bool) -> None:
        now, news, open_files = time.monotonic(), self._news(), self._open_files
        writing = open_files.writing(self._root) if news else set()
        previous, self._seen = self._seen, {}
        for candidate, entries in news:
            seen = previous.get(candidate.name) or _Seen(entries, now, now)
            if _content(entries) != _content(seen.entries) or any(
                e.path in writing for e in entries
            ):
                seen.entries, seen.since = entries, now
            self._seen[candidate.name] = seen
        for candidate, entries in news:
            seen = self._seen[candidate.name]
            quiet = now - seen.since
            if (quiet < _PROVEN and not at_once) or any(e.path in writing for e in entries):
                continue
            verdict, lack = self._view.judge(candidate, entries)
            _log.debug(
                "%s is %s after %.1f quiet s. %s", candidate.name, verdict.value, quiet, lack
            )
            if verdict is Completeness.INCOMPLETE:
                if quiet > _SUSPECT:
                    self._console.say_once(f"warning: {candidate.name} is not stored: {lack}")
                continue
            needed = self._quiet_needed(candidate, entries, verdict)
            if verdict is Completeness.UNPROVEN and open_files.died_since(seen.since - 2 * _POLL):
                needed = _SUSPECT  # Death closes files too.
            if quiet >= needed or (at_once and needed <= _FOLDER):
                self._take(candidate, entries, seconds=seen.since - seen.began)
                return
            if quiet >= _FOLDER and self._shape and not self._doubted:
                self._doubted = (self._shape_of(candidate), entries)

    def _quiet_needed(self, candidate: Candidate, entries: Listing, verdict: Completeness) -> float:
        shape, usual = self._shape_of(candidate), self._shape
        if verdict is Completeness.PROVEN:
            may_grow = self._view.has_stragglers(candidate) and not (
                usual and shape.count >= usual.count
            )
            return _STRAGGLERS if may_grow else _PROVEN
        if len(candidate.members) == 1 and not self._view.named:
            return _FILE
        if usual is None:
            return _SUSPECT if any(_HINT.fullmatch(e.path) for e in entries) else _FIRST_FOLDER
        if shape.count > usual.count or (shape.count == usual.count and shape.last & usual.last):
            return _FOLDER
        return _FOLDER if self._is_new_habit(shape, entries) else _SUSPECT

    def _is_new_habit(self, shape: _Shape, entries: Listing) -> bool:
        """Whether two saves in a row have ended this way, with no usual ending between them."""
        if not self._doubted or not self._shape:
            return False
        earlier_shape, earlier = self._doubted
        usual_last = self._shape.last
        then, now = (
            {e.stamp for e in listing if name_pattern(os.path.basename(e.path)) in usual_last}
            for listing in (earlier, entries)
        )
        if then != now or earlier_shape != shape:
            self._doubted = None
            return False
        return _content(earlier) != _content(entries) and bool(now)

    def _shape_of(self, candidate: Candidate) -> _Shape:
        named = select(self._view.listing, self._view.named) if self._view.named else []
        own = [entry for entry in {*candidate.members, *named} if entry.kind == "file"]
        newest = max(entry.modified for entry in own)
        last = (name_pattern(os.path.basename(e.path)) for e in own if e.modified == newest)
        return _Shape(len(own), frozenset(last))

    def _take(self, candidate: Candidate, entries: Listing, seconds: float = 0) -> None:
        self._advise(candidate, entries)
        self.remember(candidate, entries)
        self._save = Save(candidate.name, candidate.step, entries, seconds)

    def remember(self, candidate: Candidate, entries: Listing) -> None:
        self._taken, self._taken_entries, self._has_saved = candidate, entries, True
        self._shape, self._doubted = self._shape_of(candidate), None
        self._families.add(name_pattern(candidate.name))
        self._seen.pop(candidate.name, None)
        # Whatever else is there now and no newer is no longer news.
        self._old.intersection_update(self._view.listing)
        for other in self._view.candidates:
            if other.order <= candidate.order:
                self._old.update(other.members)

    def _advise(self, candidate: Candidate, entries: Listing) -> None:
        say, view = self._console.say_once, self._view
        if view.lacks_optimizer(candidate):
            say("warning: checkpoints have no optimizer state, so a resume will differ")
        if bystanders := view.bystanders(entries):
            say(f"not kept with checkpoints: {name_some(bystanders)}. Name any needed in `with`")
        kinds = {name_pattern(c.name): c.name for c in view.candidates}
        if view.format is AUTO and len(kinds) > 1:
            say(
                f"warning: each of {name_some(sorted(kinds))} is taken for a checkpoint by itself, "
                "and only the newest comes back. If they belong together, name the others in `with`"
            )


def _content(entries: Listing) -> list[Entry]:
    """A folder's time moves with each temporary file in it, and says nothing of its content."""
    return [entry for entry in entries if entry.kind != "folder"]
