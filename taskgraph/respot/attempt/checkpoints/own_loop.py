"""The checkpoints that `task.checkpoint` makes. These are respot's to tidy up."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from pathlib import Path

from respot.attempt.checkpoints.source import CheckpointSource, Save
from respot.attempt.context import Context
from respot.base import folders
from respot.base.debug import best_effort
from respot.files.listing import Entry, Listing, is_under, scan
from respot.formats.folder_scan import companions_by_glob
from respot.formats.ignored_names import is_noise
from respot.trainer import channel


class OwnLoopSource(CheckpointSource):
    def __init__(self, context: Context, root: Path, unsent: Callable[[], Collection[str]]) -> None:
        """`unsent` gives the names of the checkpoints that are still to be uploaded."""
        self.tidies = True
        self._root, self._unsent = root, unsent
        self._companions, self._keep = context.settings.companions, context.settings.keep
        self._save: Save | None = None
        kept = (checkpoint.name for checkpoint in context.claim.state.checkpoints)
        self._local = [name for name in kept if channel.checkpoint_step(name) is not None]
        self._offered: Listing = ()

    def saved(self, step: int, seconds: float) -> None:
        name = channel.checkpoint_name(step)
        listing = self._scan(name)
        # Each rank reports it. Two scans differ only if the step is being saved again, and then
        # another event follows.
        if listing and listing != self._offered and listing == self._scan(name):
            self._offered = listing
            self._save = Save(name, step, listing, seconds, is_settled=True, is_everywhere=True)
        self._local = [*(other for other in self._local if other != name), name]
        for old in self._local[: -self._keep] if self.tidies else ():
            if old not in self._unsent():
                self._local.remove(old)
                with best_effort(f"removing {old}", OSError):
                    folders.remove(self._root / old)

    def poll(self) -> Save | None:
        save, self._save = self._save, None
        return save

    def older_checkpoints(self) -> set[str]:
        """The names of all but the newest."""
        names = (
            name for name in os.listdir(self._root) if channel.checkpoint_step(name) is not None
        )
        return set(names) - set(self._local[-1:])

    def _scan(self, name: str) -> list[Entry]:
        paths = {name}
        if self._companions:
            paths |= companions_by_glob(scan(self._root, skip=is_noise), self._companions)
        tops = (path for path in paths if not is_under(os.path.dirname(path), paths))
        return scan(self._root, tops)
