"""What says that a checkpoint is complete."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from respot.files.listing import Listing


class Save(NamedTuple):
    """A complete checkpoint in the checkpoint folder, with its companions."""

    name: str
    step: int | None
    listing: Listing
    seconds: float  # that the command took to write it
    is_settled: bool = False  # The ranks have said that they are all done with it.
    is_everywhere: bool = False  # Every node has its folder.


class CheckpointSource(Protocol):
    def poll(self) -> Save | None:
        """The newest complete one, once."""

    def is_between_saves(self) -> bool:
        """With the trainer frozen: whether SIGTERM would spoil nothing."""
        return True

    def finish(self, *, clean_exit: bool, finished: bool) -> Save | None:
        """The last one, once every process of the command has gone."""
        return self.poll()

    def older_checkpoints(self) -> set[str]:
        """The paths that a finished task does not pass on."""
