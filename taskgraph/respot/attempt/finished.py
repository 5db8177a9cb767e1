"""Giving a script that calls `exec` a finished key's result, as if the command had just run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from respot.attempt.checkpoints.restoring.lasting import LastingFolder
from respot.attempt.checkpoints.restoring.leftovers import Leftovers, is_our_own_output
from respot.attempt.checkpoints.restoring.tenant import Tenant
from respot.attempt.console import Console
from respot.base import folders
from respot.base.errors import name_some
from respot.base.retry import Retry
from respot.files.listing import Entry, Listing
from respot.files.snapshot import OUTPUT
from respot.journal.records import State
from respot.settings.exec import ExecSettings
from respot.store.journal import Journal
from respot.store.transfers import delivery
from respot.store.transfers.listings import read_listing
from respot.store.transfers.progress import Meter


def fetch_result(
    journal: Journal, state: State, settings: ExecSettings, console: Console, retry: Retry
) -> None:
    """Fill `--output`, and `--checkpoint-dir` if the task passed that folder on."""
    named = (settings.output, None if settings.code else settings.checkpoint_folder)
    output, checkpoints = (folder and folder.resolve() for folder in named)
    if not (state.output and (output or checkpoints)):
        return
    listing = read_listing(journal.store, state.output, retry)
    is_passed_on = state.passes_on_saves
    if is_passed_on is None:  # Releases before 0.4.0 did not say.
        is_passed_on = any(state.checkpoint and e.path == state.checkpoint.name for e in listing)
    targets = dict.fromkeys(filter(None, [output, checkpoints if is_passed_on else None]))
    workdir = settings.workdir or folders.default_workdir(Path.cwd(), state.key, settings.node)
    ours = (workdir, Path.cwd(), Path(settings.store), *filter(None, [checkpoints]))
    tenant = Tenant(journal, state, settings, console, output, workdir, ours)
    is_apart = not (output and checkpoints and output.is_relative_to(checkpoints))
    with ExitStack() as stack:
        for prefix, root in (("", checkpoints), (f"{OUTPUT}/", output if is_apart else None)):
            if root and not Path.cwd().is_relative_to(root):
                _clear(root, prefix, dict.fromkeys(targets, listing), tenant, stack)
        for target in targets:
            leftovers = Leftovers(target, output if is_apart else checkpoints, workdir)
            _make_way(target, listing, leftovers, console)
            meter = Meter("fetching the output", state.output.size, console.say)
            delivery.fill(journal.store, state.output, target, meter, retry)


def _clear(
    root: Path, prefix: str, due: Mapping[Path, Listing], tenant: Tenant, stack: ExitStack
) -> None:
    """Take a folder that is about to be filled, and move aside what other attempts left there."""
    if not any(root.is_relative_to(target) or target.is_relative_to(root) for target in due):
        return
    start, stored = f"{root}/", dict[str, Entry]()
    for target, listing in due.items():
        paths = ((f"{target}/{entry.path}", entry) for entry in listing)
        stored |= {
            p[len(start) :]: replace(entry, path=p[len(start) :])
            for p, entry in paths
            if p.startswith(start)
        }
    root.mkdir(parents=True, exist_ok=True)
    (folder := LastingFolder(root, tenant, prefix)).take()
    stack.callback(folder.close, is_quiet=True)

    def is_in_the_way(local: Entry, entry: Entry) -> bool:
        return not (folder.is_users(local.path) or delivery.has(root, entry))

    folder.clear(tenant.state.checkpoint, stored, is_in_the_way, is_finished=True)


def _make_way(folder: Path, listing: Listing, leftovers: Leftovers, console: Console) -> None:
    """Of files that no attempt is known to have written, a newer version is the user's."""
    present = (entry for entry in listing if os.path.lexists(folder / entry.path))
    unlike = [
        e for e in present if not (delivery.has(folder, e) or is_our_own_output(folder / e.path))
    ]
    if older := [e.path for e in unlike if (folder / e.path).lstat().st_mtime_ns < e.modified]:
        aside = leftovers.move(older, "older")
        console.say(f"moved to {aside}, as older than the finished output: {name_some(older)}")
    if newer := [entry.path for entry in unlike if entry.path not in older]:
        console.warn(
            f"{folder} keeps its own {name_some(newer)}, which is not as the task left it. "
            "Remove it to get the stored one"
        )
