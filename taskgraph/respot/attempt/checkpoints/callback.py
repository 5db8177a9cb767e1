"""A framework's callback says which checkpoints are places to resume from."""

from __future__ import annotations

from respot.attempt.checkpoints.source import CheckpointSource, Save
from respot.attempt.checkpoints.watched_folder import WatchedFolderSource
from respot.files.listing import is_under, select
from respot.formats.checkpoints import parse_format
from respot.formats.folder_scan import Candidate


class CallbackSource(CheckpointSource):
    def __init__(self, folder: WatchedFolderSource, format: str) -> None:
        self._folder = folder
        self._save: Save | None = None
        folder.read_as(parse_format(format))

    def saved(self, name: str, step: int, seconds: float) -> None:
        view = self._folder.scan()
        candidate = Candidate(name, step, select(view.listing, [name]))
        if candidate.members and not self._folder.is_behind(candidate):
            # The trainer has gone on, and may be in the middle of a later companion.
            newest = max(entry.modified for entry in candidate.members)
            entries = view.with_companions(candidate)
            later = {e.path for e in entries if e.modified > newest and e.path.endswith(".ckpt")}
            entries = [entry for entry in entries if not is_under(entry.path, later)]
            self._folder.remember(candidate, entries)
            self._save = Save(name, step, entries, seconds, is_settled=True)

    def poll(self) -> Save | None:
        save, self._save = self._save, None
        return save

    def older_checkpoints(self) -> set[str]:
        return self._folder.older_checkpoints()
