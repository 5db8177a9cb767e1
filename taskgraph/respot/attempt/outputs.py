"""What a finished task passes on."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from respot.attempt.checkpoints.saving.checkpoints import Checkpoints
from respot.attempt.context import Context
from respot.attempt.nodes.files import FileCollector, Request, held, scan_output
from respot.attempt.workspace import Workspace
from respot.base.errors import name_some
from respot.files.listing import Entry, total_size
from respot.files.reading import read_unchanged
from respot.files.snapshot import NODES, OUTPUT
from respot.journal.records import FileSet
from respot.store.api import SMALL
from respot.store.paths import output_path
from respot.store.transfers.listings import put_listing
from respot.store.transfers.progress import Meter
from respot.store.transfers.sending import UploadedFiles, send_files


def upload_output(
    context: Context,
    workspace: Workspace,
    checkpoints: Checkpoints,
    others: FileCollector,
    known: UploadedFiles,
) -> tuple[FileSet, bool]:
    """The output folder or, with True, the checkpoint folder."""
    claim, console, files = context.claim, context.console, checkpoints.files
    went_on = context.retry_store.went_on

    def send(path: str, root: Path, left_out: Collection[str]) -> FileSet | None:
        of_output = root is workspace.output
        prefix = f"{OUTPUT}/" if of_output else ""
        listing = scan_output(workspace, root, left_out, console.warn)
        listing = [e for e in listing if not others.is_others(files.get(prefix + e.path, e))]
        others.ask(path, Request(of_output, left_out=sorted(left_out), held=held(listing)))
        meter = Meter("uploading the output", total_size(listing), console.say, claim.check)

        def read(entry: Entry) -> Iterator[bytes]:
            # Our own folders are only ever removed, but a bare command's are left to its user.
            is_spent = (
                bool(context.settings.code)
                and entry.size > SMALL
                and workspace.is_fresh(root / entry.path)
            )
            return read_unchanged(root, entry, is_spent=is_spent)

        sent = send_files(claim.store, path, read, listing, meter, known, landed=went_on)
        if not (joined := others.collect(path, sent)) and of_output:
            return None
        if apart := [entry.path for entry in joined if entry.path.startswith(f"{NODES}/")]:
            console.warn(
                f"nodes wrote different files of one name, so the output has {name_some(apart)} "
                "beside node 0's. Give each node's files a name of their own"
            )
        return put_listing(claim.store, path, joined)

    path = output_path(claim.key, claim.number)
    # The other nodes know a request by its path.
    second = path if others.is_alone else f"{path}/checkpoints"
    own = send(path, workspace.output, ())
    file_set = own or send(second, workspace.checkpoints, checkpoints.not_passed_on())
    assert file_set
    if (address := context.settings.checkpoint_address) and not file_set.size:
        console.say(f"the output is empty. The saves stay at {address}, and no task gets them")
    return file_set, not own
