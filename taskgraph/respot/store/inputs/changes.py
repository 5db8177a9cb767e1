"""A key whose inputs have changed: which files differ, and the way back to what it had."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from respot.base.errors import name_some
from respot.journal.records import State
from respot.store import json_records
from respot.store.ancestry import set_aside
from respot.store.api import Store
from respot.store.inputs import read_files
from respot.store.journal import Journal
from respot.store.paths import read_inputs_path
from respot.store.rereading import DamagedError
from respot.store.transfers.listings import read_listing

Versions = Mapping[str, str]  # by a file's path under `inputs`, something that changes with it


def remember(store: Store, key: str, fingerprint: str, versions: Versions) -> None:
    json_records.write(store, read_inputs_path(key, fingerprint), versions)


def differences(store: Store, state: State, now: Versions) -> str:
    """From what the key has read. Empty if that is not on record, as respot 0.1.0 kept none."""
    then = json_records.read(store, read_inputs_path(state.key, state.inputs), dict[str, str])
    if then is None:
        return ""
    return name_some(
        f"{path} {'is new' if path not in then else 'has changed' if path in now else 'is gone'}"
        for path in sorted({*then, *now})
        if then.get(path) != now.get(path)
    )


def set_aside_for(
    journal: Journal, state: State, fingerprint: str, checksum_now: Callable[[str], str | None]
) -> State | None:
    """The state that the key last had with all as it is now, if that has anything to go back to."""
    for line in set_aside(journal, state):
        if (earlier := line.state).inputs != fingerprint or line.has_lost_its_start():
            continue
        if earlier.output and read_files.changed(
            read_files.get(journal.store, earlier), checksum_now
        ):
            continue
        files = earlier.output or (earlier.checkpoint and earlier.checkpoint.files)
        with suppress(DamagedError):
            if files:
                read_listing(journal.store, files)
                return earlier
        return None
    return None
