"""Fetching sets of files from the store, verified and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from respot.base import folders
from respot.base.parallel import in_parallel
from respot.base.retry import Retry, once
from respot.files.checksums import Checksum, checksum_of
from respot.files.listing import Entry, Listing
from respot.files.writing import Fill, NamedTwiceError, NewFile, writing
from respot.journal.records import FileSet
from respot.store.api import MANY, SMALL, Object, Pieces, Store
from respot.store.rereading import DamagedError, reread
from respot.store.transfers.listings import read_listing
from respot.store.transfers.sending import Progress, unwatched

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
        original = store.locate(entry.object) if entry.size > SMALL else None
        try:
            if original and (got := file.clone(original)):
                progress(got.size)
            else:
                got = fetch_into(file, store, wanted, progress, retry)
        except FileNotFoundError:
            raise DamagedError(f"{name} is missing", entry.object) from None
        verify(got, entry, name)

    def fill_until_sure(entry: Entry, file: NewFile) -> None:
        reread(store, lambda: fill(entry, file), retry)

    files = (entry for entry in listing if entry.kind == "file" and entry.path not in present)
    wanted = [(entry, Object(entry.object, entry.size)) for entry in files]
    try:
        with writing(listing, folder, retry) as write:
            left = fetch_small(store, wanted, write, progress, retry)
            in_parallel(lambda entry: write(entry, fill_until_sure), left, store.files_at_once)
    except NamedTwiceError as error:
        raise DamagedError(str(error)) from None


def fetch_small(
    store: Store,
    wanted: Sequence[tuple[Entry, Object]],
    write: Callable[[Entry, Fill], None],
    progress: Progress,
    retry: Retry,
    is_sound: Callable[[Object, bytes], bool] = lambda *_: True,
) -> list[Entry]:
    """Write those that the store's quick way gives sound, and return the others."""
    small, written = [pair for pair in wanted if pair[1].size <= SMALL], set()

    def take(index: int, data: bytes) -> None:
        entry, found = small[index]
        is_whole = len(data) == found.size and entry.checksum in ("", checksum_of([data]))
        if is_whole and is_sound(found, data):
            write(entry, lambda _, file: file.write(0, data))
            written.add(id(entry))
            progress(len(data))

    if len(small) >= MANY:
        store.fetch_small([found for _, found in small], take, _heeding(progress, retry))
    return [entry for entry, _ in wanted if id(entry) not in written]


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
    def reported(pieces: Pieces) -> Pieces:
        for piece in pieces:
            progress(len(piece[1]))
            yield piece

    with closing(store.fetch(wanted, _heeding(progress, retry))) as pieces:  # They hold lanes.
        return file.fill(reported(pieces), hashing=hashing)


def verify(got: Checksum, entry: Entry, name: str) -> None:
    if got.size != entry.size:
        problem = f"{name} has {got.size:,} bytes, and should have {entry.size:,}"
        raise DamagedError(problem, entry.object, got.size)
    if got.value != entry.checksum:
        raise DamagedError(f"{name} has the wrong checksum", entry.object, got.size, got.value)


def _heeding(progress: Progress, retry: Retry) -> Retry:
    def heeding(action: Callable[[], _Result]) -> _Result:
        def act() -> _Result:
            progress(0)  # It may stop the wait.
            return action()

        return retry(act)

    return heeding
