"""Keeps the record of which project files the task's Python processes have read."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from respot.attempt.context import Context, Fields, Handlers
from respot.base.errors import name_some
from respot.journal.records import State
from respot.store.api import Store
from respot.store.inputs import project_copy, read_files
from respot.trainer.channel import Message


class Reads:
    def __init__(self, store: Store, state: State) -> None:
        self._store, self._key, self._name = store, state.key, state.read
        self._stored: Mapping[str, str] = {}  # Both have a checksum for each path.
        self._read: dict[str, str] = {}
        self._lock = threading.Lock()

    def follow(self, context: Context, project: Path, hurry: Callable[[], None]) -> Handlers:
        """Names those that have changed since earlier attempts read them."""
        claim, code = context.claim, context.settings.code
        listing = project_copy.require_code(claim.store, code) if code else []
        checksums = {entry.path: entry.checksum for entry in listing if entry.kind == "file"}
        before = read_files.get(claim.store, claim.state) if code else {}
        with self._lock:
            self._stored, self._read = before, {p: checksums[p] for p in before if p in checksums}
        changed = read_files.changed(before, checksums.get)
        if changed and claim.state.checkpoints and not claim.node:
            context.console.warn(
                f"{name_some(changed)} changed since {claim.state.checkpoint} was trained with it. "
                "The task resumes; to start afresh, use `--if-exists override`"
            )

        def note(message: Fields) -> None:
            real = os.path.realpath(os.fsdecode(bytes.fromhex(message["path"])))
            path = os.path.relpath(real, project.resolve())
            if path in checksums and self._stored.get(path) != checksums[path]:
                self._read[path] = checksums[path]
                hurry()  # A second submission goes by the record.

        return {Message.READ: note}

    def store(self) -> str:
        """Store the record, and give its name."""
        with self._lock:
            if (read := dict(self._read)) != self._stored:
                self._name, self._stored = read_files.put(self._store, self._key, read), read
            return self._name

    def record(self, state: State) -> State:
        """For a state that is about to be written."""
        return replace(state, read=self.store())
