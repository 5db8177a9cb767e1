"""The project files that a task has read. Its key need not count them, so this record does."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from respot.files.checksums import digest
from respot.journal.records import State
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import read_files_path

Checksums = Mapping[str, str]  # by path


def put(store: Store, key: str, read: Checksums) -> str:
    """Gives the name for `State.read`."""
    json_records.write(store, read_files_path(key, name := digest(read)), read)
    return name


def get(store: Store, state: State) -> Checksums:
    """Empty where there is no record, as respot 0.1.0 kept none."""
    path = read_files_path(state.key, state.read)
    return (json_records.read_twice(store, path, dict[str, str]) if state.read else None) or {}


def changed(read: Checksums, checksum_now: Callable[[str], str | None]) -> list[str]:
    return sorted(path for path, checksum in read.items() if checksum_now(path) != checksum)
