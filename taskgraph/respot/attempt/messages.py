"""The entrypoint's end of the channel to `respot.current()`."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from respot.attempt.checkpoints.own_loop import OwnLoopSource
from respot.attempt.checkpoints.watched_folder import WatchedFolderSource
from respot.attempt.console import Console
from respot.attempt.notices import Notices
from respot.attempt.recording.recorder import Recorder
from respot.attempt.recording.script_runs import ScriptRuns
from respot.base import linux
from respot.trainer import channel

_FREE_EVERY = 1 << 20


class TrainerMessages:
    def __init__(
        self,
        scratch: Path,
        recorder: Recorder,
        saves: OwnLoopSource,
        watcher: WatchedFolderSource,
        own_runs: ScriptRuns,
        notices: Notices,
        console: Console,
    ) -> None:
        self.listeners: set[int] = set()  # processes that will see the notice flag
        self.is_own_loop = False  # The command resumes or saves through `respot.current()`.
        self.waiting_for_wandb: set[int] = set()
        self.crashed: tuple[int, float] | None = None  # one of those after an exception, and when
        self.last_event = time.monotonic()
        self._has_saved = False
        self._scratch = scratch
        self._recorder = recorder
        self._saves = saves
        self._watcher = watcher
        self._own_runs = own_runs
        self._notices = notices
        self._console = console
        self._path = scratch / channel.EVENTS
        self._offset = self._freed = 0
        self._rows: list[bytes] = []
        self._path.touch()
        (scratch / channel.NOTICE).write_bytes(b"\0")

    @property
    def is_training(self) -> bool:
        """True from the first row or checkpoint."""
        return self._has_saved or self._recorder.step is not None

    def give_notice(self) -> None:
        with open(self._scratch / channel.NOTICE, "r+b") as file:
            file.write(b"\1")

    def drain(self) -> None:
        """Act on all that the command has reported."""
        if os.stat(self._path).st_size == self._offset:
            return
        with open(self._path, "r+b") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self.last_event = time.monotonic()
                with suppress(ValueError):  # A writer was killed in the middle of a line.
                    self._handle(json.loads(line), line)
                if len(self._rows) >= 1000:
                    self._keep_rows()
            if self._offset - self._freed > _FREE_EVERY:
                linux.free_start(file.fileno(), self._offset)
                self._freed = self._offset
        self._keep_rows()

    def _handle(self, event: dict[str, Any], line: bytes) -> None:
        match event["event"]:
            case "row":
                self._rows.append(channel.row_in(line))
                self._recorder.reach(event["row"]["step"])
                self._recorder.beat(event["role"])
            case "checkpoint":
                self._has_saved = self.is_own_loop = True
                self._keep_rows()
                self._saves.saved(event["step"], event["seconds"])
            case "heartbeat":
                self._recorder.has_heartbeats = True
                self._recorder.beat(str(event["role"]), event["state"])
            case "output":
                self._recorder.keep_output(event["role"], event["text"])
            case "warning":
                self._console.say_once(f"warning: {event['text']}")
            case "wandb opened":
                self._own_runs.opened(event["slot"], event["id"])
            case "wandb offline":
                self._own_runs.offline(Path(event["folder"]))
            case "wandb wait":
                self.waiting_for_wandb.add(event["pid"])
                if event["crashed"]:
                    self.crashed = (event["pid"], time.monotonic())
            case "wandb done":
                self.waiting_for_wandb.discard(event["pid"])
            case "listening":
                self.is_own_loop = True
                self.listeners.add(event["pid"])
            case "hooked":
                self.listeners.add(event["pid"])
                self._watcher.follow_hook(event["format"])
            case "unhooked":
                self.listeners.discard(event["pid"])
            case "step":
                self._recorder.reach(event["step"])
                self._recorder.beat(event["role"])
            case "saved" if event["name"]:
                self._has_saved = True
                self._keep_rows()
                self._watcher.take_announced(event["name"], event["step"], event["seconds"])
            case "ranks":
                self._recorder.count_ranks(event["count"])
            case "noticed":
                self._notices.give("another node has a notice")

    def _keep_rows(self) -> None:
        if self._rows:
            self._recorder.rows.append(b"".join(self._rows))
            self._rows.clear()
