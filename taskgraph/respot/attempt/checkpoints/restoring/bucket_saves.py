"""Which of the saves in a trainer's own bucket are this task's, and resuming from one."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace

from respot.attempt.checkpoints.restoring.recovery import record_earlier
from respot.attempt.checkpoints.uploading.committer import checkpoint_of, with_files
from respot.attempt.console import Console
from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.base.errors import RespotError, name_some
from respot.files.checksums import checksum_of, digest
from respot.files.listing import SAVE, Entry, Listing, content_digest, total_size
from respot.files.snapshot import Copy, Snapshot
from respot.formats.bucket_scan import Found, saves_in
from respot.formats.save import Save, placed
from respot.store import json_records, opening, paths
from respot.store.heartbeat import is_live
from respot.store.journal import Journal
from respot.store.rereading import DamagedError, agreed_listing
from respot.store.transfers.bucket_saves import MANIFEST, Manifest, SaveBucket, read_manifest
from respot.store.transfers.listings import put_listing, read_listing
from respot.store.transfers.sending import send_files, unwatched


@dataclass(frozen=True)
class _Holder:
    """The line of attempts that last took an address, and what it found there."""

    key: str
    began: float
    found: list[str] = field(default_factory=list)  # a mark for each object
    rolled_back: int | None = None


class BucketSaves:
    """What was at the address before this task's attempts took it is old, and not resumed from."""

    def __init__(self, context: Context, address: str) -> None:
        self.bucket, self._settings = SaveBucket(address), context.settings
        claim, path = context.claim, paths.address_path(address)
        store, state = claim.store, claim.state
        holder = json_records.read_twice(store, path, _Holder)
        if (
            holder
            and holder.key != claim.key
            and is_live(store, Journal(store, holder.key).state())
        ):
            raise RespotError(
                f"the task {holder.key} is running, and saves to {address} too. "
                "Give each task an address of its own"
            )
        opening.require_format(store, opening.WITH_ADDRESSES)
        self.at_start = agreed_listing(self.bucket.list)
        own = _Holder(claim.key, state.began, [], state.rolled_back)
        if not holder or replace(holder, found=[]) != own:
            holder = replace(own, found=[_mark(entry) for entry in self.at_start])
            json_records.write(store, path, holder)
        self._found = frozenset(holder.found)

    def _is_ours(self, members: Listing) -> bool:
        """A trainer may add to an old save, or touch its metadata, and it stays old."""
        old = sum(entry.size + 1 for entry in members if _mark(entry) in self._found)
        return 2 * old < sum(entry.size + 1 for entry in members)

    def warn_of_old(self, console: Console) -> None:
        if old := {e.path.partition("/")[0] for e in self.at_start if _mark(e) in self._found}:
            console.warn(
                f"{self.bucket.address} has {name_some(sorted(old))} from before this task began. "
                "It starts from nothing, but a trainer that looks there may resume from that by "
                "itself, or refuse to save over it. Empty the address, or give the task another"
            )

    def newest(self, listing: Listing) -> tuple[Found | None, Found | None]:
        """The newest complete one, and a newer one that is not."""
        format, companions = self._settings.format, self._settings.companions
        return saves_in(listing, format, companions, self.bucket.read, self._is_ours)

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


def _mark(entry: Entry) -> str:
    """A second run may well write the same bytes again."""
    return digest([entry.path, entry.size, entry.checksum, entry.modified])[:12]


def take_up(context: Context, workspace: Workspace) -> BucketSaves:
    step, address = context.retry_store.step, context.settings.checkpoint_address
    saves = step(lambda: BucketSaves(context, address))
    step(lambda: _record_newest(context, workspace, saves))
    if not context.claim.state.checkpoints:
        saves.warn_of_old(context.console)
    return saves


def _record_newest(context: Context, workspace: Workspace, saves: BucketSaves) -> None:
    """An attempt may be killed before it has seen its last save. A trainer would find that."""
    claim, store = context.claim, context.claim.store
    found, base = saves.newest(saves.at_start)[0], claim.state.checkpoint
    if not (found and (earlier := claim.journal.attempts()[:-1])):
        return
    save = saves.save_of(found, Snapshot(workspace.roots, {}, {}, {}))
    beside: Listing = []
    with best_effort("reading the last checkpoint", DamagedError):
        if base:
            stored = read_listing(store, base.files)
            beside = [e for e in stored if e.path != MANIFEST and store.shares_objects]
            if not _is_newer(context, saves, found, stored):
                return
    checksum = checksum_of(save.snapshot.read(manifest := save.snapshot.files[MANIFEST]))
    own = [replace(manifest, origin=SAVE, checksum=checksum)]
    if base and save.name != base.name:
        if content_digest(own) in (checkpoint.content for checkpoint in claim.state.checkpoints):
            return  # The restore goes back to it, and says why.
        if save.written <= base.written:  # Whole seconds, by the bucket's clock: only a guess.
            context.console.warn(f"cannot resume from {base}: {base.name} has changed, or is gone")
    saver = next((a for a in reversed(earlier) if a.started <= save.written), earlier[0])
    path = claim.next_checkpoint_path()
    sent = send_files(store, path, save.snapshot.read, own, unwatched, None)
    files = put_listing(store, path, listing := [*sent, *beside])
    checkpoint = with_files(checkpoint_of(save, saver.number, None), files, listing, 0)
    record_earlier(context, checkpoint)
    if not saver.end:
        context.console.say(
            f"attempt {saver.number} was killed before it saw {checkpoint} at {save.name}. The "
            "curve may lack that attempt's last seconds, and the output folder is as it was at "
            "the previous save"
        )


def _is_newer(context: Context, saves: BucketSaves, found: Found, stored: Listing) -> bool:
    """Whether it is later than the recorded save, or that one is no longer as it was."""
    if not (manifest := read_manifest(context.claim.store, stored)):
        return True
    listing = saves.at_start
    if manifest.address != saves.bucket.address or manifest.first_changed(listing):
        return True
    if any(entry.path in manifest.objects for entry in found.members):
        return False
    recorded = (entry.modified for entry in listing if entry.path in manifest.objects)
    return max(entry.modified for entry in found.members) >= max(recorded)
