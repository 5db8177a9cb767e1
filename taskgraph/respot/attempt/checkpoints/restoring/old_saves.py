"""The start of an attempt whose trainer saves to a bucket: which saves there are this task's?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from respot.attempt.context import Context
from respot.base.errors import RespotError, name_some
from respot.files.checksums import digest
from respot.files.listing import Entry, Listing
from respot.store import json_records, opening, paths
from respot.store.heartbeat import is_live
from respot.store.journal import Journal
from respot.store.rereading import agreed_listing

if TYPE_CHECKING:
    from respot.store.transfers.bucket_saves import SaveBucket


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
