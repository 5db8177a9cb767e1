"""The keys that a store holds."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.settings.values import KEY
from respot.store import json_records, paths
from respot.store.api import Store
from respot.store.curve.wandb_runs import link_of
from respot.store.heartbeat import is_live, read_heartbeat
from respot.store.index_entries import DELETED, OPEN, IndexEntry, index_entry_of
from respot.store.journal import Journal
from respot.store.rereading import DamagedError

_MOST_READ = 100  # journals, to tell keys that have run from others


def list_keys(store: Store) -> tuple[list[IndexEntry], list[str]]:
    """The newest first, and what is wrong with those that cannot be read."""
    listings: list[Callable[[], Sequence[Any]]] = [
        lambda: store.folders(paths.TASKS),
        lambda: store.walk(paths.INDEX),
    ]
    keys, listed = in_parallel(lambda listing: listing(), listings)
    wanted = set(map(paths.index_entry_path, keys))
    objects = {one.path: one._replace(version="") for one in listed if one.path in wanted}
    entries: dict[str, IndexEntry] = {}
    problems = []

    def take(_: int, data: bytes | None) -> None:
        with suppress(ValueError):  # Its journal is read instead.
            entry = json_records.decode(IndexEntry, bytes(data or b""))
            entries[entry.key] = entry

    def complete(key: str) -> None:
        if key not in entries and paths.index_entry_path(key) in objects:
            take(0, store.read(paths.index_entry_path(key)))
        if key not in entries or entries[key].state == OPEN:
            try:
                if (entry := current_entry(Journal(store, key))).key == key:  # and not of a copy
                    entries[key] = entry
            except DamagedError as error:
                entries.pop(key, None)
                problems.append(str(error))

    store.fetch_small(list(objects.values()), take)
    due = [key for key in keys if key not in entries or entries[key].state == OPEN]
    in_parallel(complete, due, store.files_at_once)
    found = (entries[key] for key in keys if key in entries)
    shown = (entry for entry in found if entry.label and entry.state != DELETED)
    return sorted(shown, key=lambda entry: -entry.time), problems


def current_entry(journal: Journal) -> IndexEntry:
    """From the journal and, while it runs, the heartbeat."""
    record, store = journal.newest(), journal.store
    entry, attempt = index_entry_of(record), record.state.attempt
    if entry.state != OPEN or not attempt:
        return entry
    if beat := read_heartbeat(store, entry.key, attempt.number):
        step = entry.step if beat.step is None else beat.step
        entry = replace(entry, time=max(entry.time, beat.time), step=step)
    state = "running" if is_live(store, record.state) else record.state.word
    return replace(entry, state=state, wandb_url=entry.wandb_url or link_of(store, entry.wandb_id))


def find_key(store: Store, prefix: str) -> Journal:
    """The key itself, or the only one that begins so."""
    if re.fullmatch(KEY, prefix) and (journal := Journal(store, prefix)).state().label:
        return journal
    keys = store.folders(paths.TASKS) if store.is_browsable else []
    like = [Journal(store, key) for key in keys if key.startswith(prefix)]
    labels = in_parallel(lambda one: one.state().label, like[:_MOST_READ], store.files_at_once)
    unread = like[_MOST_READ:]
    found = [one for one, label in zip(like, labels, strict=False) if label] + unread
    if len(found) > 1:
        raise UsageError(
            f'"{prefix}" is the start of several keys: {name_some((j.key for j in found), 10)}'
        )
    if not found:
        raise UsageError(f'the store {store.url} has no key "{prefix}"{_others(store, keys)}')
    return found[0]


def _others(store: Store, keys: Sequence[str]) -> str:
    with suppress(RespotError):
        if entries := list_keys(store)[0] if keys else []:
            return f". It has {name_some(entry.key for entry in entries)}. See `respot runs`"
    return ""
