"""Which of the saves in a trainer's own bucket are this task's."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace

from respot.attempt.context import Context
from respot.base.errors import RespotError, name_some
from respot.files.checksums import digest
from respot.files.listing import Entry, Listing, total_size
from respot.files.snapshot import Copy, Snapshot
from respot.formats.bucket_scan import Found, saves_in
from respot.formats.contents import Save, placed
from respot.store import json_records, opening, paths
from respot.store.heartbeat import is_live
from respot.store.journal import Journal
from respot.store.rereading import agreed_listing
from respot.store.transfers.bucket_saves import MANIFEST, Manifest, SaveBucket


@dataclass(frozen=True)
class _Holder:
    """The line of attempts that last took an address, and what it found there."""

    key: str
    began: float
    found: list[str] = field(default_factory=list)  # a mark for each object
    rolled_back: int | None = None


class OldSaves:
    """What was at the address before this task's attempts took it. None of it is resumed from."""

    def __init__(self, context: Context, saves: SaveBucket) -> None:
        claim, path = context.claim, paths.address_path(saves.address)
        store, state = claim.store, claim.state
        holder = json_records.read_twice(store, path, _Holder)
        if (
            holder
            and holder.key != claim.key
            and is_live(store, Journal(store, holder.key).state())
        ):
            raise RespotError(
                f"the task {holder.key} is running, and saves to {saves.address} too. "
                "Give each task an address of its own"
            )
        opening.require_format(store, opening.WITH_ADDRESSES)
        self.listing = agreed_listing(saves.list)
        own = _Holder(claim.key, state.began, [], state.rolled_back)
        if not holder or replace(holder, found=[]) != own:
            holder = replace(own, found=[_mark(entry) for entry in self.listing])
            json_records.write(store, path, holder)
        self._found = frozenset(holder.found)

    def is_ours(self, members: Listing) -> bool:
        """A trainer may add to an old save, or touch its metadata, and it stays old."""
        old = sum(entry.size + 1 for entry in members if _mark(entry) in self._found)
        return 2 * old < sum(entry.size + 1 for entry in members)

    def warn(self, context: Context, address: str) -> None:
        if old := {e.path.partition("/")[0] for e in self.listing if _mark(e) in self._found}:
            context.console.warn(
                f"{address} has {name_some(sorted(old))} from before this task began. It starts "
                "from nothing, but a trainer that looks there may resume from that by itself, or "
                "refuse to save over it. Empty the address, or give the task another"
            )


def _mark(entry: Entry) -> str:
    """A second run may well write the same bytes again."""
    return digest([entry.path, entry.size, entry.checksum, entry.modified])[:12]


class BucketSaves:
    """The saves at one address that are this task's."""

    def __init__(self, context: Context, address: str) -> None:
        self.bucket = SaveBucket(address)
        self.old = OldSaves(context, self.bucket)
        self._settings = context.settings

    def newest(self, listing: Listing) -> tuple[Found | None, Found | None]:
        """The newest complete one, and a newer one that is not."""
        format, companions = self._settings.format, self._settings.companions
        return saves_in(listing, format, companions, self.bucket.read, self.old.is_ours)

    def save_of(self, found: Found, beside: Snapshot, written: float | None = None) -> Save:
        """With the local folders, which the checkpoint keeps as it does for any trainer."""
        manifest = Manifest.of(self.bucket.address, found.members).encode()
        entry = Entry(MANIFEST, "file", len(manifest))
        files, copies = {**beside.files, MANIFEST: entry}, {**beside.copies}
        copies[MANIFEST] = Copy(entry, manifest)
        # A bucket cuts its times to whole seconds.
        written = written or min(time.time(), max(e.modified for e in found.members) / 1e9 + 1)
        snapshot = replace(beside, files=files, copies=copies)
        save = Save(found.name, frozenset({MANIFEST}), snapshot, written, found.step)
        address, size = self.bucket.address_of(found.name), total_size(found.members)
        return replace(placed(save, found.name), name=address, within=found.name, in_bucket=size)
