"""Follows a trainer that saves straight to a bucket. Nothing there is moved or deleted."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from respot.attempt.checkpoints.restoring.bucket_saves import BucketSaves
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.source import Source
from respot.attempt.context import Context, Fields
from respot.base.errors import RespotError
from respot.files.snapshot import Snapshot
from respot.formats.bucket_scan import Found, members_of
from respot.formats.judging import cut_short
from respot.formats.save import Save
from respot.trainer.channel import Message, checkpoint_name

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


class BucketSource(Source):
    def __init__(self, context: Context, folders: TaskFolders, saves: BucketSaves) -> None:
        super().__init__(folders)
        self._context, self._saves, self._is_watched = context, saves, True
        self._began = time.monotonic()
        self._first = self._listing = saves.at_start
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

    def watch(self, is_wanted: bool, *, is_hooked: bool) -> None:
        super().watch(is_wanted, is_hooked=is_hooked)
        self._is_watched = is_wanted

    def hear(self, message: Fields) -> None:
        is_own = message["event"] == Message.CHECKPOINT
        if not (name := checkpoint_name(message["step"]) if is_own else message.get("name")):
            return
        step, seconds = message["step"], message["seconds"]
        announced = _Announced(name, step, seconds, time.time(), self._snapshot())
        with self._lock:
            self._announced = announced
        self._wake.set()

    def poll(self) -> Iterator[Save]:
        with self._lock:
            ready, self._ready = self._ready, None
        if not ready:
            return
        found, said = ready
        if said:
            save = self._saves.save_of(found, said.snapshot, said.time)
            save = replace(save, seconds=said.seconds, is_announced=True)
        else:
            save = self._saves.save_of(found, self._snapshot())
        self._written = save.written
        yield save

    def finish(self, *, clean_exit: bool, finished: bool) -> Iterator[Save]:
        self._is_over = True
        self._wake.set()
        self._context.retry_store(lambda: self._look(is_quiet=True))  # No writer is left.
        yield from self.poll()
        if self._written is None and (not finished or self._listing != self._first):
            self._warn_of_nothing()

    def _snapshot(self) -> Snapshot:
        self._folders.refresh()
        self._folders.state.pin_recent(())
        return self._folders.state.take((), cut_short(self._folders.state, ()))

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
            is_overdue = age > _PATIENCE and self._is_watched and self._listing != self._first
            if is_overdue and self._written is None:
                self._warn_of_nothing()

    def _look(self, *, is_quiet: bool = False) -> None:
        with self._looking:
            if said := self._announced:
                self._confirm(said)
            elif self._is_watched:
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
