"""What passes between the entrypoint and `respot.current()` inside its command.

The channel is a private folder. The command appends JSON lines to one file, which never blocks
it and outlives its crash. The entrypoint gives a notice by creating another.
"""

from __future__ import annotations

import re

FOLDER_VARIABLE = "RESPOT_CHANNEL"
EVERY_VARIABLE = "RESPOT_EVERY"
EVENTS = "events.jsonl"
NOTICE = "notice"

DEFAULT_EVERY = 600.0
DEFAULT_KEEP = 3


def checkpoint_name(step: int) -> str:
    """The folder that `task.checkpoint(step)` makes."""
    return f"step-{step}"


def checkpoint_step(name: str) -> int | None:
    """The step of a folder that `task.checkpoint` made, and None for any other name."""
    match = re.fullmatch(r"step-([0-9]+)", name)
    return int(match[1]) if match else None
