"""Fetching sets of files from the store, verified and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from respot.base import folders
from respot.base.retry import Retry, once
from respot.files.checksums import Checksum
from respot.files.listing import Entry, Listing
from respot.files.writing import NamedTwiceError, NewFile, materialise
from respot.journal.records import FileSet
from respot.store.api import Object, Pieces, Store
from respot.store.rereading import DamagedError, reread
from respot.store.transfer import Progress, read_listing, unwatched

_Result = TypeVar("_Result")


def download(
    store: Store,
    listing: Listing,
    folder: Path,
    progress: Progress = unwatched,
    retry: Retry = once,
    present: Container[str] = (),
) -> None:
    """Fetch listed files into a folder that has none but the `present` ones."""

    def fill(entry: Entry, file: NewFile) -> None:
        name, wanted = f"{store.url}/{entry.object}", Object(entry.object, entry.size)
        try:
            if (original := store.locate(entry.object)) and (got := file.clone(original)):
                progress(got.size)
            else:
                got = fetch_into(file, store, wanted, progress, retry)
        except FileNotFoundError:
            raise DamagedError(f"{name} is missing", entry.object) from None
        verify(got, entry, name)

    def fill_until_sure(entry: Entry, file: NewFile) -> None:
        reread(store, lambda: fill(entry, file), retry)

    try:
        materialise(listing, folder, fill_until_sure, retry, present, store.files_at_once)
    except NamedTwiceError as error:
        raise DamagedError(str(error)) from None


def deliver(store: Store, file_set: FileSet, folder: Path) -> None:
    """Fetch a whole file set into a folder of respot's own, which an error removes."""
    try:
        download(store, read_listing(store, file_set), folder)
    except BaseException:
        folders.remove(folder)
        raise


def fetch_into(
    file: NewFile,
    store: Store,
    wanted: Object,
    progress: Progress,
    retry: Retry,
    *,
    hashing: bool = True,
) -> Checksum:
    def heeding(action: Callable[[], _Result]) -> _Result:
        def act() -> _Result:
            progress(0)  # It may stop the wait.
            return action()

        return retry(act)

    def reported(pieces: Pieces) -> Pieces:
        for piece in pieces:
            progress(len(piece[1]))
            yield piece

    with closing(store.fetch(wanted, heeding)) as pieces:  # They hold lanes that others wait for.
        return file.fill(reported(pieces), hashing=hashing)


def verify(got: Checksum, entry: Entry, name: str) -> None:
    if got.size != entry.size:
        problem = f"{name} has {got.size:,} bytes, and should have {entry.size:,}"
        raise DamagedError(problem, entry.object, got.size)
    if got.value != entry.checksum:
        raise DamagedError(f"{name} has the wrong checksum", entry.object, got.size)
