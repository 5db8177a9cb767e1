"""The entrypoint's end of the channel to `respot.current()`."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from respot import channel
from respot.attempt.own_saves import OwnSaves
from respot.attempt.recorder import Recorder


class Events:
    def __init__(self, scratch: Path, recorder: Recorder, saves: OwnSaves) -> None:
        self.listeners: set[int] = set()  # processes that will see the notice flag
        self.is_own_loop = False  # The command resumes or saves through `respot.current()`.
        self.last_event = time.monotonic()
        self.training = False  # True from the first row or checkpoint
        self._scratch = scratch
        self._recorder = recorder
        self._saves = saves
        self._offset = 0
        self._rows: list[str] = []
        (scratch / channel.EVENTS).touch()

    def give_notice(self) -> None:
        (self._scratch / channel.NOTICE).touch()

    def drain(self) -> None:
        """Act on all that the command has reported."""
        with open(self._scratch / channel.EVENTS, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self.last_event = time.monotonic()
                with suppress(ValueError):  # A writer was killed in the middle of a line.
                    self._handle(json.loads(line))
                if len(self._rows) >= 1000:
                    self._keep_rows()
        self._keep_rows()

    def _handle(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "row":
                self.training = True
                self._rows.append(json.dumps(event["row"], separators=(",", ":")) + "\n")
                self._recorder.step = event["row"]["step"]
            case "checkpoint":
                self.training = self.is_own_loop = True
                self._keep_rows()
                self._saves.saved(event["step"], event["seconds"])
            case "heartbeat":
                role = {"time": time.time(), "state": event["state"]}
                self._recorder.roles[str(event["role"])] = role
            case "listening":
                self.is_own_loop = True
                self.listeners.add(event["pid"])

    def _keep_rows(self) -> None:
        if self._rows:
            self._recorder.rows.append("".join(self._rows).encode())
            self._rows.clear()
