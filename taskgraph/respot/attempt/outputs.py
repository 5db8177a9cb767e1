"""What a finished task passes on."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from respot import files
from respot.attempt.claim import Claim
from respot.attempt.console import Console
from respot.attempt.workspace import Workspace
from respot.journal.records import Bundle
from respot.store import transfer
from respot.store.meter import Meter
from respot.store.objects import Store


def upload_output(
    claim: Claim,
    workspace: Workspace,
    older: Collection[str],
    known: transfer.Known,
    console: Console,
) -> Bundle:
    """The output folder or, if that is empty, the checkpoint folder less `older` checkpoints."""
    root, listing = workspace.output, _scan(workspace.output, ())
    if not listing:
        root, listing = workspace.checkpoints, _scan(workspace.checkpoints, older)
    meter = Meter("uploading the output", files.total_size(listing), console.say, claim.check)
    return transfer.upload(claim.store, f"{claim.path}/output", root, listing, meter, known)[0]


def fetch_output(store: Store, output: Bundle, folder: Path) -> None:
    """Give a script that calls `exec` the finished output, as if the command had just run."""
    if not folder.exists() or not os.listdir(folder):
        transfer.deliver(store, output, folder)


def _scan(folder: Path, left_out: Collection[str]) -> list[files.Entry]:
    def skip(path: str, is_folder: bool) -> bool:
        return path in left_out or os.path.basename(path).startswith((".respot", ".step-"))

    return files.scan(folder, skip=skip) if folder.is_dir() else []
