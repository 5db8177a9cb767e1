"""Those of an attempt's two folders that outlive it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from respot.attempt.checkpoints.restoring.leftovers import is_our_own_output
from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.files.listing import GIVEN, Entry, Listing, is_under
from respot.formats.save import Save
from respot.journal.records import Checkpoint

if TYPE_CHECKING:
    from respot.attempt.checkpoints.restoring.lasting import LastingFolder


class LastingFolders:
    def __init__(self, context: Context, workspace: Workspace) -> None:
        self._context, self._workspace, self._roots = context, workspace, workspace.roots
        self._taken: dict[str, LastingFolder] = {}  # by prefix
        self._reached: Checkpoint | None = None

    @property
    def roots(self) -> list[Path]:
        return [folder.ledger.root for folder in self._taken.values()]

    @property
    def ledger(self) -> str:
        """The checkpoint folder's, if it has one."""
        return str(self._taken[""].ledger.path) if "" in self._taken else ""

    def take(self, prefixes: Collection[str], check: Callable[[], None]) -> None:
        claim, settings, workspace = self._context.claim, self._context.settings, self._workspace
        output = workspace.output if settings.output else None
        own = (self._context.console, output, workspace.root, workspace.ours)
        for prefix, root in workspace.roots.by_prefix():
            is_due = prefix in prefixes and prefix not in self._taken
            if is_due and root.is_dir() and not workspace.is_fresh(root):
                # Many attempts have none.
                from respot.attempt.checkpoints.restoring.lasting import LastingFolder
                from respot.attempt.checkpoints.restoring.tenant import Tenant

                tenant = Tenant(claim.journal, claim.state, settings, *own)
                folder = LastingFolder(root, tenant, prefix)
                folder.take(check)
                self._taken[prefix] = folder

    def is_users(self, path: str) -> bool:
        """Whether no attempt is known to have written what is at a checkpoint's path."""
        prefix = self._roots.prefix_of(path)
        return prefix not in self._taken or self._taken[prefix].is_users(path[len(prefix) :])

    def stays_as_it_is(self, stored: Entry) -> bool:
        """Whether the disk's own version counts: it is the user's, or it is our output."""
        local = "{}/{}".format(*self._roots.split(stored.path))
        is_given = stored.origin == GIVEN and self.is_users(stored.path) and os.path.lexists(local)
        return is_given or is_our_own_output(local)

    def clear(self, prefixes: Collection[str], resumed: Checkpoint | None, due: Listing) -> None:
        """`due` is what is about to be put in place."""
        for prefix in self._taken.keys() & set(prefixes):
            stored = {entry.path: entry for entry in self._roots.part(prefix, due)}
            self._taken[prefix].clear(resumed, stored, _differ)

    def add_save(self, save: Save) -> None:
        unfinished = save.snapshot.unfinished
        whole = [e for e in save.snapshot.files.values() if not is_under(e.path, unfinished)]
        for prefix, folder in self._taken.items():
            with best_effort("noting a save in the ledger", OSError):
                folder.ledger.add_save(self._roots.part(prefix, whole), save.written)

    def poll(self) -> None:
        saved = self._context.claim.attempt.saved
        if saved and saved != self._reached and "" in self._taken:
            self._reached = saved
            self._taken[""].drop_unstored(saved.step or 0)

    def close(self, *, is_done: bool) -> None:
        self.poll()
        for folder in self._taken.values():
            if is_done:
                folder.drop_unstored(math.inf)
            folder.close(is_quiet=is_done or self._context.settings.nodes == 1)


def _differ(local: Entry, stored: Entry) -> bool:
    if "folder" in (local.kind, stored.kind):
        return local.kind != stored.kind
    versions = ((entry.kind, entry.size, entry.modified, entry.target) for entry in (local, stored))
    return len(set(versions)) > 1
