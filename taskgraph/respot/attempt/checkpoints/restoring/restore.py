"""Bringing the task's folders back as they stood at the newest sound checkpoint."""

from __future__ import annotations

import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from respot.attempt.checkpoints.restoring.earlier_saves import (
    LateFetch,
    late_part,
    newest_of_globs,
    newest_only,
)
from respot.attempt.checkpoints.restoring.kept_files import Proof, keep_matching
from respot.attempt.checkpoints.restoring.lasting_folders import LastingFolders
from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base import folders
from respot.base.addresses import is_bucket
from respot.base.errors import RespotError
from respot.base.units import duration_text, size_text
from respot.files.listing import Listing, total_size
from respot.files.snapshot import as_seen_by
from respot.journal import rules
from respot.journal.records import Checkpoint
from respot.store.rereading import DamagedError, UnreadableError
from respot.store.transfers import fetching
from respot.store.transfers.listings import read_listing
from respot.store.transfers.progress import Meter

_STAGING = ".respot-restore"
_SLOW = 5.0
_log = logging.getLogger(__name__)


class Restored(NamedTuple):
    checkpoint: Checkpoint
    listing: Listing  # as this node has it
    late: LateFetch | None = None  # of the earlier saves that have yet to come


class Start(NamedTuple):
    earlier: Mapping[str, Path]  # by prefix, where an earlier attempt's files may be
    proven: Container[Proof]
    make_folders: Callable[[], None]  # It waits for the project copy, in which they may lie.
    check: Callable[[], None]
    lasting: LastingFolders


class _Fetched(NamedTuple):
    restored: Restored
    staged: Listing
    kept: int  # bytes of that which were here already


def restore(
    context: Context, workspace: Workspace, shared: Collection[str], start: Start
) -> Restored | None:
    """Fill the folders, but for those whose prefix is in `shared`: node 0 fills these."""
    claim, console, began = context.claim, context.console, time.monotonic()
    step = context.retry_store.step
    roots = {prefix: root for prefix, root in workspace.roots.by_prefix() if prefix not in shared}
    staging = {prefix: root / f"{_STAGING}-{claim.number}" for prefix, root in roots.items()}
    for prefix in (prefix for prefix, root in roots.items() if workspace.is_fresh(root)):
        staging[prefix] = workspace.restoring / (prefix or folders.CHECKPOINTS)
    step(lambda: start.lasting.take(roots, start.check))
    for stale in [path for root in roots.values() for path in root.glob(f"{_STAGING}-*")]:
        folders.remove(stale)
    if not claim.state.checkpoints:
        workspace.drop_earlier()
        step(lambda: start.lasting.clear(roots, None, ()))
        console.say(f"attempt {claim.number} starts from nothing")
        return None
    try:
        restored, fetched, kept = _fetch_newest_sound(context, workspace, staging, start)
        start.make_folders()
        checkpoint = restored.checkpoint
        if checkpoint != claim.state.checkpoint and not claim.node:
            step(lambda: claim.append("fall back", lambda s: rules.fall_back(s, checkpoint)))
        # A checkpoint of respot 0.1.0 has no output, so it can say nothing against what is there.
        covered = [prefix for prefix in roots if checkpoint.content or not prefix]
        step(lambda: start.lasting.clear(covered, checkpoint, fetched))
        for prefix, root in roots.items():
            _merge(str(staging[prefix]), str(root))
    finally:
        for folder in (*staging.values(), workspace.restoring):
            folders.remove(folder)
    _log.debug("the restore took %.3f s", time.monotonic() - began)
    if "" in roots:
        _report(context, workspace, restored, kept, time.monotonic() - began)
    return restored


def _report(
    context: Context, workspace: Workspace, restored: Restored, kept: int, seconds: float
) -> None:
    checkpoint, console = restored.checkpoint, context.console
    late = total_size(restored.late.listing) if restored.late else 0
    size = checkpoint.in_bucket + total_size(restored.listing) - late
    took = f"{size_text(size)} in {duration_text(seconds)}"
    more = f"; {size_text(kept)} was here already" if kept else ""
    more += f"; {size_text(late)} of earlier saves follows" if late else ""
    console.say(f"attempt {context.claim.number} resumes from {checkpoint} ({took}){more}")
    if absent := [p for p in checkpoint.lacks if not os.path.lexists(workspace.roots.locate(p))]:
        console.warn(replace(checkpoint, lacks=tuple(absent)).lack_text)
    if seconds > _SLOW and not late and (globs := newest_of_globs(restored.listing)):
        console.say(
            "most of that was earlier saves. If the task needs only the newest, add "
            f"`newest_of: {json.dumps(globs)}` under `checkpoint` (--checkpoint-newest-of)"
        )


def _fetch_newest_sound(
    context: Context, workspace: Workspace, staging: dict[str, Path], start: Start
) -> _Fetched:
    claim, console, doubt = context.claim, context.console, None
    for checkpoint in reversed(claim.state.checkpoints):
        try:
            return _fetch(context, workspace, checkpoint, staging, start)
        except (DamagedError, UnreadableError) as error:
            context.retry_store.step(claim.renew)  # A successor may have dropped it.
            stays = "" if is_bucket(checkpoint.name) else ". It stays in the store"
            console.warn(f"cannot resume from {checkpoint}: {error}{stays}")
            doubt = error if isinstance(error, UnreadableError) else doubt
            for folder in staging.values():
                folders.remove(folder)
    raise doubt or RespotError(
        f"no checkpoint of {claim.key} is sound, and respot will not train from nothing in its "
        "place. Repair the files named above, or start afresh: with `run --if-exists override`, "
        "or with another --key."
    )


def _fetch(
    context: Context,
    workspace: Workspace,
    checkpoint: Checkpoint,
    staging: dict[str, Path],
    start: Start,
) -> _Fetched:
    store, step = context.claim.store, context.retry_store.step
    meter = Meter(
        f"restoring {checkpoint}", checkpoint.files.size, context.console.say, start.check
    )
    listing = as_seen_by(context.claim.node, read_listing(store, checkpoint.files, step))
    listing = newest_only(listing, checkpoint, context.settings.globs)
    if is_bucket(checkpoint.name):
        from respot.store.transfers import bucket_saves  # obstore is slow to import.

        if manifest := step(lambda: bucket_saves.read_manifest(store, listing)):
            step(lambda: bucket_saves.require_save(manifest))
    wanted = [entry for entry in listing if not start.lasting.stays_as_it_is(entry)]
    parts, kept = {}, {}
    for prefix, folder in staging.items():
        part = parts[prefix] = workspace.roots.part(prefix, wanted)
        earlier = start.earlier[prefix]
        kept[prefix] = keep_matching(store, part, earlier, folder, start.proven, meter, step)
    workspace.drop_earlier()  # The rest of it only takes room.
    settings, root, late = context.settings, workspace.checkpoints, None
    can_wait = checkpoint.is_announced and settings.hook and settings.nodes == 1
    can_wait &= store.shares_objects
    if can_wait and (earlier_saves := late_part(parts[""], root, kept[""])):
        late = LateFetch(context, earlier_saves, root, staging[""].with_name(f"{_STAGING}-late"))
        paths = {entry.path for entry in earlier_saves}
        parts[""] = [entry for entry in parts[""] if entry.path not in paths]
    for prefix, folder in staging.items():
        fetching.download(store, parts[prefix], folder, meter, step, kept[prefix])
    size = sum(e.size for prefix, part in parts.items() for e in part if e.path in kept[prefix])
    return _Fetched(Restored(checkpoint, listing, late), wanted, size)


def _merge(source: str, target: str) -> None:
    """Whatever is still in the way is the store's own, or part of a fresh project copy."""
    there = {item.name: item for item in os.scandir(target)}
    for new in list(os.scandir(source)):
        old, path = there.get(new.name), f"{target}/{new.name}"
        if old and new.is_dir(follow_symlinks=False) and old.is_dir():
            times = new.stat()
            _merge(new.path, path)
            os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        elif not (old and os.path.samestat(os.lstat(new), os.lstat(old))):  # as a kept file is
            if old:
                folders.remove(Path(path))
            shutil.move(new, path)  # A link on the way may lead to another disk.
