"""Reading and appending a task's journal. Create-if-absent is the only lock there is."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from respot.base.errors import RespotError, StoreUnavailableError
from respot.base.parallel import in_parallel
from respot.base.version import VERSION
from respot.journal.records import Attempt, Record, State
from respot.journal.rules import as_a_line
from respot.store import json_records
from respot.store.api import Store
from respot.store.index_entries import write_entry
from respot.store.paths import journal_path, record_path
from respot.store.rereading import DamagedError, agreed, require
from respot.store.shelves import Shelves


class Journal:
    def __init__(self, store: Store, key: str) -> None:
        self.store = store
        self.key = key
        self._newest: Record | None = None
        self._confirmed: Record | None = None
        self._is_proven = store.url.startswith("gs://")  # The proof would cost it a second.
        self._shelves, self._attempts = Shelves(store, key), dict[int, Attempt | None]()
        self._lock = threading.RLock()

    def state(self) -> State:
        """The state as the store has it now."""
        return self._catch_up().state

    def newest(self, *, confirmed: bool = False) -> Record:
        return self._confirm() if confirmed else self._catch_up()

    def confirmed(self) -> State:
        """The same, for what cannot be undone: one bad listing or read does not mislead it."""
        return self._confirm().state

    def at(self, record: int) -> State:
        return self._require(record).state

    def append(self, event: str, change: Callable[[State, int], State]) -> State:
        """Record `change(state, number of its record)`, unless it changes nothing.

        When another writer gets there first, the change is worked out again from that writer's
        record. It stops the append by raising.
        """
        with self._lock:
            newest = self._confirm()
            while (state := change(newest.state, newest.number)) != newest.state:
                record = Record(newest.number + 1, event, os.urandom(8).hex(), time.time(), state)
                if self._create(record):
                    self._newest = self._confirmed = record
                    if event == "claim" or not state.is_open:
                        write_entry(self.store, record)
                    break
                newest = self._confirm()
            return state

    def attempts(self, at: int | None = None) -> list[Attempt]:
        """The attempts since the key last started from nothing, as of a record, oldest first."""
        attempts = []
        attempt = self.state().attempt if at is None else self._attempt_at(at)
        while attempt:
            attempts.append(attempt)
            if attempt.previous is None:
                break
            if attempt.previous not in self._attempts and attempt.earlier:
                ahead = [attempt.previous, *map(int, re.findall(r"\d+", attempt.earlier))]
                in_parallel(self._read_ahead, ahead, self.store.files_at_once)
            attempt = self._attempt_at(attempt.previous)
        return attempts[::-1]

    def history(self, at: int | None = None) -> list[tuple[str, Attempt]]:
        """Those attempts with their key, after those of the keys that this one continues."""
        origin, earlier = (self.state() if at is None else self.at(at)).origin, []
        if origin and not origin.is_branch and origin.key != self.key:
            earlier = Journal(self.store, origin.key).history(origin.record)
        return [*earlier, *((self.key, attempt) for attempt in self.attempts(at))]

    def lineage(self, at: int | None = None, *, shared: bool = True) -> list[tuple[str, Attempt]]:
        """Those attempts with their key, after those of the keys that this one goes on from.

        `shared` are those before it branched off, whose key is at work on its own runs.
        """
        state, earlier = self.state() if at is None else self.at(at), []
        if (origin := state.origin) and (shared or not origin.is_branch):
            earlier = Journal(self.store, origin.key).lineage(origin.record, shared=shared)
        own = as_a_line(self.attempts(at), state.checkpoint)
        return [*earlier, *((self.key, attempt) for attempt in own)]

    def every_attempt(self) -> list[tuple[str, Attempt]]:
        """The lineage, and that of each state that was set aside."""
        found, record = dict.fromkeys(self.lineage()), self.state().earlier_record
        while record is not None and record >= 0:
            found |= dict.fromkeys(self.lineage(record))
            record = self.at(record).earlier_record
        return list(found)

    def _attempt_at(self, record: int) -> Attempt | None:
        if record not in self._attempts:
            self._attempts[record] = self._require_stored(record).state.attempt
        return self._attempts[record]

    def _read_ahead(self, record: int) -> None:
        with suppress(DamagedError):  # It is raised if that record is needed.
            if record not in self._attempts and (
                data := self.store.read(record_path(self.key, record))
            ):
                self._attempts[record] = self._decode(record, data).state.attempt

    def _create(self, record: Record) -> bool:
        path = record_path(self.key, record.number)
        data = json_records.encode(self._shelves.put_away(record), indent=1) + b"\n"
        if not self.store.create(path, data):
            # A resent request conflicts with itself when the first reply was lost.
            winner = self._read(record.number)
            if winner is None:  # S3 also refuses a write that races with one that then fails.
                raise StoreUnavailableError(
                    f"{self.store.url}/{path} is being written by another process"
                )
            return agreed(lambda: self._require(record.number), winner).nonce == record.nonce
        if not self._is_proven and self.store.create(path, data):
            raise RespotError(
                f"the server of {self.store.url} ignores the create-if-absent condition "
                "(If-None-Match), so two attempts could overwrite each other. Upgrade it, or use "
                "another store."
            )
        self._is_proven = True
        return True

    def _confirm(self) -> Record:
        """A record has no checksum, and what is misread would be copied into the next."""
        with self._lock:
            if self._newest is None:  # Its listing may be short, so the next record is asked for.
                self._catch_up()
            newest = self._catch_up()
            if newest is not self._confirmed and (number := newest.number) >= 0:
                newest = self._newest = agreed(lambda: self._require(number), newest)
            self._confirmed = newest
            return newest

    def _catch_up(self) -> Record:
        with self._lock:
            if self._newest is None:
                try:
                    self._newest = self._last_listed()
                except DamagedError:  # The listing may be what was misread.
                    self._newest = self._last_listed()
                return self._newest
            while record := self._read(self._newest.number + 1):
                self._newest = record
            return self._newest

    def _last_listed(self) -> Record:
        names = self.store.names(journal_path(self.key))
        last = max((int(n[:-5]) for n in names if re.fullmatch(r"[0-9]{8,}\.json", n)), default=-1)
        return self._require(last) if last >= 0 else Record(-1, "", "", 0, State(self.key))

    def _require(self, number: int) -> Record:
        try:
            return self._shelves.whole(self._require_stored(number))
        except DamagedError as error:
            if "/shelves/" not in error.path:
                raise
        return self._shelves.whole(self._require_stored(number))  # Its name may have been misread.

    def _require_stored(self, number: int) -> Record:
        path = record_path(self.key, number)
        missing = f"the journal record {self.store.url}/{path} is missing"
        return require(self.store, path, lambda data: self._decode(number, data), missing)

    def _read(self, number: int) -> Record | None:
        data = self.store.read(record_path(self.key, number))
        try:
            return None if data is None else self._shelves.whole(self._decode(number, data))
        except DamagedError:
            return self._require(number)

    def _decode(self, number: int, data: bytes) -> Record:
        try:
            record = json_records.decode(Record, data)
            if record.number != number:
                raise ValueError(f"its number is {record.number}")
        except ValueError as error:
            raise DamagedError(
                f"the journal record {self.store.url}/{record_path(self.key, number)} is damaged "
                f"({error}), or was written by a later respot than this {VERSION}. Try an "
                "upgrade first. If that does not help and the record is the newest, delete it "
                "to go on from the one before."
            ) from None
        return record
