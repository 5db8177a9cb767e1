"""Storing a save that an earlier attempt completed on this disk, and had no time to upload."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from respot.attempt.checkpoints.restoring.kept_files import Proof, proof_of
from respot.attempt.checkpoints.uploading import unsent_note
from respot.attempt.checkpoints.uploading.committer import with_files
from respot.attempt.checkpoints.uploading.stand_ins import without_the_unreadable
from respot.attempt.checkpoints.uploading.sweeper import Sweeper
from respot.attempt.checkpoints.uploading.unsent_note import Head
from respot.attempt.context import Context
from respot.attempt.notices import NoticedError
from respot.attempt.workspace import Workspace
from respot.base import folders, linux
from respot.base.debug import best_effort
from respot.base.units import duration_text, size_text
from respot.files.listing import SAVE, Entry, Listing, stamp_of, total_size
from respot.files.reading import ChangedError
from respot.files.snapshot import IN_MEMORY, Copy, Snapshot, shown, start_of
from respot.formats.save import Save
from respot.journal import rules
from respot.journal.records import Checkpoint
from respot.store import json_records, paths
from respot.store.rereading import read_listed
from respot.store.transfers.listings import decode_listing, put_listing, read_listing
from respot.store.transfers.presence import listed_sizes
from respot.store.transfers.progress import Meter
from respot.store.transfers.sending import UploadedFiles, send_files

if TYPE_CHECKING:
    from zipfile import ZipFile

_GONE = (-1,)  # a stamp that no file has


def recover(context: Context, workspace: Workspace) -> set[Proof]:
    """It becomes the newest checkpoint. Gives what is then known of the local files."""
    folder, proven = unsent_note.notes_of(workspace), set()
    if context.settings.nodes > 1 or not folder.is_dir():
        return set()
    import zipfile

    why_not = ""
    for name in (unsent_note.NEWEST, unsent_note.SYNCED):
        unreadable = (FileNotFoundError, PermissionError, zipfile.BadZipFile, KeyError, ValueError)
        with best_effort(f"reading {name}", *unreadable), zipfile.ZipFile(folder / name) as note:
            head = json_records.decode(Head, note.read(unsent_note.HEAD))
            if not _is_wanted(context, head):
                continue
            try:
                if name == unsent_note.NEWEST and head.boot != linux.boot_id():
                    raise ChangedError("the machine went before its files were safe on the disk")
                sent = _store(context, workspace, note, head)
            except ChangedError as error:
                why_not = why_not or f"{head.checkpoint} was never stored, and is lost: {error}"
                continue
            proven = {proof_of(entry.stamp, entry.checksum) for entry in sent if entry.stamp}
    if why_not:
        context.console.warn(why_not)
    folders.remove(folder)
    return proven


def _is_wanted(context: Context, head: Head) -> bool:
    """Whether it is of this very line of attempts, and newer than all that they have stored."""
    claim, saved = context.claim, head.checkpoint
    if head.key != claim.key:
        return False
    line = {(a.number, a.started, a.wandb_id) for a in claim.journal.attempts()}
    if (saved.attempt, head.started, claim.state.wandb_id) not in line:
        return False
    own = f"{paths.task_path(claim.key)}/"
    stored = (c for c in claim.state.checkpoints if c.files.path.startswith(own))
    return all((c.attempt, c.written) < (saved.attempt, saved.written) for c in stored)


def _store(context: Context, workspace: Workspace, note: ZipFile, head: Head) -> Listing:
    claim, console, step = context.claim, context.console, context.retry_store.step
    store, saved, began = claim.store, head.checkpoint, time.monotonic()
    save = _save_in(note, head, workspace)
    listing = list(save.snapshot.files.values())
    console.say(f"attempt {saved.attempt} left {saved} on this disk, which is stored first")

    def check() -> None:
        claim.check()
        if context.notices.expired:
            raise NoticedError

    known = UploadedFiles(step(lambda: _still_stored(context, claim.shareable_files())))
    path = claim.next_checkpoint_path()
    meter = Meter(f"uploading {saved}", total_size(listing), console.say, check)
    instead = without_the_unreadable(save, known.by_path, console.warn)
    read, went_on = save.snapshot.read, context.retry_store.went_on
    sent = step(lambda: send_files(store, path, read, listing, meter, known, instead, went_on))
    files = step(lambda: put_listing(store, path, sent))
    checkpoint = with_files(saved, files, sent, time.monotonic() - began)
    step(lambda: _store_rows(context, note, saved.attempt))
    step(lambda: record_earlier(context, checkpoint))
    size, seconds = size_text(checkpoint.files.size), duration_text(time.monotonic() - began)
    console.say(f"{checkpoint} is in the store ({size} in {seconds})")
    return sent


def record_earlier(context: Context, checkpoint: Checkpoint) -> None:
    """Commit an earlier attempt's save as the checkpoint that this attempt resumes from."""
    claim, keep = context.claim, context.settings.retention
    sweeper = Sweeper(context, partial(read_listing, claim.store))
    claim.append("checkpoint", lambda state: rules.recover(state, checkpoint, keep))
    sweeper.sweep()


def _still_stored(context: Context, listing: Listing) -> Listing:
    """This attempt has not fetched them, so it has no other proof."""
    sizes = listed_sizes(context.claim.store, listing)
    return [entry for entry in listing if sizes.get(entry.object) == entry.size]


def _save_in(note: ZipFile, head: Head, workspace: Workspace) -> Save:
    """Raises ChangedError unless the save's own files are as they were."""
    roots, names = workspace.roots, set(note.namelist())
    files: dict[str, Entry] = {}
    copies: dict[str, Copy] = {}
    listing = decode_listing(note.read(unsent_note.LISTING), str(note.filename))
    for place, entry in enumerate(listing):
        file = roots.locate(entry.path)
        info = file.stat() if entry.kind == "file" and file.is_file() else None
        if (member := f"{unsent_note.COPIES}{place}") in names:
            copies[entry.path] = _copy_in(note, member, entry, workspace)
        elif info and place in head.growing and info.st_size >= entry.size:
            copies[entry.path] = start_of(file, entry)
        elif info and (info.st_size, info.st_mtime_ns) == (entry.size, entry.modified):
            entry = replace(entry, stamp=stamp_of(info))
        elif entry.origin == SAVE:
            raise ChangedError(f"{shown(entry.path)} has {'changed' if info else 'gone'} since")
        else:
            entry = replace(entry, stamp=_GONE)
        files[entry.path] = entry
    members = frozenset(entry.path for entry in listing if entry.origin == SAVE)
    snapshot = Snapshot(roots, files, copies, {})
    return Save(head.checkpoint.name, members, snapshot, head.checkpoint.written)


def _copy_in(note: ZipFile, member: str, entry: Entry, workspace: Workspace) -> Copy:
    if entry.size <= IN_MEMORY:
        return Copy(entry, note.read(member))
    with note.open(member) as source, tempfile.TemporaryFile(dir=workspace.root) as target:
        shutil.copyfileobj(source, target)
        return Copy(entry, os.dup(target.fileno()))


def _store_rows(context: Context, note: ZipFile, attempt: int) -> None:
    """That attempt may have stored more of a segment after it had made its note."""
    store = context.claim.store
    folder = paths.stream_path(context.claim.key, attempt, paths.rows_of(0))
    for member in note.namelist():
        if member.startswith(unsent_note.ROWS):
            path, data = f"{folder}/{os.path.basename(member)}", note.read(member)
            if len(read_listed(store, path)) < len(data):
                store.write(path, data)
