"""What passes between the entrypoint and `respot.current()` inside its command.

The channel is a private folder. The command appends JSON lines to one file, which never blocks
it and outlives its crash. When the disk is full they spill into a named pipe. The entrypoint gives
a notice by setting the one byte of another file, which the command maps into its memory. Only
after a save does the command wait for an answer.
"""

from __future__ import annotations

import functools
import json
import mmap
import os
import re
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from respot.trainer import respot_exits

FOLDER_VARIABLE = "RESPOT_CHANNEL"
EVERY_VARIABLE = "RESPOT_EVERY"
RANKS_VARIABLE = "RESPOT_RANKS"
WANDB_VARIABLE = "RESPOT_WANDB"
HOOK_VARIABLE = "RESPOT_HOOKS"  # for sitecustomize, words of the form MODULE:OURS:FUNCTION
KEY_VARIABLE = "RESPOT_KEY"
EDITION_VARIABLE = "RESPOT_EDITION"  # It changes with the key, the command and the project copy.
ATTEMPT_VARIABLE = "RESPOT_ATTEMPT"
CHECKPOINTS_VARIABLE = "RESPOT_CHECKPOINT_DIR"
OUTPUT_VARIABLE = "RESPOT_OUTPUT_DIR"
RESUME_VARIABLE = "RESPOT_RESUME_FROM"
RESUME_ARGS_VARIABLE = "RESPOT_HAS_RESUME_ARGS"
TRACE_VARIABLE = "RESPOT_TRACE"  # a file, in which a drill follows the steps and saves
DRILL_VARIABLE = "RESPOT_DRILL"  # It asks for a witness of each optimizer step.
LEDGER_VARIABLE = "RESPOT_LEDGER"  # of a checkpoint folder that outlives the attempt
PROJECT_VARIABLE = "RESPOT_PROJECT"  # for sitecustomize, the folder in which it reports reads
FILES = EVENTS, SPILL, NOTICE, READ = "events.jsonl", "spill", "notice", "read"
# In READ: how much of the events the entrypoint has acted on, and how often on the spilled ones.
PROGRESS = struct.Struct("<QQ")
EVERY = struct.Struct("<16xd")  # in READ, after that: what `auto` has chosen, or 0
SAVES_SEEN = EVERY.size  # in READ, its last byte: it changes when the folder shows a save
FETCHING = "fetching"  # a file that is there until the earlier saves are back
FLAGGED = 255  # in NOTICE, until the number of the signal that respot itself sends, if it does
STAGES = "respot-stages.json"  # a hook's record of them, in the checkpoint folder
STAGE_COPIES = "respot-stage-"  # and its number: the folder for what a stage needs and might lose
LINE_START = b'{"event":"'

INTERRUPTED = 75  # how a trainer exits after its last save

RowWriter = Callable[[int, dict[str, object]], None]
_LONGEST_WAIT = 10.0
_ROW = '"row":'
before_saves: list[Callable[[], None]] = []  # Each makes a logger write what it holds back.


class Message:
    """What a line's `event` can be, and the fields that come with it."""

    ROW = "row"  # role, row
    COPIED = "copied"  # token: an own loop's save is of this moment, and is yet to be written
    CHECKPOINT = "checkpoint"  # step, seconds, and with a token the seconds behind: it has saved
    HEARTBEAT = "heartbeat"  # role, state
    OUTPUT = "output"  # role, text
    WARNING = "warning"  # text
    WANDB_OPENING = "wandb opening"  # pid, reply, role, id, is_own, place, marks: which run?
    WANDB_PAST = "wandb past"  # pid, reply, slot, curve, next_line, is_shared: what has it had?
    WANDB_OPENED = "wandb opened"  # id, and changes to its record or finished (when) and pid
    WANDB_FOLDER = "wandb folder"  # id, folder, is_offline
    WANDB_GIVEN = "wandb given"  # id, values: of its summary and config, or none after a file
    WANDB_WAIT = "wandb wait"  # pid, crashed
    WANDB_DONE = "wandb done"  # pid
    WANDB_STOPPED = "wandb stopped"  # was_set
    LOGGER = "logger"  # pid, reply, and to keep a choice its name and value: what was chosen?
    LISTENING = "listening"  # pid, asks (when to save): an own loop will see a notice
    HOOKED = "hooked"  # pid, format: a callback will
    UNHOOKED = "unhooked"  # pid, and `rearranged` if it has only moved earlier saves
    STEP = "step"  # step, role
    SAVED = "saved"  # name, step, seconds, stage, named, earlier, outdone: a callback has saved
    OPTIMIZER = "optimizer"  # pid, count, wrote, size: one waits to take a step
    WITNESS = "witness"  # values, and a save's name and step or a resume's follows_settings
    DIFFERS = "differs"  # what, before, now, is_asked
    TRACED = "traced"  # values: a witness of any optimizer step, in a drill
    WAITING = "waiting"  # for the earlier saves, or on its way back through its data
    RANKS = "ranks"  # count
    READ = "read"  # path (in hexadecimal): a Python process has opened a project file
    PYTHON = "python"  # id, name, is_piped: a shell has started one. See `respot_exits`.
    PYTHON_ENDS = "python ends"  # id, error, code, is_cut
    TRAINS = "trains"  # id, and a path if it has only written that
    NOTICED = "noticed"  # Another node has a notice.


def checkpoint_address() -> str:
    """The bucket's address that the command saves to, if it does."""
    folder = os.environ.get(CHECKPOINTS_VARIABLE, "")
    return folder if "://" in folder else ""


def checkpoint_name(step: int) -> str:
    """The folder that `task.checkpoint(step)` makes."""
    return f"step-{step}"


def checkpoint_step(name: str) -> int | None:
    """The step of a folder that `task.checkpoint` made, and None for any other name."""
    match = re.fullmatch(r"step-([0-9]+)", name)
    return int(match[1]) if match else None


class Ends(NamedTuple):
    """The command's."""

    events: int
    spill: int
    notice: mmap.mmap
    read: int


def send(event: str, **fields: object) -> None:
    """Outside respot nobody listens, and it does nothing."""
    if ends := open_ends():
        append_line(ends.events, {"event": event, **fields})


def announce(event: str, **fields: object) -> None:
    """Send word of a save, and wait until the files beside it have been noted as they are now."""
    for flush in (
        before_saves if event in (Message.SAVED, Message.CHECKPOINT, Message.COPIED) else ()
    ):
        with suppress(Exception):  # No save fails for a logger, which will say so itself.
            flush()
    send(event, **fields)
    if not (ends := open_ends()):
        return

    def progress() -> tuple[int, ...]:
        return PROGRESS.unpack(os.pread(ends.read, PROGRESS.size, 0))

    if os.path.sameopenfile(ends.events, ends.spill):
        field, due = 1, progress()[1] + 2  # The round that is going on may have missed it.
    else:
        field, due = 0, os.lseek(ends.events, 0, os.SEEK_CUR)
    deadline = time.monotonic() + _LONGEST_WAIT
    while progress()[field] < due and time.monotonic() < deadline:
        time.sleep(0.001)


def report_training() -> None:
    """If this process dies, the task is then not done, whatever a shell makes of that."""
    if name := os.environ.get(respot_exits.VARIABLE):
        send(Message.TRAINS, id=name)


def report_optimizers(module: Any) -> None:
    """For `torch.optim.optimizer`. A trainer may well die before its first save."""
    plain = module.Optimizer.__init__

    @functools.wraps(plain)
    def make(*arguments: Any, **named: Any) -> None:
        report_training()
        plain(*arguments, **named)

    module.Optimizer.__init__ = make


def declare_own(step: int, *names: str) -> None:
    """Before a save that only respot wants, so that it can clear that up after a kill."""
    if ledger := os.environ.get(LEDGER_VARIABLE):
        with suppress(OSError), open(ledger, "ab", buffering=0) as file:  # It then stays.
            file.write(line_of({"own": dict.fromkeys(names, step)}))


@functools.cache
def open_ends() -> Ends | None:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    paths, deadline = [os.path.join(folder, name) for name in FILES], time.monotonic() + 2
    while not all(map(os.path.exists, paths)) and time.monotonic() < deadline:
        time.sleep(0.01)  # The entrypoint makes them again, once they have been cleaned away.
    events, spill, notice, read = (os.open(path, os.O_RDWR | os.O_APPEND) for path in paths)
    return Ends(events, spill, mmap.mmap(notice, 1, access=mmap.ACCESS_READ), read)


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


def step_writer(descriptor: int, role: str) -> Callable[[int], None]:
    """As `send` would write a step, in a fraction of the time."""
    start = line_of({"event": Message.STEP, "role": role})[:-2]
    return lambda step: _append(descriptor, b'%s,"step":%d}\n' % (start, step))


def row_in(event: bytes) -> bytes:
    """The line of the row in an event's line."""
    return event.partition(_ROW.encode())[2][:-2] + b"\n"


def append_line(descriptor: int, value: object) -> None:
    _append(descriptor, line_of(value))


def _append(descriptor: int, line: bytes) -> None:
    while line:
        try:  # One write to a file in append mode: lines of several processes never interleave.
            written = os.write(descriptor, line)
        except OSError:
            if not _spill(descriptor):
                raise
        else:
            if written == len(line) or not _spill(descriptor):
                line = line[written:]


def _spill(descriptor: int) -> bool:
    """The disk is full, so the events go to the pipe: for good, to keep their order."""
    ends = open_ends()
    if not ends or descriptor != ends.events or os.path.sameopenfile(descriptor, ends.spill):
        return False
    os.dup2(ends.spill, descriptor, inheritable=False)
    return True
