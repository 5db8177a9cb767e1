"""What a finished task passes on."""

from __future__ import annotations

import os
from pathlib import Path

from respot import channel, files
from respot.attempt.claim import Claim
from respot.attempt.workspace import Workspace
from respot.journal.records import Bundle
from respot.store import transfer
from respot.store.location import Store


def upload_output(claim: Claim, workspace: Workspace, newest: str | None) -> Bundle:
    """The output folder or, if that is empty, the checkpoint folder less older checkpoints."""

    def is_surplus(path: str, is_folder: bool) -> bool:
        is_older = channel.checkpoint_step(path) is not None and path != newest
        return is_older or path.startswith((".respot-", ".step-"))

    root, listing = workspace.output, _scan(workspace.output)
    if not listing and workspace.checkpoints.is_dir():
        root, listing = workspace.checkpoints, files.scan(workspace.checkpoints, skip=is_surplus)
    path = f"{claim.path}/output"
    return transfer.upload(claim.store, path, root, listing, lambda _: claim.check())


def fetch_output(store: Store, output: Bundle, folder: Path) -> None:
    """Give a script that calls `exec` the finished output, as if the command had just run."""
    if not folder.exists() or not os.listdir(folder):
        transfer.deliver(store, output, folder)


def _scan(folder: Path) -> list[files.Entry]:
    if not folder.is_dir():
        return []
    return files.scan(folder, skip=lambda path, _: path == ".respot")
