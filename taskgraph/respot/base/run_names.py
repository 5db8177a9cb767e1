"""The names and ids of a task's runs, in any tracker."""

from __future__ import annotations

import hashlib
import os
from typing import NamedTuple


class RunName(NamedTuple):
    """One of a task's runs. No run has two writers, so the script and the sender differ."""

    base: str  # the task's run id
    role: str  # "" unless each rank or role has its own
    attempt: int | None  # None unless each attempt has its own
    from_sender: bool
    number: int = 1  # A script may make several, one after the other.

    @classmethod
    def of(cls, base: str, slot: str) -> RunName:
        writer, attempt, role = [*slot.split(".", 2), "", ""][:3]
        kind, _, number = writer.partition("-")
        return cls(
            base, role, int(attempt) if attempt else None, kind == "sender", int(number or 1)
        )

    @property
    def curve(self) -> str:
        """The role under which the store has its rows."""
        return ".".join(filter(None, [self.role, f"run-{self.number}" * (self.number > 1)]))

    @property
    def slot(self) -> str:
        """Names it among the task's runs, whatever its id is by now."""
        writer = "sender" if self.from_sender else "script"
        parts = [writer + f"-{self.number}" * (self.number > 1), self.attempt, self.role or None]
        return ".".join("" if part is None else str(part) for part in parts).rstrip(".")

    @property
    def first_id(self) -> str:
        if self.slot == "script":
            return self.base
        return f"{self.base}-{hashlib.sha256(self.slot.encode()).hexdigest()[:6]}"

    def new_id(self) -> str:
        """For a run that was deleted: W&B refuses its id for good."""
        return f"{self.base}-{os.urandom(3).hex()}"

    def display(self, label: str) -> str:
        return "-".join(
            str(part) for part in (label, self.attempt, self.role) if part not in ("", None)
        )
