"""What a finished task passes on."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from respot.attempt.context import Context
from respot.attempt.nodes.files import FileCollector, Request, held, scan_output
from respot.attempt.workspace import Workspace
from respot.files.listing import total_size
from respot.journal.records import FileSet
from respot.store import transfer
from respot.store.api import Store
from respot.store.paths import output_path
from respot.store.progress import Meter


def upload_output(
    context: Context,
    workspace: Workspace,
    older: Collection[str],
    known: transfer.UploadedFiles,
    others: FileCollector,
) -> FileSet:
    """The output folder or, if that is empty, the checkpoint folder less `older` checkpoints."""
    claim, console = context.claim, context.console

    def send(path: str, root: Path, left_out: Collection[str]) -> FileSet | None:
        listing, of_output = scan_output(root, left_out), root is workspace.output
        others.ask(path, Request(of_output, left_out=sorted(left_out), held=held(listing)))
        meter = Meter("uploading the output", total_size(listing), console.say, claim.check)
        sent = transfer.send_files(claim.store, path, root, listing, meter, known)
        if not (joined := others.collect(path, sent)) and of_output:
            return None
        return transfer.put_listing(claim.store, path, joined)

    path = output_path(claim.key, claim.number)
    # The other nodes know a request by its path.
    second = path if others.is_alone else f"{path}/checkpoints"
    file_set = send(path, workspace.output, ()) or send(second, workspace.checkpoints, older)
    assert file_set
    return file_set


def fetch_output(store: Store, output: FileSet, folder: Path) -> None:
    """Give a script that calls `exec` the finished output, as if the command had just run."""
    if not folder.exists() or not os.listdir(folder):
        transfer.deliver(store, output, folder)
