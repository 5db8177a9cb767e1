"""Filling the workspace. The project copy, the inputs and the checkpoint come side by side."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from respot.attempt.checkpoints.restoring.lasting_folders import LastingFolders
from respot.attempt.checkpoints.restoring.recovery import recover
from respot.attempt.checkpoints.restoring.restore import Restored, Start
from respot.attempt.context import Context
from respot.attempt.input_cache import InputCache
from respot.attempt.workspace import Workspace
from respot.base import folders
from respot.base.parallel import in_parallel
from respot.files.listing import Listing
from respot.store.inputs import project_copy
from respot.store.inputs.sources import Source
from respot.store.transfers.progress import Meter


def set_up(
    context: Context,
    workspace: Workspace,
    lasting: LastingFolders,
    sources: Sequence[Source],
    restore: Callable[[Start], Restored | None],
    check: Callable[[], None],
) -> Restored | None:
    """Return the checkpoint to resume from. `check` stops the work by raising."""
    store, code = context.claim.store, context.settings.code
    step = context.retry_store.step  # so that an outage does not undo what is fetched
    if not context.settings.node:  # Another node has yet to learn if it shares them with this one.
        step(lambda: lasting.take(dict(workspace.roots.by_prefix()), check))
    proven = recover(context, workspace)
    earlier = workspace.clear_but_for_saves()
    listing = step(lambda: project_copy.require_code(store, code)) if code else []
    has_code = threading.Event()
    errors: list[BaseException] = []

    def check_all() -> None:
        if errors:
            raise errors[0]
        check()

    def fetch_code() -> None:
        if code:
            project_copy.get_code(store, code, listing, workspace.cwd, step)
            workspace.check()
        has_code.set()

    def fetch_inputs() -> None:
        size = sum(source.size for source in sources)
        meter = Meter("fetching the inputs", size, context.console.say, check_all)
        folder = context.settings.cache and Path(os.path.expanduser(context.settings.cache))
        for source in sources:
            target = workspace.root / folders.INPUTS / source.path
            if folder and source.size:
                InputCache(context, folder, check_all).provide(source, target, meter)
            else:
                source.fetch(target, meter, step)

    def make_folders() -> None:
        while not has_code.wait(0.05):
            check_all()
        workspace.checkpoints.mkdir(parents=True, exist_ok=True)
        workspace.output.mkdir(parents=True, exist_ok=True)

    def fetch_checkpoint() -> Restored | None:
        for folder in (workspace.checkpoints, workspace.output):
            if _has_part_of(listing, workspace.cwd, folder):
                make_folders()
            elif not workspace.is_fresh(folder):
                folder.mkdir(parents=True, exist_ok=True)
        restored = restore(Start(earlier, proven, make_folders, check_all, lasting))
        make_folders()
        return restored

    def run(part: Callable[[], Restored | None]) -> Restored | None:
        try:
            return part()
        except BaseException as error:
            errors.append(error)
            raise

    return in_parallel(run, [fetch_code, fetch_inputs, fetch_checkpoint])[-1]


def _has_part_of(project: Listing, cwd: Path, folder: Path) -> bool:
    """Whether the project copy brings files into a folder, or a link on the way to it."""
    path = os.path.relpath(folder, cwd)
    return any(
        f"{entry.path}/".startswith(f"{path}/")
        or (entry.kind == "link" and path.startswith(f"{entry.path}/"))
        or path == "."
        for entry in project
    )
