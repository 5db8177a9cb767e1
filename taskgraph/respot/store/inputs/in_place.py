"""Inputs that a task uses where they lie. Each counts by its listing, and none is read."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.base.parallel import in_parallel
from respot.base.retry import Retry
from respot.files.checksums import digest
from respot.files.listing import Entry, Listing, link_target, scan
from respot.files.reading import read_chunks
from respot.files.writing import writing
from respot.journal.records import FileSet
from respot.store.api import Store
from respot.store.paths import file_path
from respot.store.rereading import AbsentError
from respot.store.transfers import fetching
from respot.store.transfers.sending import Progress, object_path

if TYPE_CHECKING:
    from respot.store.backends.bucket import Bucket

_LARGEST_COPY = 5_000_000_000  # that S3 makes in one request


def list_path(address: str) -> dict[str, str]:
    """By path, something that changes with the file."""
    path = Path(address)
    try:
        found = scan(path) if path.is_dir() else scan(path.parent, [path.name])
    except FileNotFoundError:
        found = []
    except OSError as error:
        raise RespotError(f"cannot read the data {explain(error)}") from None
    if not (files := [entry for entry in found if entry.kind != "folder"]):
        raise AbsentError(f"there is no data at {address} on this machine")  # It may be unmounted.
    return {entry.path: entry.target or f"{entry.size} {entry.modified}" for entry in files}


def content_of(versions: Mapping[str, str]) -> str:
    return digest(sorted(versions.items()))


def link_to(store: Store, listing: Listing, folder: Path, progress: Progress, retry: Retry) -> None:
    """An output in a folder store. Its files may lie far apart, so each gets a link."""

    def linked(entry: Entry) -> Entry:
        if not (target := store.locate(entry.object)) or not target.is_file():
            raise RespotError(f"{store.url}/{entry.object} is missing")
        return Entry(entry.path, "link", target=str(target))

    with writing([linked(e) if e.kind == "file" else e for e in listing], folder, retry):
        pass


def address_of(store: Store, output: FileSet) -> str:
    return f"{store.url}/{file_path(output.path, '', renamed=False)}".rstrip("/")


def gather(
    bucket: Bucket,
    output: FileSet,
    listing: Listing,
    folder: Path,
    progress: Progress,
    retry: Retry,
) -> None:
    """See that all of an output is at its `address_of`, by copying what lies with a checkpoint."""
    files = {entry.path: entry for entry in listing if entry.kind == "file"}
    for link in (entry for entry in listing if entry.kind == "link"):
        if not (target := files.get(link_target(link))):
            raise _no_address(link.path, "is a link that does not lead straight to a file")
        files[link.path] = target
    wanted = {file_path(output.path, path, renamed=False): entry for path, entry in files.items()}
    for path in files:
        if object_path(output.path, path) not in wanted:
            raise _no_address(path, "has a name that a bucket cannot hold")

    def copy(path: str) -> None:
        progress(0)
        if (entry := wanted[path]).size <= _LARGEST_COPY:
            retry(lambda: bucket.copy(entry.object, path))
            return
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as own:
            fetching.download(bucket, [replace(entry, path="file")], Path(own), progress, retry)
            retry(lambda: bucket.upload(path, read_chunks(Path(own, "file")), entry.size))

    def lacking() -> list[str]:
        sizes = {found.path: found.size for found in retry(lambda: bucket.walk(output.path))}
        return [path for path, entry in wanted.items() if sizes.get(path) != entry.size]

    if left := lacking():
        in_parallel(copy, [path for path in left if path != wanted[path].object], 32)
    if left and (left := lacking()):
        raise StoreUnavailableError(f"{bucket.url}/{left[0]} is not listed as it was stored")


def _no_address(path: str, why: str) -> RespotError:
    return RespotError(f'an input cannot be used in place, as its "{path}" {why}')
