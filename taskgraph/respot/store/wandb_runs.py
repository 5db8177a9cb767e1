"""What is known of a task's W&B runs: which were opened and under what id, and offline folders."""

from __future__ import annotations

from dataclasses import dataclass

from respot.base.records import Extensible
from respot.journal.records import FileSet
from respot.store import json_records, transfer
from respot.store.api import Store
from respot.store.paths import SYNCED, listing_path, offline_path, run_path, runs_path


@dataclass(frozen=True)
class Opened(Extensible):
    id: str
    has_output: bool = False  # as an artifact
    # The rest is of a script's own run, and respot 0.1.0 has none of it.
    is_made: bool = True  # W&B has had it, so one that it lacks was deleted.
    entity: str | None = None
    project: str | None = None
    first_line: int | None = None  # From this line of its history on, the store knows each row.
    place: str | None = None  # These two tell it from the script's other runs.
    marks: tuple[str, ...] = ()
    finished: float = 0  # when the script was done with it


def read_opened(store: Store, base: str) -> dict[str, Opened]:
    """By slot. They lie outside any key, as `--continue` passes runs on."""
    slots = [name.removesuffix(".json") for name in store.names(runs_path(base))]
    found = {slot: json_records.read_twice(store, run_path(base, slot), Opened) for slot in slots}
    return {slot: run for slot, run in found.items() if run}


def write_opened(store: Store, base: str, slot: str, opened: Opened) -> None:
    json_records.write(store, run_path(base, slot), opened)


def unsynced_folders(store: Store, key: str, attempt: int) -> list[FileSet]:
    """The newest whole copy of each offline folder of an attempt that was not synced yet."""
    paths = sorted(found.path for found in store.walk(offline_path(key, attempt)))
    copies = [p.rpartition("/")[0] for p in paths if p == listing_path(p.rpartition("/")[0])]
    newest = {copy.rpartition("/")[0]: copy for copy in copies if "/files/" not in copy}
    wanted = (copy for folder, copy in newest.items() if f"{folder}/{SYNCED}" not in paths)
    return [file_set for copy in wanted if (file_set := transfer.find_file_set(store, copy))]


def mark_synced(store: Store, copy: FileSet) -> None:
    store.write(f"{copy.path.rpartition('/')[0]}/{SYNCED}", b"")
