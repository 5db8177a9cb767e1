"""A bucket that a trainer saves to by itself. respot only lists it, and reads small state files.

In the store such a checkpoint has the save's address for its name, and a manifest of its objects.
"""

from __future__ import annotations

import os
from pathlib import Path

from msgspec import Struct

from respot.base.retry import Retry
from respot.files.checksums import checksum_of
from respot.files.listing import Entry, Listing, folders_of
from respot.store import json_records
from respot.store.api import Object, Store
from respot.store.backends.bucket import Bucket
from respot.store.rereading import DamagedError, agreed, require
from respot.store.transfers.bucket_data import BucketData
from respot.store.transfers.sending import Progress

MANIFEST = ".respot-bucket.json"


class Manifest(Struct, frozen=True):
    address: str  # of the prefix
    objects: dict[str, tuple[int, str]]  # by path, each size and ETag

    @classmethod
    def of(cls, address: str, members: Listing) -> Manifest:
        return cls(address, {entry.path: (entry.size, entry.checksum) for entry in members})

    def first_changed(self, listing: Listing) -> str:
        now = Manifest.of("", listing).objects
        return next((path for path, then in self.objects.items() if now.get(path) != then), "")

    def encode(self) -> bytes:
        return json_records.encode(self)


class SaveBucket:
    def __init__(self, address: str) -> None:
        self.address = address
        self.bucket = Bucket(address, role="the checkpoint folder")

    def list(self, name: str = "") -> Listing:
        """Each object's ETag stands for its checksum."""
        found = self.bucket.walk(name)
        if name and not found and (single := self.bucket.find(name)):
            found = [single]
        # An empty object may only mark a folder.
        parents = folders_of(o.path for o in found) | {""}
        return [
            Entry(o.path, "file", o.size, o.version.strip('"'), modified=int(o.modified * 1e9))
            for o in found
            if o.size or o.path not in parents
        ]

    def read(self, path: str) -> str:
        return (self.bucket.read(path) or b"").decode(errors="replace")

    def address_of(self, name: str) -> str:
        return self.address if name == "." else f"{self.address}/{name}"


def read_manifest(store: Store, listing: Listing) -> Manifest | None:
    """That of a checkpoint with this listing, if its save is in a bucket."""
    if not (entry := next((e for e in listing if e.path == MANIFEST), None)):
        return None

    def decode(data: bytes) -> Manifest:
        if checksum_of([data]) != entry.checksum:
            raise DamagedError(f"{store.url}/{entry.object} has the wrong checksum")
        return json_records.decode(Manifest, data)

    return require(store, entry.object, decode)


def require_save(manifest: Manifest) -> None:
    """Raises DamagedError unless its objects are as they were. A trainer deletes old saves."""
    saves, top = SaveBucket(manifest.address), os.path.commonpath(list(manifest.objects))

    def changed() -> str:
        return manifest.first_changed(saves.list(top))

    if (path := changed()) and agreed(changed, path):
        raise DamagedError(f"{manifest.address}/{path} has changed, or is gone")


def fetch_save(manifest: Manifest, folder: Path, progress: Progress, retry: Retry) -> None:
    require_save(manifest)
    objects = {path: Object(path, size) for path, (size, _) in manifest.objects.items()}
    BucketData(SaveBucket(manifest.address).bucket, objects).fetch(folder, progress, retry)
