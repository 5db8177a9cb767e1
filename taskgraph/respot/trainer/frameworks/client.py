"""A callback's line to the entrypoint. Standard library only."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from respot.trainer import channel, task, vote


def warn(text: str) -> None:
    if folder := os.environ.get(channel.FOLDER_VARIABLE):
        channel.send(folder, {"event": "warning", "text": text})


def open_client(format: str, folder: Path | None, has_own_logger: bool) -> CallbackClient | None:
    """None outside respot, and for a trainer that saves where respot would not look."""
    if channel.FOLDER_VARIABLE not in os.environ:
        return None
    link = CallbackClient(format, has_own_logger)
    if folder and link.name_of(folder) is None:
        warn(f"the trainer saves in {folder}, outside the checkpoint folder {link.folder}")
        return None
    link.begin()
    return link


class CallbackClient:
    """Every rank has one, and makes the same calls."""

    def __init__(self, format: str, has_own_logger: bool) -> None:
        self.folder = Path(os.environ["RESPOT_CHECKPOINT_DIR"])
        self.is_noticed = False
        self._format, self._task = format, task.current()
        self._sends_rows = not (has_own_logger or getattr(sys.modules.get("wandb"), "run", None))
        self._saved_at = time.monotonic()

    def begin(self) -> None:
        self._send(event="hooked", format=self._format)
        self.should_save()
        self.leave_if_noticed()

    def end(self) -> None:
        """What follows the training cannot save, so a notice is to stop it at once."""
        self._send(event="unhooked")
        self.should_save()
        self.leave_if_noticed()

    def name_of(self, path: Path) -> str | None:
        path, folder = Path(os.path.realpath(path)), Path(os.path.realpath(self.folder))
        return str(path.relative_to(folder)) if path.is_relative_to(folder) else None

    def stepped(self, step: int) -> None:
        self._send(event="step", step=step, role=self._task._name or "main")

    def log(self, metrics: Mapping[str, object], step: int) -> None:
        if metrics and self._sends_rows:
            self._task.log(metrics, step)

    def should_save(self) -> bool:
        self.is_noticed, is_due = self._task._vote(
            time.monotonic() - self._saved_at >= self._task._every
        )
        return self.is_noticed or bool(is_due)

    def saved(self, path: Path, step: int, began: float, *, is_first_rank: bool) -> None:
        """Say that a checkpoint is one to resume from, once every rank has written its part."""
        vote.highest(0)
        self._saved_at = time.monotonic()
        name = self.name_of(path) if is_first_rank else None
        self._send(event="saved", name=name, step=step, seconds=self._saved_at - began)
        self.should_save()  # A launcher ends the other ranks when one leaves, so this comes last.
        self.leave_if_noticed()

    def leave_if_noticed(self) -> None:
        if self.is_noticed:  # After a plain stop the script would go on, and export half a model.
            raise SystemExit(channel.INTERRUPTED)

    def _send(self, **event: object) -> None:
        channel.send(os.environ[channel.FOLDER_VARIABLE], {**event, "pid": os.getpid()})
