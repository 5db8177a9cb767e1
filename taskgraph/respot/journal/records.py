"""What a journal record holds. Each carries the task's whole state, and none of its history."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from respot.base.addresses import is_bucket
from respot.base.errors import name_some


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


# JSON has no NaN, so a value that is not finite is text.
Metrics = Mapping[str, float | str]
BAD, RECOVERED = "bad", "recovered"  # a loss that is not finite; one that has been


@dataclass(frozen=True)
class Extensible:
    """A record that is read, changed and written again. It carries a newer release's fields on."""

    unknown: Mapping[str, Any] = field(
        default_factory=dict, kw_only=True, compare=False, repr=False
    )


@dataclass(frozen=True)
class FileSet(Extensible):
    """A set of files in the store, pinned by the checksum of their listing."""

    path: str
    checksum: str
    content: str  # the same for the same files, wherever they lie
    size: int


@dataclass(frozen=True)
class Checkpoint(Extensible):
    name: str
    step: int | None
    attempt: int
    time: float
    files: FileSet
    written: float = 0  # when the trainer finished it
    ranks: int | None = None
    # Respot 0.1.0 has none of these.
    content: str = ""  # the same for the same save, whatever lies beside it
    within: str = ""  # its own path, where `name` is a folder of several saves
    series: str = ""  # Steps compare only within one.
    is_label: bool = False  # The step was only read from a name.
    is_announced: bool = False  # The trainer said that it was complete.
    is_unread: bool = False  # An attempt could not read it, and went on from an older one.
    save_seconds: float = 0
    upload_seconds: float = 0
    in_bucket: int = 0  # the save's size, where `name` is an address that the trainer has saved to
    lacks: tuple[str, ...] = ()  # the first few of the earlier files that were still on their way
    # What was logged since the one before. It stays the same checkpoint when a late row adds to it.
    metrics: Metrics = field(default_factory=dict, compare=False)
    health: str = field(default="", compare=False)
    # How the trainer stood just before its next update, for a resume to compare. It may come late.
    witness: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def size(self) -> int:
        return self.files.size + self.in_bucket

    @property
    def lack_text(self) -> str:
        names = name_some(self.lacks)
        return f"{self} lacks the earlier {names}, which did not reach the store in time"

    def address_in(self, store: str) -> str:
        return self.name if is_bucket(self.name) else f"{store}/{self.files.path}"

    def __str__(self) -> str:
        return (self.within or self.name) if self.step is None else f"step {self.step}"


def position(checkpoint: Checkpoint | None) -> int | str | None:
    """Its step or, where that is unknown, its name."""
    if checkpoint is None:
        return None
    return checkpoint.name if checkpoint.step is None else checkpoint.step


@dataclass(frozen=True)
class Claimant(Extensible):
    """Who runs an attempt."""

    orchestrator_id: str  # a Pod's name, a Taskcluster run, a host
    machine: str  # equal for two processes only if they can see each other
    pid: int
    born: float  # with `pid`, names one process for good
    job: str = ""  # the orchestrator's id for what started it, such as a Job's UID


@dataclass(frozen=True)
class End(Extensible):
    outcome: Outcome
    exit_code: int  # the entrypoint's
    reason: str
    time: float


@dataclass(frozen=True)
class Difference(Extensible):
    """Between a resume and the training that it was to go on with."""

    what: str
    before: str
    now: str
    is_asked: bool = False  # The user has changed a setting, or the task.

    def __str__(self) -> str:
        return f"the {self.what} differs: it was {self.before}, and is {self.now}"


@dataclass(frozen=True)
class Attempt(Extensible):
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
    version: str = ""  # of the respot that made it; 0.1.0 did not say
    warnings: tuple[str, ...] = ()  # of what it will not bring back
    failures: int = 0  # the task's, as it began
    doubted: float = 0  # when it wrote its first save, if only names or bytes show its progress
    on_demand: bool = False
    code: str = ""  # its project copy
    # The run or folder that each of the script's own loggers chose, if no earlier attempt had.
    loggers: dict[str, str | int | float | bool] = field(default_factory=dict, hash=False)
    resume: str = ""  # "same" or "differs", once something has been compared
    differences: tuple[Difference, ...] = ()
    witnessed: int = 0  # of its checkpoints, so that a late witness makes a record
    earlier: str = ""  # `previous` of the last few attempts, so that they can be read together

    @property
    def nodes(self) -> int:
        return len(self.gang) or 1


@dataclass(frozen=True)
class Origin(Extensible):
    """The key whose checkpoint this one began with."""

    key: str
    record: int  # in that key's journal
    first_key: str  # of the whole chain of keys that continue one another
    step: int | None = None
    is_branch: bool = False

    def __str__(self) -> str:
        return self.key if self.step is None else f"{self.key}@{self.step}"


@dataclass(frozen=True)
class Start(Extensible):
    """The source's checkpoint that a branch began with."""

    key: str
    checkpoint: Checkpoint


@dataclass(frozen=True)
class Loan(Extensible):
    """Where all instances of a task branch off, for as long as that is on the source's line."""

    to: str  # the task's name or, where it states one, "@STEP"
    files: str = ""  # the checkpoint's path. With none, they wait for it.


@dataclass(frozen=True)
class Retention(Extensible):
    """A task's `keep`."""

    last: int
    every: int | None = None
    metric: str | None = None
    mode: str = "min"
    count: int = 1


@dataclass(frozen=True)
class Divergence(Extensible):
    """The first loss that was not finite."""

    metric: str
    step: int
    value: str

    def __str__(self) -> str:
        return f"{self.metric} became {self.value} at step {self.step}"


@dataclass(frozen=True)
class About(Extensible):
    """What tells a key from others of its label."""

    values: dict[str, str] = field(default_factory=dict)  # that were set
    commit: str = ""
    command: str = ""  # of a bare `exec`
    is_uncommitted: bool = False  # Its code was not as that commit has it.


@dataclass(frozen=True)
class Hold(Extensible):
    """A failed attempt's machine, kept to be looked at."""

    until: float
    command: str  # to get in
    folder: str


@dataclass(frozen=True)
class State(Extensible):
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
    lent: tuple[Checkpoint, ...] = ()  # kept for other keys, or for the way back
    highest_step: int | None = None
    failures: int = 0  # since the last progress
    interruptions: int = 0  # in a row, without progress
    failed: bool = False  # for good, until the next submission
    output: FileSet | None = None
    cancelled: bool = False  # until the next submission, like the two below
    on_demand: bool = False
    note: str = ""  # from reconcile: why it failed, or cannot start
    faulted: str = ""  # the last job whose failure reconcile has counted
    may_reset: bool = False  # It was submitted anew, so changed inputs may start it afresh.
    earlier_record: int | None = None  # the last one before it started afresh or went back
    collected: int = -1  # `gc` has deleted what was set aside up to this record.
    command: str = ""  # digest of a bare `exec`'s
    read: str = ""  # names the record of the project files that it has read
    is_outdated: bool = False  # It started afresh because one of those had changed.
    spent: float = 0  # seconds that the attempts before this one ran
    losses: int = 0  # of those attempts, the ones that were killed or that crashed
    notices: int = 0  # and the ones that ended at a notice
    doubts: int = 0  # failures in a row that came soon after a doubted save
    aside: tuple[str, ...] = ()  # the paths of those in `lent` that no other key has, for `gc`
    loans: tuple[Loan, ...] = ()
    keep: Retention | None = None  # as of the last checkpoint
    rolled_back: int | None = None  # the last record before that, or before an override
    unloaded: int = 0  # attempts in a row that failed before a step beyond their checkpoint
    suspect: str = ""  # the path of that checkpoint, while the one before it is tried
    suspected: int | str | None = None  # its position, which gets no second trial
    diverged: Divergence | None = None
    outgrown: float = 0  # the most bytes of memory that it has run out of
    about: About | None = None
    wandb_url: str = ""
    is_deleted: bool = False  # by `gc`
    start: Start | None = None
    passes_on_saves: bool | None = None  # Its output is its checkpoint folder.
    work_files: FileSet | None = None  # that its attempts wrote in their copies of the project
    hold: Hold | None = None
    # The last that were logged. They are no cause for a record, and go with the next.
    step: int | None = field(default=None, compare=False)
    metrics: Metrics = field(default_factory=dict, compare=False)

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.checkpoints[-1] if self.checkpoints else None

    @property
    def last_code(self) -> str:
        """The project copy of its newest attempt."""
        return (self.attempt and self.attempt.code) or self.code

    @property
    def has_run(self) -> bool:
        """Whether an attempt has got past its set-up, for all that is known."""
        end = self.attempt and self.attempt.end
        is_stopped = end and end.outcome is Outcome.SETUP_ERROR
        return bool(self.checkpoints or (self.attempt and not is_stopped))

    @property
    def seconds(self) -> float:
        """That its attempts have run, as far as they have ended."""
        last = self.attempt
        return self.spent + (last.end.time - last.started if last and last.end else 0)

    @property
    def work(self) -> str:
        """What a fresh start would set aside, if anything."""
        return "its output" if self.output else str(self.checkpoint or "")

    @property
    def is_open(self) -> bool:
        """Whether its attempt may be running."""
        return bool(self.attempt and not self.attempt.end and not self.attempt.gone)

    def held(self, now: float) -> Hold | None:
        is_held = self.hold and self.failed and not self.cancelled and now < self.hold.until
        return self.hold if is_held else None

    @property
    def word(self) -> str:
        """Where it stands, unless it is running."""
        if self.failed or (self.cancelled and not self.output):
            return "failed" if self.failed else "cancelled"
        if self.attempt is None and not self.checkpoints:
            return "new"
        return "done" if self.output else "stopped"

    @property
    def has_gone_back(self) -> bool:
        """Whether it has a checkpoint from a rollback or another key, and no attempt since."""
        if self.attempt is None:
            return bool(self.checkpoints)
        is_unused = self.attempt.wandb_id != self.wandb_id
        return self.rolled_back is not None and is_unused and not self.output

    @property
    def reason(self) -> str:
        """Why it has failed."""
        return self.note or (self.attempt.end.reason if self.attempt and self.attempt.end else "")

    @property
    def file_sets(self) -> list[FileSet]:
        """All the files that must stay in the store."""
        kept = [checkpoint.files for checkpoint in (*self.checkpoints, *self.lent)]
        return [*kept, *filter(None, (self.output, self.work_files))]


@dataclass(frozen=True)
class Record(Extensible):
    number: int
    event: str
    nonce: str
    time: float
    state: State
    shelves: tuple[str, ...] = ()  # Only as it is stored: the last of `checkpoints`, and of `lent`.
