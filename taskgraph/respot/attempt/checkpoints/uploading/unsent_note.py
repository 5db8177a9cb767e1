"""A note on the disk of the newest save that the store lacks, for an attempt that finds the disk.

It is a zip file with all that only this process knows: the listing, the small files as they stood
at the save, and the rows that are not stored yet.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base import folders, linux
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.listing import GIVEN, Listing, encode_listing
from respot.files.snapshot import Snapshot
from respot.journal.records import Checkpoint
from respot.store import json_records

# Until its files are known to be on the disk itself, a note holds only for this boot.
NEWEST, SYNCED = "newest.zip", "synced.zip"
HEAD, LISTING, COPIES, ROWS = "head.json", "listing.jsonl", "copies/", "rows/"
_BEFORE_NOTING, _BEFORE_SYNCING = 0.05, 0.5  # A small save is stored sooner.
Rows = Callable[[], Iterable[tuple[str, bytes]]]  # by the names of their segments


class Head(Struct, frozen=True):
    key: str
    started: float  # the attempt that saved
    boot: str
    checkpoint: Checkpoint  # but for its files
    growing: tuple[int, ...]  # the places in the listing of files whose start counts


class Unsent(NamedTuple):
    checkpoint: Checkpoint
    snapshot: Snapshot
    listing: Listing


def notes_of(workspace: Workspace) -> Path:
    folder = workspace.checkpoints.resolve()
    if not folders.beside(folder):
        return folder / ".respot-unsent"
    return folder.with_name(f".respot-unsent-{folder.name}"[:100])


class UnsentNote:
    def __init__(self, context: Context, workspace: Workspace, rows: Rows) -> None:
        self._claim, self._folder, self._rows = context.claim, notes_of(workspace), rows
        self._newest: Unsent | None = None
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._is_written = False

    def offered(self, unsent: Unsent) -> None:
        with self._changed:
            self._newest = unsent
            self._changed.notify()
        if not self._thread:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def settled(self, listing: Listing) -> None:
        """The save with this listing is in the store, or never will be."""
        with self._changed:
            if self._newest and self._newest.listing is listing:
                self._newest = None
                self._changed.notify()
                with best_effort("removing the note of a save", OSError):
                    if self._is_written:
                        folders.remove(self._folder)
                        self._is_written = False

    def _run(self) -> None:
        noted = None
        while True:
            with self._changed:
                while self._newest is None or self._newest is noted:
                    noted = self._newest
                    self._changed.wait()
            if self._is_stored_within(_BEFORE_NOTING) or not (noted := self._newest):
                continue
            with best_effort("noting a save on the disk", OSError, RespotError):
                self._write(noted)
                if not self._is_stored_within(_BEFORE_SYNCING):
                    self._sync(noted)

    def _is_stored_within(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._newest, seconds)

    def _write(self, unsent: Unsent) -> None:
        import zipfile

        partial, attempt = self._folder / "partial", self._claim.attempt
        with self._changed:
            if not self._newest:
                return
            self._is_written = True
            self._folder.mkdir(exist_ok=True)
            partial.touch(0o600)  # It has copies of files, private or not.
            archive = zipfile.ZipFile(partial, "w")
        with archive:
            growing = []
            for place, entry in enumerate(unsent.listing):
                if (copy := unsent.snapshot.copy_of(entry)) and copy.is_start:
                    growing.append(place)
                elif copy:
                    with archive.open(f"{COPIES}{place}", "w") as member:
                        member.writelines(copy.chunks())
            for name, data in self._rows():
                archive.writestr(ROWS + name, data)
            boot = linux.boot_id()
            head = Head(self._claim.key, attempt.started, boot, unsent.checkpoint, tuple(growing))
            archive.writestr(HEAD, json_records.encode(head))
            archive.writestr(LISTING, encode_listing(unsent.listing))
        partial.replace(self._folder / NEWEST)

    def _sync(self, unsent: Unsent) -> None:
        """After a power cut a file can have its size and time, and not its content."""
        for entry in unsent.listing:
            if not self._newest:
                return
            copy = unsent.snapshot.copy_of(entry)
            if entry.kind == "file" and entry.origin != GIVEN and (not copy or copy.is_start):
                folders.sync(unsent.snapshot.roots.locate(entry.path))
        folders.sync(self._folder / NEWEST)
        (self._folder / NEWEST).replace(self._folder / SYNCED)
        for folder in (self._folder, self._folder.parent):
            folders.sync_names(folder)
