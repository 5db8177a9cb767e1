"""Bringing a file set into a folder of the user's. The next try finishes one that was cut short."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from respot.base import folders
from respot.base.errors import StoreUnavailableError
from respot.base.retry import Retry, once
from respot.files.checksums import checksum_of
from respot.files.listing import Entry, Listing
from respot.files.reading import read_chunks
from respot.journal.records import FileSet
from respot.store.api import Store
from respot.store.transfers import fetching
from respot.store.transfers.listings import read_listing
from respot.store.transfers.sending import Progress, unwatched

STAGING = ".respot-delivery"  # how the names of what a delivery has under way begin


def staging_of(file_set: FileSet, folder: Path) -> Path:
    """It is there for as long as the delivery is unfinished."""
    return folder / f"{STAGING}-{file_set.checksum[:16]}"


def fill(
    store: Store,
    file_set: FileSet,
    folder: Path,
    progress: Progress = unwatched,
    retry: Retry = once,
) -> None:
    """Fetch what the folder lacks. Nothing gets its name before all is verified."""
    listing = read_listing(store, file_set, retry)
    if folder.is_dir() and not (_lacking(listing, folder) or any(folder.glob(f"{STAGING}*"))):
        return
    staging = staging_of(file_set, folder)
    with _alone_in(folder):
        for other in set(folder.glob(f"{STAGING}-*")) - {staging}:
            folders.remove(other)
        wanted = _lacking(listing, folder)
        try:
            fetching.download(store, wanted, staging, progress, retry, _prune(staging, wanted))
        except Exception as error:
            if not isinstance(error, StoreUnavailableError):
                folders.remove(staging)
            raise
        _move_in(staging, folder)
        for entry in wanted:
            if entry.kind == "folder" and entry.modified:
                os.utime(folder / entry.path, ns=(entry.modified, entry.modified))
        folders.remove(staging)


def has(folder: Path, entry: Entry) -> bool:
    """Whether the folder holds an entry as it was stored."""
    path = folder / entry.path
    if entry.kind != "file":
        is_link = path.is_symlink() and os.readlink(path) == entry.target
        return path.is_dir() if entry.kind == "folder" else is_link
    if not path.is_file() or (info := path.stat()).st_size != entry.size:
        return False
    return info.st_mtime_ns == entry.modified or checksum_of(read_chunks(path)) == entry.checksum


def _lacking(listing: Listing, folder: Path) -> list[Entry]:
    tops = set(os.listdir(folder))
    near = (entry.path for entry in listing if entry.path.partition("/")[0] in tops)
    present = {path for path in near if os.path.lexists(folder / path)}
    return [entry for entry in listing if entry.path not in present]


def _prune(staging: Path, wanted: Listing) -> set[str]:
    """Leave of an earlier try only its whole files, and name those."""
    if not staging.exists():
        return set()
    whole = {entry.path for entry in wanted if entry.kind == "file" and has(staging, entry)}
    for parent, subfolders, names in os.walk(staging):
        for path in (Path(parent, name) for name in (*subfolders, *names)):
            is_folder = path.is_dir() and not path.is_symlink()
            if not is_folder and str(path.relative_to(staging)) not in whole:
                path.unlink()
    return whole


def _move_in(source: Path, target: Path) -> None:
    """Nothing that is there is replaced."""
    for name in os.listdir(source):
        new, old = source / name, target / name
        if not os.path.lexists(old):
            shutil.move(new, old)  # A link on the way may lead to another disk.
        elif new.is_dir() and not new.is_symlink() and old.is_dir():
            _move_in(new, old)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Nodes that share a disk all deliver a finished task's output."""
    path = folder / f"{STAGING}.lock"
    with folders.locked(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
