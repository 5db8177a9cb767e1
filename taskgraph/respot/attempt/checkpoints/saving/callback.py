"""A trainer's own word that it has saved. It waits until its other files have been noted."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.context import Context, Fields
from respot.base.debug import best_effort
from respot.base.folders import remove
from respot.files.contents import Others
from respot.files.listing import Listing, is_under, scan, select
from respot.files.snapshot import Snapshot
from respot.formats.checkpoints import AUTO, Format
from respot.formats.file_checks import is_complete_file
from respot.formats.judging import cut_short
from respot.formats.save import Save, placed
from respot.trainer import channel


class CallbackSaves:
    def __init__(self, context: Context, folders: TaskFolders) -> None:
        self.format: Format = AUTO
        self._folders = folders
        self._wants_each = bool(context.settings.keep_every or context.claim.state.loans)
        self._saves: list[Save] = []
        self._announced: tuple[int, Listing] | None = None

    def saved(self, name: str, said: Fields) -> None:
        step, stage = said["step"], said.get("stage")
        folders, state = self._folders, self._folders.state
        folders.refresh([name], thorough=True)
        own = self._files_of(name)
        # Each rank says it. Where only the first writes, a further node has no file of it.
        if (step, own) == self._announced or not (own or state.node):
            return
        self._announced, members = (step, own), frozenset(e.path for e in own if e.kind == "file")
        snapshot, written = self._beside(own, said)
        snapshot = replace(snapshot, files={**snapshot.files, **{e.path: e for e in own}})
        save = Save(name, members, snapshot, written, step, format=self.format)
        kinds = (frozenset(said.get(kind, ())) - {name} for kind in Others._fields)
        save = replace(save, others=Others(*kinds))
        save = replace(save, seconds=said["seconds"], seconds_behind=said.get("behind", 0))
        save = placed(replace(save, is_announced=True), name)
        # Stages may share a folder, and each counts its steps from 0.
        save = replace(save, series=f"{save.series} of stage {stage}") if stage else save
        self._saves = [*(other for other in self._saves if other.name != name), save]
        folders.finder.adopt(save)

    def take(self) -> list[Save]:
        saves, self._saves = self._saves, []
        return saves if self._wants_each else saves[-1:]

    def _beside(self, own: Listing, said: Fields) -> tuple[Snapshot, float]:
        """The folders as they were at the save, and when that was."""
        state, members = self._folders.state, {e.path for e in own if e.kind == "file"}
        if others := state.recent.keys() - {entry.path for entry in own}:
            still_open = others.intersection(self._folders.writing())
            state.always_open = {
                path
                for path in still_open
                if is_complete_file(state.roots.locate(path)) is not False
            }
        state.pin_recent(members)
        written = max((entry.modified for entry in own), default=time.time_ns()) / 1e9
        return state.take(members, cut_short(state, members)), written

    def _files_of(self, name: str) -> Listing:
        return select(list(self._folders.state.files.values()), [name])


class _Moment(NamedTuple):
    token: int = -1
    folders: tuple[Snapshot, float] | None = None
    saves: tuple[str, ...] = ()  # respot's own, which may be tidied away before the files are there


class OwnLoopSaves(CallbackSaves):
    """The checkpoints that `task.checkpoint` makes. These are respot's to tidy up."""

    def __init__(self, context: Context, folders: TaskFolders) -> None:
        super().__init__(context, folders)
        self._copy = _Moment()
        self._keep, self._has_without = context.settings.keep, bool(context.settings.without)
        kept = (one.name for one in context.claim.state.checkpoints if one.is_announced)
        self._local = [name for name in kept if channel.checkpoint_step(name) is not None]
        if (resumed := folders.finder.last) and resumed.name in self._local:
            others = resumed.others._replace(outdone=frozenset(self._local) - {resumed.name})
            folders.finder.last = replace(resumed, others=others)

    def copied(self, token: int) -> None:
        """The save is of this moment, and its files follow. Each rank says so."""
        if token != self._copy.token:
            self._folders.refresh(thorough=True)
            self._copy = _Moment(token, super()._beside([], {}), tuple(self._local))

    def saved(self, name: str, said: Fields) -> None:
        super().saved(name, {**said, "outdone": [*self._local, *self._copy.saves]})
        self._local = [*(other for other in self._local if other != name), name]

    def tidy(self, needed: Collection[str]) -> None:
        for old in self._local[: -self._keep]:
            if old not in needed:
                self._local.remove(old)
                with best_effort(f"removing {old}", OSError):
                    remove(self._folders.state.roots.checkpoints / old)

    def _beside(self, own: Listing, said: Fields) -> tuple[Snapshot, float]:
        if not self._copy.folders or said.get("token") != self._copy.token:
            return super()._beside(own, said)
        self._folders.state.forget(entry.path for entry in own)
        (snapshot, moment), name = self._copy.folders, {channel.checkpoint_name(said["step"])}
        files = {path: e for path, e in snapshot.files.items() if not is_under(path, name)}
        return replace(snapshot, files=files), moment

    def _files_of(self, name: str) -> Listing:
        """The trainer's word comes first, so `without` takes nothing out of this folder."""
        state, listed = self._folders.state, super()._files_of(name)
        if not self._has_without:
            return listed
        found = scan(state.roots.checkpoints, [name])
        return [*listed, *(replace(e, node=state.node) for e in found if e.path not in state.files)]
