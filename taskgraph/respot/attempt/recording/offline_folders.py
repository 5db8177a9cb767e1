"""Keeps the folders of a script's offline W&B runs in the store."""

from __future__ import annotations

import shutil
from pathlib import Path

from respot.attempt.context import Context
from respot.base import folders
from respot.files.listing import Listing, scan
from respot.store.paths import offline_path
from respot.store.transfers.sending import upload


class OfflineFolders:
    def __init__(self, context: Context) -> None:
        self._claim = context.claim
        self._copy = context.scratch / "offline"
        self._folders: dict[Path, tuple[Listing, int]] = {}  # the last copy, its number

    def add(self, folder: Path) -> None:
        self._folders.setdefault(folder, ([], 0))

    def store(self) -> None:
        for folder in list(self._folders):
            self._store(folder)

    def _store(self, folder: Path) -> None:
        last, number = self._folders[folder]
        listing = scan(folder, skip=lambda path, _: path in ("logs", "tmp"))
        if listing == last:
            return
        store, claim = self._claim.store, self._claim
        prefix = f"{offline_path(claim.key, claim.number)}/{folder.name}"
        try:  # A copy holds still. The log only grows, so any first part of it is valid.
            for entry in (entry for entry in listing if entry.kind == "file"):
                (self._copy / entry.path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder / entry.path, self._copy / entry.path)
            upload(store, f"{prefix}/{number:06}", self._copy, scan(self._copy))
        finally:
            folders.remove(self._copy)
        self._folders[folder] = (listing, number + 1)
        if number:
            store.delete([found.path for found in store.walk(f"{prefix}/{number - 1:06}")])
