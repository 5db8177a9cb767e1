"""Freeing space. A record drops files first; only then are they deleted."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from respot.base.errors import RespotError
from respot.files.listing import Listing
from respot.journal import rules
from respot.journal.records import FileSet, State
from respot.journal.retention import trim
from respot.store import transfer
from respot.store.api import Object, Store
from respot.store.journal import Journal
from respot.store.paths import attempt_path, attempts_path, listing_path, task_path


class Garbage(NamedTuple):
    checkpoints: int
    objects: list[Object]


def delete_dropped(
    store: Store, before: State, after: State, listing_of: Callable[[FileSet], Listing]
) -> None:
    """Delete the files that only the checkpoints dropped between two states had."""
    if dropped := set(before.file_sets) - set(after.file_sets):
        paths = _objects(dropped, listing_of) - _objects(after.file_sets, listing_of)
        # A checkpoint taken over from another key lies under that key, which keeps it.
        store.delete(sorted(path for path in paths if path.startswith(f"{task_path(after.key)}/")))


def collect(journal: Journal, keep: int | None, *, dry_run: bool) -> Garbage:
    """Drop all but `keep` checkpoints, and delete every uploaded file that nothing refers to."""
    store = journal.store
    if store.objects_expire:
        raise RespotError(f"nothing can be deleted from {store.url}. Its checkpoints expire.")
    # Listed before the state is read, so each file is of that state's attempt or an earlier one.
    prefix = attempts_path(journal.key)
    uploads = [
        found
        for found in store.walk(prefix)
        if found.path[len(prefix) :].split("/")[2:3] in (["checkpoints"], ["output"])
    ]
    before = state = journal.state()
    if not dry_run:
        before = state = journal.append("gc", lambda current, _: rules.forget_set_aside(current))
    if keep:
        state = trim(state, keep)
        if not dry_run:
            state = journal.append("gc", lambda current, _: trim(current, keep))

    def listing_of(file_set: FileSet) -> Listing:
        return transfer.read_listing(store, file_set)

    kept = _objects(state.file_sets, listing_of)
    dropped = [file_set for file_set in before.file_sets if file_set not in state.file_sets]
    doomed: set[str] = set()
    for file_set in dropped:
        try:
            doomed |= _objects([file_set], listing_of)
        except transfer.DamagedError:
            continue
    # An attempt with no end record may yet commit what it has uploaded, however silent it is.
    attempt = state.attempt
    is_open = attempt and not attempt.end
    spared = (f"{attempt_path(state.key, attempt.number)}/",) if attempt and is_open else ()
    garbage = [
        found
        for found in uploads
        if found.path not in kept and (found.path in doomed or not found.path.startswith(spared))
    ]
    if not dry_run:
        store.delete([found.path for found in garbage])
    return Garbage(len(dropped), garbage)


def _objects(file_sets: Iterable[FileSet], listing_of: Callable[[FileSet], Listing]) -> set[str]:
    paths = set()
    for file_set in file_sets:
        paths.add(listing_path(file_set.path))
        paths.update(entry.object for entry in listing_of(file_set) if entry.object)
    return paths
