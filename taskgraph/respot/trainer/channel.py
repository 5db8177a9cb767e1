"""What passes between the entrypoint and `respot.current()` inside its command.

The channel is a private folder. The command appends JSON lines to one file, which never blocks
it and outlives its crash. The entrypoint gives a notice by setting the one byte of another, which
the command maps into its memory. Only after a save does the command wait for an answer.
"""

from __future__ import annotations

import functools
import json
import os
import re
import time
from collections.abc import Callable

FOLDER_VARIABLE = "RESPOT_CHANNEL"
EVERY_VARIABLE = "RESPOT_EVERY"
RANKS_VARIABLE = "RESPOT_RANKS"
WANDB_VARIABLE = "RESPOT_WANDB"
HOOK_VARIABLE = "RESPOT_HOOKS"  # for sitecustomize, words of the form MODULE:OURS:FUNCTION
KEY_VARIABLE = "RESPOT_KEY"
ATTEMPT_VARIABLE = "RESPOT_ATTEMPT"
CHECKPOINTS_VARIABLE = "RESPOT_CHECKPOINT_DIR"
OUTPUT_VARIABLE = "RESPOT_OUTPUT_DIR"
RESUME_VARIABLE = "RESPOT_RESUME_FROM"
TRACE_VARIABLE = "RESPOT_TRACE"  # a file, in which a drill follows the steps and saves
EVENTS = "events.jsonl"
NOTICE = "notice"
READ = "read"  # how much of the events the entrypoint has acted on, in 8 bytes

INTERRUPTED = 75  # how a trainer exits after its last save

RowWriter = Callable[[int, dict[str, object]], None]
_LONGEST_WAIT = 10.0
_ROW = '"row":'


class Message:
    """What a line's `event` can be, and the fields that come with it."""

    ROW = "row"  # role, row
    CHECKPOINT = "checkpoint"  # step, seconds: an own loop has saved
    HEARTBEAT = "heartbeat"  # role, state
    OUTPUT = "output"  # role, text
    WARNING = "warning"  # text
    WANDB_OPENED = "wandb opened"  # pid, slot, id
    WANDB_OFFLINE = "wandb offline"  # pid, folder
    WANDB_WAIT = "wandb wait"  # pid, crashed
    WANDB_DONE = "wandb done"  # pid
    LISTENING = "listening"  # pid, asks (when to save): an own loop will see a notice
    HOOKED = "hooked"  # pid, format: a callback will
    UNHOOKED = "unhooked"  # pid
    STEP = "step"  # pid, step, role
    SAVED = "saved"  # pid, name, step, seconds: a callback has saved
    RANKS = "ranks"  # count
    NOTICED = "noticed"  # Another node has a notice.


def checkpoint_name(step: int) -> str:
    """The folder that `task.checkpoint(step)` makes."""
    return f"step-{step}"


def checkpoint_step(name: str) -> int | None:
    """The step of a folder that `task.checkpoint` made, and None for any other name."""
    match = re.fullmatch(r"step-([0-9]+)", name)
    return int(match[1]) if match else None


def send(event: str, **fields: object) -> None:
    """Outside respot nobody listens, and it does nothing."""
    if (descriptor := open_events()) is not None:
        append_line(descriptor, {"event": event, **fields})


def announce(event: str, **fields: object) -> None:
    """Send word of a save, and wait until the files beside it have been noted as they are now."""
    send(event, **fields)
    if (descriptor := open_events()) is not None:
        end, deadline = os.lseek(descriptor, 0, os.SEEK_CUR), time.monotonic() + _LONGEST_WAIT
        with open(os.path.join(os.environ[FOLDER_VARIABLE], READ), "rb") as file:
            while time.monotonic() < deadline:
                if int.from_bytes(os.pread(file.fileno(), 8, 0), "little") >= end:
                    return
                time.sleep(0.001)


@functools.cache
def open_events() -> int | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return os.open(os.path.join(folder, EVENTS), os.O_WRONLY | os.O_APPEND) if folder else None


def warn(text: str) -> None:
    send(Message.WARNING, text=text)


def _plain(value: object) -> object:
    """Tensors and arrays become numbers. No metric is worth a crash, so the rest become text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


_JSON = json.JSONEncoder(separators=(",", ":"), default=_plain, skipkeys=True, check_circular=False)


def line_of(value: object) -> bytes:
    return (_JSON.encode(value) + "\n").encode()


def row_writer(descriptor: int, role: str, sender: str | None = None) -> RowWriter:
    """Appends rows: bare or, with a `sender`, as events. All that can be is worked out once."""
    start = f'{{"event":"{Message.ROW}","role":{_JSON.encode(sender)},{_ROW}' if sender else ""
    end = (f',"role":{_JSON.encode(role)}' if role else "") + ("}}\n" if sender else "}\n")

    def write(step: int, metrics: dict[str, object]) -> None:
        now = str(time.time_ns())  # Printing a float takes four times as long.
        row = f'{{"step":{step},"time":{now[:-9] or 0}.{now[-9:-3]},"metrics":'
        _append(descriptor, f"{start}{row}{_JSON.encode(metrics)}{end}".encode())

    return write


def row_in(event: bytes) -> bytes:
    """The line of the row in an event's line."""
    return event.partition(_ROW.encode())[2][:-2] + b"\n"


def append_line(descriptor: int, value: object) -> None:
    _append(descriptor, line_of(value))


def _append(descriptor: int, line: bytes) -> None:
    # One write to a file in append mode: lines of several processes never interleave.
    while line:
        line = line[os.write(descriptor, line) :]
