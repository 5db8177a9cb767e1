"""The stored folders of a script's W&B runs. Each upload of one has what was new by then."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from respot.files.listing import Entry
from respot.journal.records import Attempt
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import SYNCED, listing_path, offline_path
from respot.store.transfers.listings import read_unpinned
from respot.store.transfers.sending import object_path

FILES, RECORDS = "files", "records"


class StoredFolder(NamedTuple):
    path: str
    attempt: Attempt
    uploads: Sequence[str]
    newer: Sequence[str] | None  # Once W&B has it: the files that its script has sent itself.

    @property
    def run_id(self) -> str:
        return self.path.rpartition("/")[2].removeprefix("offline-").split("-", 2)[2]

    @property
    def is_offline(self) -> bool:
        return self.path.rpartition("/")[2].startswith("offline-")


def stored_folders(store: Store, lineage: Sequence[tuple[str, Attempt]]) -> Iterator[StoredFolder]:
    """The oldest first."""
    for key, attempt in lineage:
        top = offline_path(key, attempt.number)
        paths = {found.path for found in store.walk(top)}  # Not every store lists folders.
        parts = sorted({tuple(path.removeprefix(f"{top}/").split("/")[:2]) for path in paths})
        for name, own in itertools.groupby(parts, lambda part: part[0]):
            folder = f"{top}/{name}"
            if f"{folder}/{SYNCED}" in paths:
                newer = json_records.decode(list, store.read(f"{folder}/{SYNCED}") or b"[]")
                yield StoredFolder(folder, attempt, (), newer)
            else:
                yield StoredFolder(folder, attempt, [f"{top}/{'/'.join(p)}" for p in own], None)


def files_in(store: Store, upload: str) -> list[Entry] | None:
    """None until the upload is complete."""
    if store.read(listing_path(upload)) is None:
        return None
    return [entry for entry in read_unpinned(store, listing_path(upload)) if entry.kind == "file"]


def mark_sent(store: Store, folder: str, newer: Sequence[str] = ()) -> None:
    store.write(f"{folder}/{SYNCED}", json_records.encode(newer))


def drop_files(store: Store, files: Iterable[tuple[str, str]]) -> None:
    """Each is an upload and a path in it."""
    if objects := [object_path(upload, path) for upload, path in files]:
        store.delete(objects)
