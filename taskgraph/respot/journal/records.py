"""What a journal record holds. Each one carries the task's whole state, and none grows with it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields
from enum import Enum
from typing import Any, TypeVar


class Outcome(str, Enum):
    """How an attempt ended."""

    DONE = "done"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    STALLED = "stalled"
    TIMED_OUT = "timed out"
    SETUP_ERROR = "set-up error"
    MOVED = "moved"
    GAVE_UP = "gave up"


@dataclass(frozen=True)
class FileSet:
    """A set of files in the store, pinned by the checksum of their listing."""

    path: str
    checksum: str
    content: str  # the same for the same files, wherever they lie
    size: int


@dataclass(frozen=True)
class Checkpoint:
    name: str
    step: int | None
    attempt: int
    time: float
    files: FileSet
    written: float = 0  # when the trainer finished it
    ranks: int | None = None

    def __str__(self) -> str:
        return self.name if self.step is None else f"step {self.step}"


def position(checkpoint: Checkpoint | None) -> int | str | None:
    """Its step or, where that is unknown, its name."""
    if checkpoint is None:
        return None
    return checkpoint.name if checkpoint.step is None else checkpoint.step


@dataclass(frozen=True)
class Claimant:
    """Who runs an attempt."""

    orchestrator_id: str  # a Pod's name, a Taskcluster run, a host
    machine: str  # equal for two processes only if they can see each other
    pid: int
    born: float  # with `pid`, names one process for good
    job: str = ""  # the orchestrator's id for what started it, such as a Job's UID


@dataclass(frozen=True)
class End:
    outcome: Outcome
    exit_code: int  # the entrypoint's
    reason: str
    time: float


@dataclass(frozen=True)
class Attempt:
    number: int
    claimant: Claimant
    started: float
    wandb_id: str
    previous: int | None  # the record that has the last word on the attempt before
    resumed: Checkpoint | None = None
    saved: Checkpoint | None = None
    progressed: bool = False
    end: End | None = None  # None while it runs, and for good if it was killed
    ready: float = 0  # when its command started; recorded along with whatever comes next
    gone: bool = False  # Its orchestrator knows that it was killed.
    gang: tuple[str, ...] = ()  # with several nodes, the nonce of each


@dataclass(frozen=True)
class Origin:
    """The key whose checkpoint and W&B run this one took over."""

    key: str
    record: int  # in that key's journal
    first_key: str  # of the whole chain


@dataclass(frozen=True)
class State:
    """All that is known of a key."""

    key: str
    label: str = ""
    wandb_id: str = ""
    origin: Origin | None = None
    began: float = 0  # when its first attempt did
    inputs: str = ""  # digest of what it read
    code: str = ""  # the project copy that it began with
    next_attempt: int = 0
    attempt: Attempt | None = None
    checkpoints: tuple[Checkpoint, ...] = ()  # oldest first
    lent: tuple[Checkpoint, ...] = ()  # to keys that continue this one; kept for good
    highest_step: int | None = None
    failures: int = 0  # since the last progress
    interruptions: int = 0  # in a row, without progress
    failed: bool = False  # for good, until the next submission
    output: FileSet | None = None
    cancelled: bool = False  # until the next submission, like the two below
    on_demand: bool = False
    note: str = ""  # from reconcile: why it failed, or cannot start
    faulted: str = ""  # the last job whose failure reconcile has counted

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.checkpoints[-1] if self.checkpoints else None

    @property
    def reason(self) -> str:
        """Why it has failed."""
        return self.note or (self.attempt.end.reason if self.attempt and self.attempt.end else "")

    @property
    def bundles(self) -> list[FileSet]:
        """All the files that must stay in the store."""
        kept = [checkpoint.files for checkpoint in (*self.checkpoints, *self.lent)]
        return [*kept, self.output] if self.output else kept


@dataclass(frozen=True)
class Record:
    number: int
    event: str
    nonce: str
    time: float
    state: State


def encode(record: Record) -> bytes:
    return json.dumps(asdict(record), indent=1).encode() + b"\n"


def decode(data: bytes) -> Record:
    """Raises ValueError for anything that is not a record."""
    try:
        return _build(Record, json.loads(data))
    except (TypeError, AttributeError) as error:
        raise ValueError(str(error)) from None


_Value = TypeVar("_Value")
_NESTED: dict[str, type[Any]] = {
    "State": State,
    "Attempt | None": Attempt,
    "Claimant": Claimant,
    "Origin | None": Origin,
    "End | None": End,
    "Checkpoint | None": Checkpoint,
    "Bundle": FileSet,
    "Bundle | None": FileSet,
}


def _build(kind: type[_Value], data: dict[str, Any]) -> _Value:
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name not in data.keys():  # noqa: SIM118 (a list must not pass for a record)
            continue
        value = data[field.name]
        if field.type == "Outcome":
            value = Outcome(value)
        elif field.type == "tuple[Checkpoint, ...]":
            value = tuple(_build(Checkpoint, item) for item in value)
        elif field.type == "tuple[str, ...]":
            value = tuple(value)
        elif field.type in _NESTED and value is not None:
            value = _build(_NESTED[field.type], value)
        values[field.name] = value
    return kind(**values)
