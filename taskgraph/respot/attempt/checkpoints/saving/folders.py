"""The checkpoint folder and the output folder, followed while the command writes to them."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from respot.attempt.checkpoints.restoring.restore import Restored
from respot.attempt.context import Context
from respot.attempt.process.open_files import OpenFiles
from respot.attempt.workspace import Workspace
from respot.files.contents import Others
from respot.files.folder_state import FolderState
from respot.files.index import Changes, FolderIndex
from respot.files.listing import GIVEN, NAMED, SAVE, Entry, is_under
from respot.files.snapshot import OUTPUT, Snapshot
from respot.formats.finder import SaveFinder
from respot.formats.names import is_log
from respot.formats.save import Save, placed


class TaskFolders:
    def __init__(
        self,
        context: Context,
        workspace: Workspace,
        restored: Restored | None,
        is_users: Callable[[str], bool],
    ) -> None:
        """Call it before the command starts: what the folders hold by then is not news."""
        settings, roots = context.settings, workspace.roots
        self.is_watched = True  # Otherwise only the trainer says what is a save.
        self.open_files = OpenFiles(context)
        self.on_changes: list[Callable[[Changes], None]] = []
        self._indexes = {
            prefix: FolderIndex(root, workspace.skip_in(root)) for prefix, root in roots.by_prefix()
        }
        listed = {entry.path: entry for entry in restored.listing} if restored else {}

        def with_origin(entry: Entry) -> Entry:
            if stored := listed.get(entry.path):
                is_same = (entry.size, entry.modified) == (stored.size, stored.modified)
                own = replace(entry, origin=stored.origin, node=stored.node)
                return replace(own, object=stored.object) if is_same else own
            return replace(entry, origin=GIVEN * is_users(entry.path), node=settings.node)

        found = map(with_origin, filter(None, self._changes(FolderIndex.rescan).values()))
        late = restored.late.listing if restored and restored.late else ()
        files = [*(replace(entry, checksum="") for entry in late), *found]
        self.state = FolderState(roots, files, workspace.root, is_log, settings.node)
        self.finder = SaveFinder(self.state, settings.format, settings.companions, self.writing)
        if restored:
            self._resume(restored)

    @property
    def descriptors(self) -> list[int]:
        """Readable once a file has changed, as what lies beside a save must be caught soon."""
        indexes = self._indexes.values() if self.is_watched else ()
        return [descriptor for index in indexes for descriptor in index.descriptors]

    @property
    def unreadable(self) -> list[str]:
        return [pre + path for pre, index in self._indexes.items() for path in index.unreadable]

    def refresh(self, also: Collection[str] = (), *, thorough: bool = False) -> None:
        """Take in what has changed."""
        own = self._indexes[""]
        changes = self._changes(lambda i: i.refresh(also if i is own else (), thorough=thorough))
        if not changes:
            return
        if self.is_watched:
            self.finder.observe(changes, time.monotonic())
        else:
            for path, entry in changes.items():
                self.state.apply(path, entry)
        for hear in self.on_changes:
            hear(changes)

    def unwatch(self) -> None:
        for index in self._indexes.values():
            index.unwatch()

    def writing(self) -> set[str]:
        """The paths that the command has open for writing."""
        found, paths = self.open_files.writing(), set()
        for prefix, root in self.state.roots.by_prefix():
            start = f"{os.path.realpath(root)}/"
            paths |= {prefix + path[len(start) :] for path in found if path.startswith(start)}
            found = {path for path in found if not path.startswith(start)}
        if names := {os.path.basename(path) for path in found}:  # It may lie behind a link.
            alike = (path for path in self.state.recent if os.path.basename(path) in names)
            paths |= {p for p in alike if os.path.realpath(self.state.roots.locate(p)) in found}
        return paths

    def _changes(self, look: Callable[[FolderIndex], Changes]) -> Changes:
        changes = look(self._indexes[""])
        if output := self._indexes.get(f"{OUTPUT}/"):
            for path, entry in look(output).items():
                changes[f"{OUTPUT}/{path}"] = entry and replace(entry, path=f"{OUTPUT}/{path}")
        return changes

    def _resume(self, restored: Restored) -> None:
        checkpoint, state = restored.checkpoint, self.state
        origins = defaultdict(set)
        for entry in state.files.values():
            origins[entry.origin].add(entry.path)
        # Respot 0.1.0 did not mark the save's files.
        members = origins[SAVE] or {p for p in state.files if is_under(p, {checkpoint.name})}
        files = frozenset(path for path in members if state.files[path].kind == "file")
        snapshot = Snapshot(state.roots, dict(state.files), {}, {})
        step = None if checkpoint.is_label else checkpoint.step
        save = Save(checkpoint.name, files, snapshot, checkpoint.written, step)
        save = replace(save, others=Others(frozenset(origins[NAMED])))
        save = placed(
            replace(save, is_announced=checkpoint.is_announced),
            checkpoint.within or checkpoint.name,
        )
        is_label, series = checkpoint.is_label, checkpoint.series or save.series
        self.finder.resume(replace(save, step=checkpoint.step, is_label=is_label, series=series))
