"""What says that a checkpoint is complete."""

from __future__ import annotations

from typing import Protocol

from respot.formats.contents import Save


class CheckpointSource(Protocol):
    def poll(self) -> Save | None:
        """The newest complete one, once."""

    def is_between_saves(self) -> bool:
        """With the trainer frozen: whether SIGTERM would spoil nothing."""
        return True

    def finish(self, *, clean_exit: bool, finished: bool) -> Save | None:
        """The last one, once every process of the command has gone."""
        return self.poll()
