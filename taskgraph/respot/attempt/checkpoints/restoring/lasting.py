"""A folder that outlives an attempt belongs to one line of one task at a time."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from respot.attempt.checkpoints.restoring.leftovers import Leftovers, is_our_own_output
from respot.attempt.checkpoints.restoring.tenant import Tenant
from respot.attempt.ledger import Ledger, Mark, mark_of
from respot.base import folders
from respot.base.debug import best_effort
from respot.base.errors import RespotError, name_some
from respot.files.contents import skipping
from respot.files.listing import GIVEN, Entry, folders_of, is_under
from respot.formats.checkpoints import holds_weights
from respot.journal.records import Checkpoint
from respot.store import heartbeat
from respot.store.ancestry import ancestors_of
from respot.trainer.channel import checkpoint_step

_QUIET = 4 * heartbeat.INTERVAL  # after which another machine's attempt is taken for dead


class LastingFolder:
    def __init__(self, root: Path, tenant: Tenant, prefix: str = "") -> None:
        """`prefix` is what its paths begin with in a checkpoint."""
        self.ledger, self._tenant, self._prefix = Ledger(root, tenant.output), tenant, prefix
        self.leftovers = Leftovers(root, tenant.output, tenant.workdir)
        self._root = self.ledger.root
        self._own = tenant.holder.author
        self._say = tenant.console.say
        self._is_left_out = skipping(tenant.settings.companions, tenant.settings.without)
        self._ended = threading.Event()

    def take(self, check: Callable[[], object] = bool) -> None:
        """Raises if another task is at work there."""
        ledger, holder, began, first = self.ledger, self._tenant.holder, time.monotonic(), 0.0
        while True:
            with ledger.locked(check):
                ledger.read()
                first = first or ledger.touched
                if not self._may_be_in_use(ledger.touched != first, time.monotonic() - began):
                    entries = ledger.entries(holder)
                    if not ledger.holder:
                        ledger.marks = self._tenant.marks_by_time(entries, self._prefix)
                    ledger.settle(entries)
                    ledger.write(holder, is_open=True)
                    break
            self._tenant.console.say_once(f"waiting to see if another task still uses {self._root}")
            check()
            time.sleep(0.2)
        threading.Thread(target=self._keep_touching, daemon=True).start()

    def is_users(self, path: str) -> bool:
        mark = self.ledger.marks.get(path)
        return not (mark and mark.author) or (mark.was_given and self._is_of_line(mark))

    def clear(
        self,
        resumed: Checkpoint | None,
        stored: Mapping[str, Entry],
        is_in_the_way: Callable[[Entry, Entry], bool],
        *,
        is_finished: bool = False,
    ) -> None:
        """Leave only the user's files, and those that led to `stored`, which is about to come."""
        ledger, entries = self.ledger, self._entries(stored)
        marks = {path: ledger.marks.get(path) or mark_of(entry) for path, entry in entries.items()}
        past = functools.cache(lambda: self._past(resumed))

        def is_earlier(mark: Mark) -> bool:
            if is_finished and mark.author and mark.author.started == self._own.started:
                return True
            return bool(mark.author and 0 < mark.save <= past().get(mark.author.started, 0))

        def stays(path: str) -> bool:
            entry, mark = entries[path], marks[path]
            if path in stored:
                return not is_in_the_way(entry, stored[path])
            if self.is_users(path) or is_earlier(mark):
                return True
            is_related = self._is_of_line(mark) or (mark.author and mark.author.started in past())
            return bool(is_related) and self._is_left_out(path, entry.kind == "folder")

        kept = {p for p in entries if stays(p) or is_our_own_output(f"{self._root}/{p}")}
        kept |= {path for path in folders_of(kept) if path not in stored}
        gone = set(entries) - kept
        for name, step in ledger.own_saves.items():
            own = [path for path in entries if is_under(path, {name})]
            if own and not any(path in stored or self.is_users(path) for path in own):
                is_old = all(is_earlier(marks[path]) for path in own)
                if self._take_back(name, step, [marks[path] for path in own], is_old):
                    kept, gone = kept.difference(own), gone.difference(own)
        self._move_aside(sorted(p for p in gone if not is_under(os.path.dirname(p), gone)), resumed)
        given = (p for p in kept - stored.keys() if self.is_users(p) and not is_earlier(marks[p]))
        self._tell_of_given({path: marks[path] for path in given}, resumed)
        with ledger.locked():
            ledger.marks = {path: marks[path] for path in kept if not is_under(path, gone)}
            self._mark_restored(stored, resumed, past)
            ledger.write(self._tenant.holder, is_open=True)

    def drop_unstored(self, reached: float) -> None:
        with best_effort("removing saves that were never stored", OSError):
            self.leftovers.drop_unstored(self._own.line, reached)

    def close(self, *, is_quiet: bool) -> None:
        """Unless it `is_quiet`, another node may yet write there, so the ledger stays open."""
        self._ended.set()
        with best_effort("closing a ledger, which the next attempt will", OSError):
            if is_quiet:
                self.ledger.close(self._own.started)

    def _may_be_in_use(self, is_touched: bool, waited: float) -> bool:
        other, own = self.ledger.holder, self._tenant.holder
        if not (other and self.ledger.is_open):
            return False
        if (other.store, other.author.key) == (own.store, own.author.key):  # The journal fences it.
            return False
        is_running = heartbeat.is_running(other.claimant)
        if is_running or (is_running is None and is_touched):
            raise RespotError(
                f"the task {other.author.key} is running, and writes to {self._root} too. "
                "Give each task a folder of its own"
            )
        return is_running is None and max(waited, time.time() - self.ledger.touched) < _QUIET

    def _keep_touching(self) -> None:
        while not self._ended.wait(heartbeat.INTERVAL):
            with best_effort("touching a ledger", OSError):
                os.utime(self.ledger.path)

    def _entries(self, stored: Collection[str]) -> dict[str, Entry]:
        """A link that a task has made goes or stays as a link. It may lead to anybody's files."""
        entries = self.ledger.entries(self._tenant.holder)
        inner = (p for p, entry in entries.items() if entry.kind == "folder" and p not in stored)
        links = {p for p in inner if not self.is_users(p) and os.path.islink(self._root / p)}
        return {
            p: e for p, e in entries.items() if not (links and is_under(os.path.dirname(p), links))
        }

    def _is_of_line(self, mark: Mark) -> bool:
        return bool(mark.author and mark.author.line == self._own.line)

    def _past(self, resumed: Checkpoint | None) -> dict[float, float]:
        """By its start, each attempt that led to a checkpoint, with the last save that did."""
        lineage = self._tenant.journal.lineage(shared=False) if resumed else []
        return {one.started: last.written for one, last in ancestors_of(resumed, lineage).values()}

    def _take_back(self, name: str, step: int, marks: Collection[Mark], is_old: bool) -> bool:
        """Deal with a save that respot itself has made, unless it goes or stays like any file."""
        if is_old and any(name == kept.name for kept in self._tenant.state.checkpoints):
            return False
        if not (is_old or all(map(self._is_of_line, marks))):
            return False
        if is_old or not any(mark.save for mark in marks):  # It is outdone, or half written.
            folders.remove(self._root / name)
        else:
            held = self.leftovers.hold_unstored(name, self._own.line, step)
            self._say(
                f"{name} is not resumed from. Until the task is that far again, it is in {held}"
            )
        return True

    def _move_aside(self, paths: Collection[str], resumed: Checkpoint | None) -> None:
        def source(path: str) -> tuple[str, str]:
            if not (author := (self.ledger.marks.get(path) or Mark(0, 0)).author):
                return "given", f"unlike {resumed or 'the output'}"
            if author.key != self._own.key:
                return author.key, f"written by another task, {author.key}"
            return f"{author.key}-attempt-{author.attempt}", f"written {_when(resumed)}"

        for (name, why), group in itertools.groupby(sorted(paths, key=source), source):
            aside = self.leftovers.move(own := list(group), name)
            self._say(f"moved to {aside}, as {why}: {name_some(own)}")

    def _tell_of_given(self, marks: Mapping[str, Mark], resumed: Checkpoint | None) -> None:
        if changed := sorted(path for path, mark in marks.items() if mark.was_given):
            self._tenant.console.warn(
                f"{name_some(changed)} was there before the first attempt, so it stays as it is, "
                f"though it was changed {_when(resumed)}"
            )
        found = sorted(path for path, m in marks.items() if not m.author and holds_weights(path))
        if found and not (resumed or self._prefix):
            self._say(f"the checkpoint folder already has {name_some(found)}, which stays")

    def _mark_restored(
        self,
        stored: Mapping[str, Entry],
        resumed: Checkpoint | None,
        past: Callable[[], Mapping[float, float]],
    ) -> None:
        ledger = self.ledger
        if fresh := [entry for path, entry in stored.items() if path not in ledger.marks]:
            started, save = next(iter(past().items()), (self._own.started, 0))
            author = self._own._replace(started=started)
            author = author._replace(attempt=resumed.attempt) if resumed and save else author
            for entry in fresh:
                ledger.marks[entry.path] = mark_of(
                    entry, None if entry.origin == GIVEN else author, save
                )
        step = checkpoint_step(resumed.name) if resumed and resumed.is_announced else None
        if resumed and step is not None and not self._prefix:
            ledger.own_saves[resumed.name] = step


def _when(resumed: Checkpoint | None) -> str:
    return f"after {resumed}" if resumed else "in an earlier attempt"
