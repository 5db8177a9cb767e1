"""What says that a checkpoint is complete."""

from __future__ import annotations

from typing import NamedTuple

from respot.files.listing import Listing


class Save(NamedTuple):
    """A complete checkpoint in the checkpoint folder, with its companions."""

    name: str
    step: int | None
    listing: Listing
    seconds: float  # that the command took to write it
    is_settled: bool = False  # The ranks have said that they are all done with it.
    is_everywhere: bool = False  # Every node has its folder.
