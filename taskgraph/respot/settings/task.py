"""The settings of a pipeline and of its tasks. Those that `exec` is told are in `exec.py`."""
# ruff: noqa: RUF009

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from respot.base.defaults import DEFAULT_GRACE
from respot.base.metric_names import is_loss
from respot.base.registry import ORCHESTRATORS
from respot.base.units import parse_size
from respot.settings.exec import ExecSettings
from respot.settings.fields import keys_of, setting, with_keys_of
from respot.settings.kubernetes import Kubernetes
from respot.settings.scalars import is_null
from respot.settings.skypilot import Skypilot
from respot.settings.slurm import Slurm
from respot.settings.taskcluster import Taskcluster
from respot.settings.tracking import TrackingSettings
from respot.settings.values import (
    Amount,
    Count,
    Line,
    Listed,
    Name,
    Positive,
    Size,
    Truth,
    key,
    listed,
    matching,
    one_value,
    positive,
)


def _needs(value: object) -> object:
    if isinstance(value, dict):
        return value
    needs: dict[object, object] = {}
    for item in listed(value):
        needs |= item if isinstance(item, dict) else {one_value(item): []}
    return needs


@dataclass(frozen=True, eq=False, repr=False)
class Header:
    """What holds for the whole pipeline."""

    # It counts in every key, and an editor may change how an accent is encoded.
    name: Annotated[Line, lambda text: unicodedata.normalize("NFC", text)] = setting(
        help="the pipeline's name. It counts in every task's key, and is the W&B group"
    )
    store: Line | None = setting(
        None, help="a folder; an s3://, gs:// or az:// address; or taskcluster"
    )
    tracking: TrackingSettings = setting(TrackingSettings, help="where the curve is copied to")
    max_parallel: Positive | None = setting(None, help="how many of its tasks may run at once")


def _best(value: object) -> object:
    best = value if isinstance(value, dict) else {"metric": one_value(value)}
    if is_null(metric := best.get("metric")):
        raise ValueError('needs a "metric"')
    if is_null(best.get("mode")) and not is_loss(one_value(metric)):
        raise ValueError(f'needs a "mode" for {metric}: min or max')
    return best


def _keep(value: object) -> object:
    return value if isinstance(value, dict) else {"last": str(positive(one_value(value)))}


@dataclass(frozen=True, eq=False, repr=False)
@with_keys_of(ExecSettings, "checkpoint.keep.best")
class Best:
    pass


@dataclass(frozen=True, eq=False, repr=False)
@with_keys_of(ExecSettings, "checkpoint.keep")
class Keep:
    if TYPE_CHECKING:
        last: int

    best: Annotated[Best, _best] = setting(Best, help="also keep the best by a metric")


@dataclass(frozen=True, eq=False, repr=False)
@with_keys_of(ExecSettings, "checkpoint")
class Checkpoint:
    if TYPE_CHECKING:
        source: str | None

    kept: Annotated[Keep, _keep] = setting(
        Keep, key="keep", help="how many of the newest to keep, or a map of last, every and best"
    )

    @property
    def keep(self) -> int:
        """For templates."""
        return self.kept.last


def _notify(value: object) -> object:
    notify = value if isinstance(value, dict) else {"to": value}
    if "to" not in notify:
        raise ValueError('needs "to": the names of the secrets that hold its addresses')
    return notify


@dataclass(frozen=True, eq=False, repr=False)
@with_keys_of(ExecSettings, "notify")
class Notify:
    if TYPE_CHECKING:
        to: Sequence[str]
        when: Sequence[str]
        stuck_after: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Price:
    spot: Amount = setting(help="the price of one spot machine for an hour")
    on_demand: Amount = setting(help="the price of one on-demand machine for an hour")


@dataclass(frozen=True, eq=False, repr=False)
class Resources:
    cpu: Annotated[Line, matching(r"[0-9]+m|[0-9]*\.?[0-9]+", "a number of cores")] | None = None
    memories: Listed[Size] = setting(
        (),
        key="memory",
        help="a size, or a list of sizes. The task gets the next one when it runs out of memory",
    )
    disk: Size | None = None
    shm: Size | None = None
    gpu: Count = 0
    tpu: Count = 0

    def __post_init__(self) -> None:
        sizes = list(map(parse_size, self.memories))
        if sizes != sorted(set(sizes)):
            raise ValueError('has sizes of "memory" that do not rise')

    @property
    def memory(self) -> str | None:
        """What it starts with."""
        return self.memories[0] if self.memories else None

    @property
    def most_memory(self) -> float:
        """Bytes, for an orchestrator that cannot give it more later."""
        return parse_size(self.memories[-1]) if self.memories else 0

    @property
    def cores(self) -> float:
        cpu = self.cpu or "0"
        return float(cpu[:-1]) / 1000 if cpu.endswith("m") else float(cpu)


@dataclass(frozen=True, eq=False, repr=False)
class NeedSettings:
    files: Listed[Line] = setting((), help="globs of the files to take (all)")
    in_place: Truth = setting(
        False, help="read the output where it lies in the store, and copy nothing"
    )
    optional: Truth = setting(False, help="go on without the instances that have failed")


@dataclass(frozen=True, eq=False, repr=False)
class DataSettings:
    at: Line = setting(help="a path, a bucket's address or an https:// address")
    sha256: Annotated[Line, matching("[0-9a-fA-F]{64}", "64 hexadecimal digits")] | None = setting(
        None, help="the checksum of a file on the web"
    )
    in_place: Truth = setting(
        False, help="give the task that path or address itself, and copy nothing"
    )


def _need(value: object) -> object:
    return value if isinstance(value, dict) else {"files": [one_value(v) for v in listed(value)]}


def _data(value: object) -> object:
    return value if isinstance(value, dict) else {"at": one_value(value)}


@dataclass(frozen=True, eq=False, repr=False)
class ImageSource:
    """An image that is a file among a Taskcluster task's artifacts."""

    path: Annotated[Line, matching(r"(?a)\w[\w.-]*(/\w[\w.-]*)*", "like image.tar.zst")] = setting(
        help="the artifact's name, or the file's path in the need's output"
    )
    index: Line | None = setting(None, help="the index namespace of the task that has it")
    need: Line | None = setting(None, help="the task that builds it")

    def __post_init__(self) -> None:
        if bool(self.index) == bool(self.need):
            raise ValueError('must have either "index" or "need"')


def _if_map(value: object) -> object:
    return value if isinstance(value, dict) else None


def _key_if_any(value: object) -> str | None:
    """A template may give one for some instances only."""
    return None if value == "" else key(one_value(value))


def _image_name(value: object) -> object:
    return (
        None if isinstance(value, dict) else matching(r"\S+", "an image's name")(one_value(value))
    )


@dataclass(frozen=True, eq=False, repr=False)
class Wiring:
    """What a task reads."""

    needs: Annotated[Mapping[str, Annotated[NeedSettings, _need]], _needs] = setting(
        dict, help="tasks whose outputs it reads: a list, or a map to globs"
    )
    data: Mapping[Name, Annotated[DataSettings, _data]] = setting(
        dict, help="named inputs from outside: a path or an address"
    )
    image: Annotated[ImageSource, _if_map] | None = setting(None, help="the container image")

    @property
    def awaited(self) -> list[str]:
        return [*self.needs, self.image.need] if self.image and self.image.need else [*self.needs]


@dataclass(frozen=True, eq=False, repr=False)
@with_keys_of(ExecSettings)
class TaskSettings:
    """The rest of a task, less its matrix, command and environment."""

    if TYPE_CHECKING:  # Those from `ExecSettings` that orchestrators read.
        secrets: Sequence[str]
        nodes: int
        retries: int
        retry_on: Sequence[int]
        shared: bool
        own_grace: float | None
        hold_on_failure: float | None

    watch: Listed[Line] = setting((), help="globs of further files that count in its key")
    checkpoint: Checkpoint = setting(Checkpoint, help="where it saves, and how it resumes")
    notify: Annotated[Notify, _notify] = setting(Notify, help="who is told of it, and when")
    image: Annotated[str, _image_name] | None = None  # unless `Wiring` has it
    image_version: Line | None = setting(None, help="what counts in its key in place of the image")
    reuse: Annotated[str, _key_if_any] | None = setting(
        None, help="a finished key that it stands on, in place of running"
    )
    max_parallel: Positive | None = setting(None, help="how many of its instances may run at once")
    resources: Resources = setting(Resources, help="what it needs of a machine")
    spot: Literal["prefer", "require", "never"] = setting(
        "prefer", help="whether it runs on spot machines"
    )
    price: Price | None = setting(
        None, help="the prices of a machine for an hour, which the report uses"
    )
    kubernetes: Kubernetes = setting(Kubernetes, help="settings for Kubernetes")
    taskcluster: Taskcluster = setting(Taskcluster, help="settings for Taskcluster")
    slurm: Slurm = setting(Slurm, help="settings for Slurm")
    skypilot: Skypilot = setting(Skypilot, help="settings for SkyPilot")
    if_exists: Literal["resume", "override", "fail"] = setting(
        "resume", help="what a new `run` or `submit` does if the task has run before"
    )

    def __post_init__(self) -> None:
        if self.retry_on == []:  # as it was written, and not the default
            object.__setattr__(self, "retries", 0)
        if self.notify.to:
            object.__setattr__(self, "secrets", [*dict.fromkeys([*self.secrets, *self.notify.to])])

    @property
    def grace(self) -> float:
        return DEFAULT_GRACE if self.own_grace is None else self.own_grace


FOR_ALL_TASKS = ("notify", *ORCHESTRATORS.names)  # blocks of a task that may stand at the top too
PIPELINE_KEYS = (
    *keys_of(Header),
    *("include", "vars", "vars_from", "defaults", "tasks"),
    *FOR_ALL_TASKS,
)
TASK_KEYS = ("run", "env", "matrix", "when", *(keys_of(Wiring) | keys_of(TaskSettings)))
