"""Resuming from a save in the trainer's own bucket."""

from __future__ import annotations

from dataclasses import replace

from respot.attempt.checkpoints.restoring.bucket_saves import BucketSaves
from respot.attempt.checkpoints.restoring.recovery import record_earlier
from respot.attempt.checkpoints.uploading.committer import checkpoint_of, with_files
from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.files.checksums import checksum_of
from respot.files.listing import SAVE, Listing, content_digest
from respot.files.snapshot import Snapshot
from respot.formats.bucket_scan import Found
from respot.store.rereading import DamagedError
from respot.store.transfers.bucket_saves import MANIFEST, read_manifest
from respot.store.transfers.listings import put_listing, read_listing
from respot.store.transfers.sending import send_files, unwatched


def take_up(context: Context, workspace: Workspace) -> BucketSaves:
    step, address = context.retry_store.step, context.settings.checkpoint_address
    saves = step(lambda: BucketSaves(context, address))
    step(lambda: _record_newest(context, workspace, saves))
    if not context.claim.state.checkpoints:
        saves.old.warn(context, address)
    return saves


def _record_newest(context: Context, workspace: Workspace, saves: BucketSaves) -> None:
    """An attempt may be killed before it has seen its last save. A trainer would find that."""
    claim, store = context.claim, context.claim.store
    found, base = saves.newest(saves.old.listing)[0], claim.state.checkpoint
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
    listing = saves.old.listing
    if manifest.address != saves.bucket.address or manifest.first_changed(listing):
        return True
    if any(entry.path in manifest.objects for entry in found.members):
        return False
    recorded = (entry.modified for entry in listing if entry.path in manifest.objects)
    return max(entry.modified for entry in found.members) >= max(recorded)
