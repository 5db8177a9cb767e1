"""A callback's line to the entrypoint. Standard library only."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from respot.trainer import channel, vote
from respot.trainer.channel import Message, warn
from respot.trainer.process import this_process


def open_client(format: str, folder: Path | None, has_own_logger: bool) -> CallbackClient | None:
    """None outside respot, and for a trainer that saves where respot would not look."""
    if channel.FOLDER_VARIABLE not in os.environ:
        return None
    client = CallbackClient(has_own_logger)
    if folder and client.name_of(folder) is None:
        warn(f"the trainer saves in {folder}, outside the checkpoint folder {client.folder}")
        return None
    client.begin(format)
    return client


class CallbackClient:
    """Every rank has one, and makes the same calls."""

    def __init__(self, has_own_logger: bool) -> None:
        self._process = this_process()
        self.folder = self._process.home.checkpoints
        self._sends_rows = not (has_own_logger or getattr(sys.modules.get("wandb"), "run", None))
        self._saved_at = time.monotonic()

    def begin(self, format: str) -> None:
        self._send(Message.HOOKED, format=format)
        self._leave_if_noticed()

    def end(self) -> None:
        """What follows the training cannot save, so a notice is to stop it at once."""
        self._send(Message.UNHOOKED)
        self._leave_if_noticed()

    def name_of(self, path: Path) -> str | None:
        """Its path from the checkpoint folder, where a link may lead on to another disk."""
        path, folder = Path(os.path.abspath(path)), os.path.realpath(self.folder)
        for start in (path, *path.parents):
            if (real := Path(os.path.realpath(start))).is_relative_to(folder):
                return str(real.relative_to(folder) / path.relative_to(start))
        return None

    def stepped(self, step: int) -> None:
        self._send(Message.STEP, step=step, role=self._process.name or "main")

    def log(self, metrics: Mapping[str, object], step: int) -> None:
        if metrics and self._sends_rows:
            self._process.log(metrics, step)

    def should_save(self) -> bool:
        return self._process.should_save(self._saved_at)

    def saved(self, path: Path, step: int, began: float) -> None:
        """Say that a checkpoint is one to resume from, once every rank has written its part."""
        vote.highest(0)
        self._saved_at = time.monotonic()
        seconds = self._saved_at - began
        channel.announce(Message.SAVED, name=self.name_of(path), step=step, seconds=seconds)
        self._leave_if_noticed()  # Last, as a launcher ends the other ranks when one leaves.

    def _leave_if_noticed(self) -> None:
        noticed, _ = self._process.vote()
        if noticed:  # After a plain stop the script would go on, and export half a model.
            raise SystemExit(channel.INTERRUPTED)

    def _send(self, event: str, **fields: object) -> None:
        channel.send(event, **fields, pid=os.getpid())
