"""Follows a trainer that saves straight to a bucket. Nothing there is moved or deleted."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import NamedTuple

from respot.attempt.checkpoints.restoring.old_saves import OldSaves
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.source import CheckpointSource
from respot.attempt.context import Context
from respot.base.errors import RespotError
from respot.files.listing import Entry, Listing, total_size
from respot.files.snapshot import Copy, Snapshot
from respot.formats.bucket_scan import Found, members_of, saves_in
from respot.formats.contents import Save, placed
from respot.store.transfers.bucket_saves import MANIFEST, Manifest, SaveBucket

# Seconds between two listings: a twentieth of the attempt's age, and of the time, within these.
_SOONEST, _SHARE, _SELDOMEST = 0.25, 20, 10.0
_QUIET = 5.0  # for a save that its format does not vouch for all of
_PATIENCE = 600.0


class _Announced(NamedTuple):
    name: str
    step: int
    seconds: float
    time: float
    snapshot: Snapshot


class BucketSaves:
    """The saves at one address that are this task's."""

    def __init__(self, context: Context, address: str) -> None:
        self.bucket = SaveBucket(address)
        self.old = OldSaves(context, self.bucket)
        self._settings = context.settings

    def newest(self, listing: Listing) -> tuple[Found | None, Found | None]:
        """The newest complete one, and a newer one that is not."""
        format, companions = self._settings.format, self._settings.companions
        return saves_in(listing, format, companions, self.bucket.read, self.old.is_ours)

    def follow(self, context: Context, folders: TaskFolders) -> BucketSource:
        return BucketSource(context, folders, self)

    def save_of(self, found: Found, beside: Snapshot, written: float | None = None) -> Save:
        """With the local folders, which the checkpoint keeps as it does for any trainer."""
        manifest = Manifest.of(self.bucket.address, found.members).encode()
        entry = Entry(MANIFEST, "file", len(manifest))
        files, copies = {**beside.files, MANIFEST: entry}, {**beside.copies}
        copies[MANIFEST] = Copy(entry, manifest)
        # A bucket cuts its times to whole seconds.
        written = written or min(time.time(), max(e.modified for e in found.members) / 1e9 + 1)
        snapshot = replace(beside, files=files, copies=copies)
        save = Save(found.name, frozenset({MANIFEST}), snapshot, written, found.step)
        address, size = self.bucket.address_of(found.name), total_size(found.members)
        return replace(placed(save, found.name), name=address, within=found.name, in_bucket=size)


class BucketSource(CheckpointSource):
    def __init__(self, context: Context, folders: TaskFolders, saves: BucketSaves) -> None:
        self.is_watched = True  # Otherwise only the trainer says what is a save.
        self._context, self._folders, self._saves = context, folders, saves
        self._began = time.monotonic()
        self._first = self._listing = saves.old.listing
        self._last = saves.newest(self._first)[0]  # It was dealt with at the start.
        self._written: float | None = None  # of the last one that was passed on
        self._growing: tuple[Found | None, float] = (None, 0)
        self._unfinished: Found | None = None
        self._announced: _Announced | None = None
        self._ready: tuple[Found, _Announced | None] | None = None
        self._is_over = self._has_warned = False
        self._wake, self._looking = threading.Event(), threading.Lock()
        self._lock = threading.Lock()
        threading.Thread(target=self._run, daemon=True).start()

    def saved(self, name: str, step: int, seconds: float) -> None:
        announced = _Announced(name, step, seconds, time.time(), self._snapshot())
        with self._lock:
            self._announced = announced
        self._wake.set()

    def poll(self) -> Save | None:
        with self._lock:
            ready, self._ready = self._ready, None
        if not ready:
            return None
        found, said = ready
        if said:
            save = self._saves.save_of(found, said.snapshot, said.time)
            save = replace(save, seconds=said.seconds, is_announced=True)
        else:
            save = self._saves.save_of(found, self._snapshot())
        self._written = save.written
        return save

    def finish(self, *, clean_exit: bool, finished: bool) -> Save | None:
        self._is_over = True
        self._wake.set()
        self._context.retry_store(lambda: self._look(is_quiet=True))  # No writer is left.
        save = self.poll()
        if self._written is None and (not finished or self._listing != self._first):
            self._warn_of_nothing()
        return save

    def _snapshot(self) -> Snapshot:
        self._folders.refresh()
        self._folders.state.pin_recent(())
        return self._folders.state.take(())

    def _run(self) -> None:
        took = 0.0
        while True:
            age = time.monotonic() - self._began
            self._wake.wait(max(_SOONEST, _SHARE * took, min(age / _SHARE, _SELDOMEST)))
            self._wake.clear()
            if self._is_over:
                return
            began = time.monotonic()
            try:
                self._look()
                took = time.monotonic() - began
            except RespotError as error:
                self._context.console.say_once(f"warning: {error}; the command goes on meanwhile")
            is_overdue = age > _PATIENCE and self.is_watched and self._listing != self._first
            if is_overdue and self._written is None:
                self._warn_of_nothing()

    def _look(self, *, is_quiet: bool = False) -> None:
        with self._looking:
            if said := self._announced:
                self._confirm(said)
            elif self.is_watched:
                self._listing = self._saves.bucket.list()
                found, self._unfinished = self._saves.newest(self._listing)
                if found and found != self._growing[0]:
                    self._growing = (found, time.monotonic())
                is_quiet |= time.monotonic() - self._growing[1] >= _QUIET
                if found and self._is_news(found) and (is_quiet or not found.may_grow):
                    with self._lock:
                        self._ready, self._last = (found, None), found

    def _confirm(self, said: _Announced) -> None:
        members = members_of(said.name, self._saves.bucket.list(said.name))
        if not members:
            address = self._saves.bucket.address_of(said.name)
            self._context.console.warn(
                f"the trainer says that it has saved to {address}, but nothing is there. "
                "Finish writing before the save's end"
            )
        with self._lock:
            self._announced = None if self._announced is said else self._announced
            if members:
                self._last = Found(said.name, members, said.step)
                self._ready = (self._last, said)

    def _is_news(self, found: Found) -> bool:
        """An older save is the newest once the trainer deletes a newer one, or writes over it."""
        if not (last := self._last):
            return True
        is_same = (found.name, found.members) == (last.name, last.members)
        times = [max(entry.modified for entry in save.members) for save in (found, last)]
        return not is_same and times[0] >= times[1]

    def _warn_of_nothing(self) -> None:
        if self._has_warned or (self._listing == self._first and self._last):
            return
        self._has_warned = True
        if self._unfinished:
            why = f"{self._unfinished.name} does not count: {self._unfinished.lack}"
        elif self._listing != self._first:
            why = (
                "no format knows what is there. Set `format: marker:NAME` to the file that a "
                "save writes last"
            )
        else:
            why = "the command has saved nothing there"
        address = self._saves.bucket.address
        self._context.console.warn(f"this attempt has no checkpoint at {address}: {why}")
