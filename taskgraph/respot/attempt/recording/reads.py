"""Keeps the record of which project files the task's Python processes have read."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from respot.attempt.context import Context, Fields, Handlers
from respot.base.errors import name_some
from respot.journal.records import State
from respot.store.inputs import project_copy, read_files
from respot.trainer.channel import Message


class Reads:
    def __init__(self, context: Context, project: Path, hurry: Callable[[], None]) -> None:
        """Names those that have changed since earlier attempts read them."""
        claim, code = context.claim, context.settings.code
        self._store, self._project, self._hurry = claim.store, project, hurry
        listing = project_copy.require_code(claim.store, code) if code else []
        self._checksums = {entry.path: entry.checksum for entry in listing if entry.kind == "file"}
        self._stored = before = read_files.get(claim.store, claim.state) if code else {}
        self._key, self._name, self._lock = claim.key, claim.state.read, threading.Lock()
        self._paths = [path for path in before if path in self._checksums]
        changed = read_files.changed(before, self._checksums.get)
        if changed and claim.state.checkpoints and not claim.node:
            context.console.warn(
                f"{name_some(changed)} changed since {claim.state.checkpoint} was trained with it. "
                "The task resumes; to start afresh, use `--if-exists override`"
            )
        self.handlers: Handlers = {Message.READ: self._note}

    def store(self) -> str:
        """Store the record, and give its name."""
        with self._lock:
            read = {path: self._checksums[path] for path in list(self._paths)}
            if read != self._stored:
                self._name, self._stored = read_files.put(self._store, self._key, read), read
            return self._name

    def record(self, state: State) -> State:
        """For a state that is about to be written."""
        return replace(state, read=self.store())

    def _note(self, message: Fields) -> None:
        real = os.path.realpath(os.fsdecode(bytes.fromhex(message["path"])))
        path = os.path.relpath(real, self._project.resolve())
        if path in self._checksums and self._stored.get(path) != self._checksums[path]:
            self._paths.append(path)
            self._hurry()  # A second submission goes by the record.
