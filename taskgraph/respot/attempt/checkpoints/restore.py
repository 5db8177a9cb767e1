"""Bringing back the newest sound checkpoint, with nothing beside it that could pass for one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from respot.attempt.claim import Claim
from respot.attempt.console import Console
from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base import folders
from respot.base.debug import best_effort
from respot.base.errors import RespotError, name_some
from respot.base.units import duration_text, size_text
from respot.files.listing import Entry, Listing, scan
from respot.journal import rules
from respot.journal.records import Checkpoint
from respot.store import transfer
from respot.store.progress import Meter

_LEFTOVERS = ".respot-leftovers"
_STAGING = ".respot-restore"


def restore(context: Context, workspace: Workspace, check: Callable[[], None]) -> Checkpoint | None:
    """Put the checkpoint to resume from into the checkpoint folder."""
    claim, console = context.claim, context.console
    folder, began = workspace.checkpoints, time.monotonic()
    for stale in folder.glob(f"{_STAGING}-*"):
        folders.remove(stale)
    if not claim.state.checkpoints:
        if claim.number and not workspace.is_fresh:
            _move_aside(claim, folder, _written_since(folder, claim.state.began), console)
        console.say(f"attempt {claim.number} starts from nothing")
        return None
    staging = folder / f"{_STAGING}-{claim.number}"
    try:
        checkpoint, listing = _fetch_newest_sound(claim, staging, console, check)
        if checkpoint != claim.state.checkpoint and not claim.node:
            claim.append("fall back", lambda state: rules.fall_back(state, checkpoint))
        if not workspace.is_fresh:
            _move_aside(claim, folder, _unvouched(claim, folder, listing), console)
        _merge(staging, folder)
    finally:
        folders.remove(staging)
    console.say(
        f"attempt {claim.number} resumes from {checkpoint} "
        f"({size_text(checkpoint.files.size)} in {duration_text(time.monotonic() - began)})"
    )
    return checkpoint


def _fetch_newest_sound(
    claim: Claim, staging: Path, console: Console, check: Callable[[], None]
) -> tuple[Checkpoint, Listing]:
    for checkpoint in reversed(claim.state.checkpoints):
        meter = Meter(f"restoring {checkpoint}", checkpoint.files.size, console.say, check)
        try:
            listing = transfer.read_listing(claim.store, checkpoint.files)
            transfer.download(claim.store, listing, staging, meter)
        except transfer.DamagedError as error:
            claim.renew()  # A successor may have dropped it.
            console.say(f"warning: cannot resume from {checkpoint}: {error}")
            folders.remove(staging)
        else:
            return checkpoint, listing
    raise RespotError(
        f"no checkpoint of {claim.key} is sound, and respot will not train from nothing in its "
        "place. Repair the files named above, or start afresh: with `run --if-exists override`, "
        "or with another --key."
    )


def _unvouched(claim: Claim, folder: Path, restored: Listing) -> list[str]:
    """What is in the folder, less the unchanged files of checkpoints that the store keeps."""
    kept = list(restored)
    for checkpoint in claim.state.checkpoints[:-1]:
        with best_effort("reading an older listing", transfer.DamagedError):
            kept += transfer.read_listing(claim.store, checkpoint.files)
    vouched = set(map(_version, kept))
    listing = scan(folder, _names(folder))
    doubtful = (e for e in listing if e.kind != "folder" and _version(e) not in vouched)
    hollow = set(_names(folder)) - {e.path.partition("/")[0] for e in listing if e.kind != "folder"}
    return sorted({entry.path.partition("/")[0] for entry in doubtful} | hollow)


def _version(entry: Entry) -> tuple[object, ...]:
    return entry.path, entry.kind, entry.size, entry.modified, entry.target


def _written_since(folder: Path, moment: float) -> list[str]:
    """What earlier attempts left. Older files are the user's, and may be what to start from."""
    listing = scan(folder, _names(folder))
    return sorted({e.path.partition("/")[0] for e in listing if e.modified >= moment * 1e9})


def _names(folder: Path) -> list[str]:
    return [n for n in os.listdir(folder) if not n.startswith(".respot") and n != "lost+found"]


def _move_aside(claim: Claim, folder: Path, names: Iterable[str], console: Console) -> None:
    if names := list(names):
        aside = folder / _LEFTOVERS / f"attempt-{claim.number}-{os.urandom(2).hex()}"
        aside.mkdir(parents=True)
        for name in names:
            (folder / name).rename(aside / name)
        console.say(f"moved to {aside}, as the store does not vouch for them: {name_some(names)}")


def _merge(source: Path, target: Path) -> None:
    """Whatever is still in the way is the store's own, or part of a fresh project copy."""
    for name in os.listdir(source):
        new, old = source / name, target / name
        if all(path.is_dir() and not path.is_symlink() for path in (new, old)):
            times = new.stat()
            _merge(new, old)
            os.utime(old, ns=(times.st_atime_ns, times.st_mtime_ns))
        else:
            folders.remove(old)
            new.rename(old)
