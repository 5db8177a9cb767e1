"""A command can exit 0 though its trainer has died, as behind a pipe in a script file."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from respot.attempt.context import Fields, Handlers
from respot.formats.checkpoints import holds_weights
from respot.journal.records import Outcome
from respot.journal.retries import KILLED, Ending, Exit
from respot.trainer.channel import Message


@dataclass
class _Python:
    name: str
    is_piped: bool
    end: Fields | None = None


class HiddenEnds:
    """It hears from the Python processes that the command's shells start."""

    def __init__(self, channel: Path) -> None:
        self._channel = channel
        self._all: dict[str, _Python] = {}  # in the order of their starts
        self._trained = self._saved = ""  # the last that was known to train; that, or wrote weights
        self.handlers: Handlers = {
            Message.PYTHON: self._begins,
            Message.PYTHON_ENDS: self._ends,
            Message.TRAINS: self._trains,
        }

    def failure(self, running: Collection[int]) -> Ending | None:
        """How the process that trained last has died, if it has.

        Where none has got as far as training, the last one that wrote into a pipe stands for it.
        """
        piped = [name for name, python in self._all.items() if python.is_piped]
        for name in filter(None, (self._saved, self._trained)) if self._saved else piped[-1:]:
            python = self._all[name]
            if python.end is None and int(name.partition("-")[0]) in running:
                continue
            if python.end and python.end["is_cut"] and not self._saved:
                continue
            if death := self._death(name, python.end):
                how, code = death
                reason = f"{python.name} {how}, though the command exited with 0"
                return Ending(Outcome.FAILED, reason, code)
        return None

    def _death(self, name: str, end: Fields | None) -> tuple[str, int] | None:
        if end is None:
            return "was killed", KILLED
        if end["error"]:
            return f"ended with {_text(end['error'])}", Exit.FAILED
        code = end["code"] % 256
        with suppress(OSError, IndexError):  # Only one that writes into a pipe leaves its status.
            code = (self._channel / f"exit-{name}").read_bytes()[0]
        return (f"exited with {code}", code) if code else None

    def _begins(self, message: Fields) -> None:
        name = _text(message["name"])
        shown = f"python {name}".strip() if name[:1] in "-" else os.path.basename(name)
        self._all[message["id"]] = _Python(shown, bool(message["is_piped"]))

    def _ends(self, message: Fields) -> None:
        if python := self._all.get(message["id"]):
            python.end = message

    def _trains(self, message: Fields) -> None:
        if (name := message["id"]) not in self._all:
            return
        if "path" not in message:
            self._trained = self._saved = name
        elif holds_weights(_text(message["path"])):
            self._saved = name


def _text(hexadecimal: str) -> str:
    return os.fsdecode(bytes.fromhex(hexadecimal))
