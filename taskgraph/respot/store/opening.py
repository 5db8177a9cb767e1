"""Opening a store by its address."""

from __future__ import annotations

import os

from msgspec import Struct

from respot.base.errors import RespotError, UsageError
from respot.base.registry import STORES
from respot.base.retry import STORE_TIMEOUT
from respot.base.version import VERSION
from respot.store import json_records, paths
from respot.store.api import Store
from respot.store.rereading import DamagedError, agreed, reread

# A store has the second only once a task has an input in place, or its checkpoints at an address.
# It has the third only once a task keeps very many checkpoints.
FIRST_FORMAT, WITH_ADDRESSES, WITH_SHELVES = 1, 2, 3
FORMAT = WITH_SHELVES


class _Marker(Struct, frozen=True):
    format: int


def open_store(
    url: str, *, write: bool = False, holder: str | None = None, patience: float = STORE_TIMEOUT
) -> Store:
    """Open a store and check its format. With `write`, make it if it is not there.

    `holder` is the key that this process makes an attempt at, if it does. `patience` is how long
    each part of a large upload may wait for the store.
    """
    kind = STORES.load(url.partition("://")[0] if "://" in url else "file")
    store: Store = kind(url, holder, patience)

    def read_format() -> int:
        marker = store.read(paths.MARKER)
        try:
            return 0 if marker is None else json_records.decode(_Marker, marker).format
        except ValueError:
            raise DamagedError(f"{url}/{paths.MARKER} does not state a store format") from None

    if not (found := reread(store, read_format)) and write:
        mark(store)
    if found > FORMAT and agreed(read_format, found) > FORMAT:
        raise RespotError(
            f"the store {url} was written by a newer respot than this {VERSION}. Upgrade respot."
        )
    return store


def mark(store: Store) -> None:
    """State the store's format, unless it does."""
    store.create(paths.MARKER, json_records.encode(_Marker(FIRST_FORMAT)) + b"\n")


def require_store(store: Store) -> None:
    if not json_records.read_twice(store, paths.MARKER, _Marker):
        raise UsageError(f"{store.url} is not a store of respot's: it has no {paths.MARKER}")


def require_format(store: Store, format: int) -> None:
    """Have the releases before a format refuse the store, as they would misread what is to come."""
    marker = json_records.read_twice(store, paths.MARKER, _Marker)
    if not marker or marker.format < format:
        store.write(paths.MARKER, json_records.encode(_Marker(format)) + b"\n")


def probe(store: Store) -> None:
    """Raise unless the store does all that an attempt needs of it."""
    path = f"{paths.PROBES}/{os.urandom(8).hex()}"
    store.create(path, b"probe")
    try:
        if store.create(path, b"again"):
            raise RespotError(f"the server of {store.url} ignores the create-if-absent condition")
        store.names(paths.PROBES)
    finally:
        store.delete([path])
