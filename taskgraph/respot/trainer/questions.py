"""How a script learns from the entrypoint what the store knows of its runs and loggers."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from respot.trainer import channel

SAVED = "wandb-saved"  # a file: when the trainer finished the newest checkpoint in the store
VERDICT = "resume"  # a file: the worst verdict on any of the task's resumes


def ask(event: str, seconds: float, **fields: object) -> Any:
    """None if no answer comes."""
    name, deadline = f"answer-{os.urandom(6).hex()}", time.monotonic() + seconds
    channel.send(event, **fields, reply=name, pid=os.getpid())
    while time.monotonic() < deadline:
        if (found := read(name)) is not None:
            Path(os.environ[channel.FOLDER_VARIABLE], name).unlink(missing_ok=True)
            return found[0]
        time.sleep(0.01)
    return None


def read(name: str) -> Any:
    """The answer in a list, once there is one."""
    with suppress(OSError, ValueError):
        return json.loads(Path(os.environ[channel.FOLDER_VARIABLE], name).read_bytes())
    return None


def answer(folder: Path, name: str, value: object) -> None:
    (folder / f"{name}.tmp").write_text(json.dumps([value], default=vars))
    (folder / f"{name}.tmp").replace(folder / name)
