"""Bringing back the newest sound checkpoint."""

from __future__ import annotations

import os
import time
from pathlib import Path

from respot import folders
from respot.attempt.claim import Claim
from respot.attempt.console import Console
from respot.errors import RespotError
from respot.journal import rules
from respot.journal.records import Checkpoint
from respot.store import transfer
from respot.units import duration_text, size_text

LEFTOVERS = ".respot-leftovers"
_STAGING = ".respot-restore"


def restore(
    claim: Claim, folder: Path, console: Console, progress: transfer.Progress
) -> Path | None:
    """Put the checkpoint to resume from into `folder`, and return its path."""
    checkpoints = claim.state.checkpoints
    if not checkpoints:
        console.say(f"attempt {claim.number} starts from nothing")
        return None
    for checkpoint in reversed(checkpoints):
        began = time.monotonic()
        try:
            _fetch(claim, checkpoint, folder, progress)
            break
        except transfer.DamagedError as error:
            console.say(f"warning: cannot resume from {checkpoint}: {error}")
    else:
        raise RespotError(
            f"no checkpoint of {claim.key} is sound, and respot will not train from nothing in "
            "its place. Repair the files named above, or start afresh under another key."
        )
    if checkpoint != checkpoints[-1]:
        claim.append("fall back", lambda state: rules.fall_back(state, checkpoint))
    console.say(
        f"attempt {claim.number} resumes from {checkpoint} "
        f"({size_text(checkpoint.files.size)} in {duration_text(time.monotonic() - began)})"
    )
    return folder / checkpoint.name


def _fetch(claim: Claim, checkpoint: Checkpoint, folder: Path, progress: transfer.Progress) -> None:
    staging = folder / f"{_STAGING}-{claim.number}"
    try:
        listing = transfer.read_listing(claim.store, checkpoint.files)
        transfer.download(claim.store, checkpoint.files, listing, staging, progress)
        for name in os.listdir(staging):
            if os.path.lexists(folder / name):
                aside = folder / LEFTOVERS / f"attempt-{claim.number}"
                aside.mkdir(parents=True, exist_ok=True)
                (folder / name).rename(aside / name)
            (staging / name).rename(folder / name)
    finally:
        folders.remove(staging)
