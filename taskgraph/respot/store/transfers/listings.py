"""A file set's listing. It is stored last, so it shows that the set is complete."""

from __future__ import annotations

from respot.base.retry import Retry, once
from respot.files.checksums import checksum_of
from respot.files.listing import (
    Entry,
    Listing,
    content_digest,
    encode_listing,
    is_inner_path,
    total_size,
)
from respot.journal.records import FileSet
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import listing_path
from respot.store.rereading import DamagedError, agreed, require


def put_listing(store: Store, path: str, sent: Listing) -> FileSet:
    data = encode_listing(sent)
    store.upload(listing_path(path), [data], len(data))
    return _file_set(path, data, sent)


def find_file_set(store: Store, path: str) -> FileSet | None:
    """The file set under `path`, if its upload was completed."""
    data = store.read(listing_path(path))
    return None if data is None else _file_set(path, data, decode_listing(data, path))


def read_listing(store: Store, file_set: FileSet, retry: Retry = once) -> list[Entry]:
    path = listing_path(file_set.path)

    def decode(data: bytes) -> list[Entry]:
        if checksum_of([data]) != file_set.checksum:
            raise DamagedError(f"{store.url}/{path} has the wrong checksum")
        return decode_listing(data, f"{store.url}/{path}")

    return require(store, path, decode, retry=retry)


def read_unpinned(store: Store, path: str, missing: str = "") -> list[Entry]:
    """A listing that should be at `path`, and whose checksum is on no record."""

    def read() -> list[Entry]:
        return require(store, path, lambda d: decode_listing(d, f"{store.url}/{path}"), missing)

    return agreed(read, read())


def decode_listing(data: bytes, where: str) -> list[Entry]:
    try:
        listing = [json_records.decode(Entry, line) for line in data.splitlines()]
    except ValueError as error:
        raise DamagedError(f"{where} is damaged: {error}") from None
    for path in (path for entry in listing for path in (entry.path, entry.object or entry.path)):
        if not is_inner_path(path):
            raise DamagedError(f'{where} is damaged: it names "{path}", outside its folder')
    return listing


def _file_set(path: str, data: bytes, listing: Listing) -> FileSet:
    checksum = checksum_of([data])
    return FileSet(path, checksum, content_digest(listing), total_size(listing))
