"""The checkpoints that `task.checkpoint` makes. These are respot's to tidy up."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from respot.attempt.checkpoints.saving.callback import CallbackSaves
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.context import Context
from respot.base.debug import best_effort
from respot.base.folders import remove
from respot.files.listing import Listing, scan
from respot.trainer import channel


class OwnLoopSaves(CallbackSaves):
    def __init__(self, context: Context, folders: TaskFolders) -> None:
        super().__init__(folders)
        self._keep, self._has_without = context.settings.keep, bool(context.settings.without)
        kept = (one.name for one in context.claim.state.checkpoints if one.is_announced)
        self._local = [name for name in kept if channel.checkpoint_step(name) is not None]

    def saved(self, name: str, step: int, seconds: float, stage: int = 0) -> None:
        super().saved(name, step, seconds, stage)
        self._local = [*(other for other in self._local if other != name), name]

    def tidy(self, needed: Collection[str]) -> None:
        for old in self._local[: -self._keep]:
            if old not in needed:
                self._local.remove(old)
                with best_effort(f"removing {old}", OSError):
                    remove(self._folders.state.roots.checkpoints / old)

    def _files_of(self, name: str) -> Listing:
        """The trainer's word comes first, so `without` takes nothing out of this folder."""
        state, listed = self._folders.state, super()._files_of(name)
        if not self._has_without:
            return listed
        found = scan(state.roots.checkpoints, [name])
        return [*listed, *(replace(e, node=state.node) for e in found if e.path not in state.files)]
