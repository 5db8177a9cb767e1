"""Keeps in the store what a script's own W&B runs leave: their ids, and their offline folders."""

from __future__ import annotations

import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

from respot.attempt.context import Context, Fields, Handlers
from respot.base import folders
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.listing import Listing, scan
from respot.store import transfer, wandb_runs
from respot.store.paths import offline_path
from respot.trainer.channel import Message

_EVERY = 60.0


class ScriptRuns:
    def __init__(self, context: Context) -> None:
        self._claim = context.claim
        self._copy = context.scratch / "offline"
        self._opened: dict[str, str] = {}
        self._folders: dict[Path, tuple[Listing, int]] = {}  # the last copy, its number
        self._wake = threading.Event()
        self._lock = threading.Lock()
        self.handlers: Handlers = {
            Message.WANDB_OPENED: self._note_opened,
            Message.WANDB_OFFLINE: lambda m: self._folders.setdefault(Path(m["folder"]), ([], 0)),
        }
        threading.Thread(target=self._run, daemon=True).start()

    def flush(self) -> None:
        """Best effort: no task fails for the sake of its tracking."""
        store, base = self._claim.store, self._claim.state.wandb_id
        with self._lock, best_effort("storing the script's W&B runs", RespotError, OSError):
            for slot, run_id in list(self._opened.items()):
                before = wandb_runs.read_opened(store, base).get(slot, wandb_runs.Opened(""))
                if before.id != run_id:
                    opened = replace(before, id=run_id, has_output=False)
                    wandb_runs.write_opened(store, base, slot, opened)
                del self._opened[slot]
            for folder in list(self._folders):
                self._store(folder)

    def _note_opened(self, message: Fields) -> None:
        self._opened[message["slot"]] = message["id"]
        self._wake.set()

    def _run(self) -> None:
        pause = _EVERY
        while True:
            self._wake.wait(pause)
            self._wake.clear()
            began = time.monotonic()
            self.flush()
            # The log is one growing file, which must not take the link from checkpoints.
            pause = max(_EVERY, 50 * (time.monotonic() - began))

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
                shutil.copyfile(folder / entry.path, self._copy / entry.path)
            transfer.upload(store, f"{prefix}/{number:06}", self._copy, scan(self._copy))
        finally:
            folders.remove(self._copy)
        self._folders[folder] = (listing, number + 1)
        if number:
            store.delete([found.path for found in store.walk(f"{prefix}/{number - 1:06}")])
