"""Freeing space. A record drops files first; only then are they deleted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from respot.base.errors import RespotError
from respot.base.parallel import few_or_parallel
from respot.files.listing import Listing
from respot.journal import lines
from respot.journal.records import FileSet, State
from respot.journal.retention import trim
from respot.store.api import Object
from respot.store.journal import Journal
from respot.store.paths import attempt_path, attempts_path, listing_path
from respot.store.rereading import DamagedError
from respot.store.transfers.listings import read_listing


class Garbage(NamedTuple):
    checkpoints: int
    objects: list[Object]


def only_of(
    journal: Journal,
    dropped: Iterable[FileSet],
    state: State,
    listing_of: Callable[[FileSet], Listing],
) -> list[str]:
    """The objects of dropped file sets that neither the state nor one set aside can refer to."""
    # A state that was set aside refers only to what the attempts before that have uploaded.
    at = state.earlier_record
    first = journal.at(at).next_attempt if at is not None and at > state.collected else 0
    attempts = f"{attempts_path(state.key)}/"

    def is_since(path: str) -> bool:  # What was taken over from another key is that key's to keep.
        return path.startswith(attempts) and int(path[len(attempts) :].partition("/")[0]) >= first

    is_kept = _keeper(state, lambda files: listing_of(files) if is_since(files.path) else ())
    paths = _objects_if_listed((files for files in dropped if is_since(files.path)), listing_of)
    return sorted(path for path in paths if is_since(path) and not is_kept(path))


def collect(journal: Journal, keep: int | None, *, dry_run: bool) -> Garbage:
    """Drop all but `keep` checkpoints, and delete every uploaded file that nothing refers to."""
    from respot.store.gc import ownership  # An attempt does without.

    store = journal.store
    if not store.is_collected:
        raise RespotError(f"nothing can be deleted from {store.url}. Its checkpoints expire.")
    # Listed before the state is read, so each file is of that state's attempt or an earlier one.
    prefix = attempts_path(journal.key)
    uploads = [
        found
        for found in store.walk(prefix)
        if found.path[len(prefix) :].split("/")[2:3] in (["checkpoints"], ["output"], ["work"])
    ]
    before = (newest := journal.newest(confirmed=True)).state
    state = lines.forget_set_aside(before)
    if not dry_run:
        state = journal.append("gc", lambda current, _: lines.forget_set_aside(current))
    if keep:
        state = trim(state, keep)
        if not dry_run:
            state = journal.append("gc", lambda current, _: trim(current, keep))

    def listing_of(file_set: FileSet) -> Listing:
        return read_listing(store, file_set)

    is_kept = _keeper(state, listing_of)
    dropped = {*before.file_sets} - {*state.file_sets}
    doomed = _objects_if_listed(dropped, listing_of)
    # An attempt with no end record may yet commit what it has uploaded, however silent it is.
    attempt = state.attempt
    is_open = attempt and not attempt.end
    spared = (f"{attempt_path(state.key, attempt.number)}/",) if attempt and is_open else ()
    garbage = [
        found
        for found in ownership.own_in_key(journal, newest, uploads)
        if not is_kept(found.path) and (found.path in doomed or not found.path.startswith(spared))
    ]
    if not dry_run:
        delete_proofs_last(store.delete, [found.path for found in garbage])
    return Garbage(len(dropped), garbage)


def delete_proofs_last(delete: Callable[[Sequence[str]], None], doomed: Sequence[str]) -> None:
    """What a kill leaves of a key's objects can then still be shown to be respot's."""
    proofs = {path for path in doomed if path.endswith(("/listing.jsonl", "/about.json"))}
    for part in ([path for path in doomed if path not in proofs], sorted(proofs)):
        if part:
            delete(part)


def _keeper(state: State, listing_of: Callable[[FileSet], Listing]) -> Callable[[str], bool]:
    """Whether an object must stay. A checkpoint that was unreadable may refer to any before it."""
    unread = [checkpoint.files for checkpoint in state.checkpoints if checkpoint.is_unread]
    kept = _objects((files for files in state.file_sets if files not in unread), listing_of)
    last = max((files.path for files in unread), default="")
    # A task that uses the output in place has what it shares with checkpoints copied to it.
    folders = (f"{last}/", *([f"{state.output.path}/files/"] if state.output else []))
    return lambda path: path in kept or path < last or path.startswith(folders)


def _objects_if_listed(
    file_sets: Iterable[FileSet], listing_of: Callable[[FileSet], Listing]
) -> set[str]:
    paths = set()
    for file_set in file_sets:
        with suppress(DamagedError):
            paths |= _objects([file_set], listing_of)
    return paths


def _objects(file_sets: Iterable[FileSet], listing_of: Callable[[FileSet], Listing]) -> set[str]:
    paths = set()
    own = list(file_sets)
    for file_set, listing in zip(own, few_or_parallel(listing_of, own, 32), strict=True):
        paths.add(listing_path(file_set.path))
        paths.update(entry.object for entry in listing if entry.object)
    return paths
