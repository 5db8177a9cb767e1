"""The keys of a pipeline file and the values that they take. `checking` reads these types."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeVar

from respot.base.defaults import DEFAULT_EVERY, DEFAULT_GRACE, DEFAULT_KEEP
from respot.base.units import parse_duration
from respot.formats.checkpoints import parse_format
from respot.formats.metrics import parse_metrics
from respot.settings.fields import keys_of
from respot.settings.scalars import is_null, spell
from respot.settings.tracking import MLFLOW_URI

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
TASK_NAME = r"\w[\w.-]{0,99}"
_FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)


def _text(value: object) -> object:
    if isinstance(value, list | dict):
        raise ValueError("must be one value, not a list or a map")
    if not (text := spell(value)) or "\0" in text:
        raise ValueError("must not be empty or hold a NUL character")
    return text


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f'is "{text}", but must be {expected}')
        return text

    return check


def _whole(least: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = str(_text(value))
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise ValueError(f'is "{text}", but must be a whole number, {least} or more')
        return int(text)

    return parse


def _flag(value: object) -> bool:
    text = str(_text(value))
    if (flag := _FLAGS.get(text.lower())) is None:
        raise ValueError(f'is "{text}", but must be true or false')
    return flag


def _duration(value: object) -> float:
    text = str(_text(value))
    try:
        return parse_duration(text)
    except ValueError:
        raise ValueError(f'is "{text}", but must be a duration: 90, 90s, 10m or 1h30m') from None


def _limit(value: object) -> float | None:
    return None if spell(_text(value)).lower() in ("off", "none") else _duration(value) or None


def _size(value: object) -> str:
    text = str(_text(value))
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kKMGT])(i?)[bB]?)?", text)
    if not match or (not match[2] and float(match[1]) < 1e6):
        raise ValueError(f'is "{text}", but must be a size with its unit, such as 512Mi or 32Gi')
    unit = (match[2] or "").upper() + (match[3] or "")
    return match[1] + ("k" if unit == "K" else unit)


def _format(name: str) -> str:
    try:
        return parse_format(name).name
    except ValueError as error:
        raise ValueError(f"is wrong: {error}") from None


def _metrics(how: str) -> str:
    try:
        parse_metrics(how)
    except ValueError as error:
        raise ValueError(f"is wrong: {error}") from None
    return how


def _server(uri: str) -> str:
    if not re.fullmatch(MLFLOW_URI, uri):
        raise ValueError("must be an http:// or https:// address, with no password in it")
    return uri


def _listed(value: object) -> list[object]:
    return [] if is_null(value) else value if isinstance(value, list) else [value]


def _needs(value: object) -> object:
    if isinstance(value, dict):
        return value
    needs: dict[object, object] = {}
    for item in _listed(value):
        needs |= item if isinstance(item, dict) else {_text(item): []}
    return needs


_Item = TypeVar("_Item")
Listed = Annotated[Sequence[_Item], _listed]
Line = Annotated[str, _text]
Duration = Annotated[float, _duration]
Limit = Annotated[float | None, _limit]
Flag = Annotated[bool, _flag]
Count = Annotated[int, _whole(0)]
Size = Annotated[str, _size]
Name = Annotated[Line, _matching(TASK_NAME, "a name of letters, digits, _, - and .")]
Variable = Annotated[Line, _matching(VARIABLE_NAME, "a variable's name")]
Image = Annotated[Line, _matching(r"\S+", "an image's name")]
AbsolutePath = Annotated[Line, _matching(r"/.+", "an absolute path")]
LabelValue = Annotated[
    Line, _matching(r"[a-zA-Z0-9]([a-zA-Z0-9_.-]{0,61}[a-zA-Z0-9])?", "a label's value")
]
Queue = Annotated[
    Line, _matching(r"[a-zA-Z0-9_-]{1,38}/[a-z]([-a-z0-9]{0,36}[a-z0-9])?", "like proj-x/gpu-spot")
]
KubernetesName = Annotated[
    Line, _matching(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "lower-case letters, digits and -")
]


@dataclass(frozen=True, eq=False, repr=False)
class Wandb:
    project: Annotated[Line, _matching(r"[^/\\#?%:]{1,128}", "free of / \\ # ? % :")] | None = None
    entity: Line | None = None
    tags: Listed[Annotated[Line, _matching(r"[^,]{1,64}", "1 to 64 characters, no comma")]] = ()
    mode: Annotated[Literal["auto", "online", "offline", "disabled"], _text] = "auto"
    send: Annotated[Literal["live", "committed"], _text] = "live"
    attempts: Annotated[Literal["merge", "separate"], _text] = "merge"
    ranks: Annotated[Literal["first", "last", "each"], _text] = "first"
    artifact: Flag = False


@dataclass(frozen=True, eq=False, repr=False)
class TensorBoard:
    dir: Line


@dataclass(frozen=True, eq=False, repr=False)
class Mlflow:
    uri: Annotated[Line, _server]
    experiment: Line | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Tracking:
    wandb: Wandb = field(default_factory=Wandb)
    tensorboard: TensorBoard | None = None
    mlflow: Mlflow | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Header:
    """What holds for the whole pipeline."""

    # It counts in every key, and an editor may change how an accent is encoded.
    name: Annotated[Line, lambda text: unicodedata.normalize("NFC", text)]
    store: Line | None = None
    tracking: Tracking = field(default_factory=Tracking)


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    dir: Line | None = None
    format: Annotated[Line, _format] | None = None
    companions: Listed[Line] = field(default=(), metadata={"key": "with"})
    resume_args: Line | None = None
    keep: Annotated[int, _whole(1)] = DEFAULT_KEEP
    hook: Flag = True
    every: Duration = DEFAULT_EVERY


@dataclass(frozen=True, eq=False, repr=False)
class Resources:
    cpu: Annotated[Line, _matching(r"[0-9]+m|[0-9]*\.?[0-9]+", "a number of cores")] | None = None
    memory: Size | None = None
    disk: Size | None = None
    shm: Size | None = None
    gpu: Count = 0
    tpu: Count = 0


@dataclass(frozen=True, eq=False, repr=False)
class Driver:
    image: Image | None = None
    service_account: KubernetesName = "respot-driver"
    template: Line | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Kubernetes:
    context: Line | None = None
    namespace: KubernetesName | None = None
    provider: Annotated[Literal["gke", "eks", "karpenter", "aks"], _text] | None = None
    spot_wait: Limit = 900
    node_selector: Mapping[Line, LabelValue] = field(default_factory=dict)
    queue: LabelValue | None = None
    service_account: KubernetesName | None = None
    secret: KubernetesName | None = None
    pull_secret: KubernetesName | None = None
    env: Mapping[Variable, Line] = field(default_factory=dict)
    volumes: Mapping[AbsolutePath, KubernetesName] = field(default_factory=dict)
    restricted: Flag = False
    user: Annotated[int, _whole(1)] = 1000
    install: Listed[Line] = ()
    template: Line | None = None
    driver: Driver = field(default_factory=Driver)


@dataclass(frozen=True, eq=False, repr=False)
class Taskcluster:
    queue: Queue | None = None
    on_demand_queue: Queue | None = None
    control_queue: Queue | None = None
    control_image: Image | None = None
    secret: Annotated[Line, _matching(r"[ -)+-~]+", "a secret's name")] | None = None
    scopes: Listed[Annotated[Line, _matching(r"[ -~]+", "printable ASCII")]] = ()
    routes: Listed[Annotated[Line, _matching(r"[ -~]{1,249}", "at most 249 ASCII characters")]] = ()
    index: (
        Annotated[Line, _matching(r"(?a)(?=.{1,180}$)[\w-]+(\.[\w-]+)*", "like project.mt.models")]
        | None
    ) = None
    env: Mapping[Variable, Line] = field(default_factory=dict)
    install: Listed[Line] = ()
    template: Line | None = None
    scheduler_id: Annotated[Line, _matching(r"[a-zA-Z0-9_-]{1,38}", "a scheduler id")] = "-"
    owner: Annotated[Line, _matching(r".{1,255}", "at most 255 characters")] = "respot"
    source: Annotated[Line, _matching(r"(https?://|ssh://|git@).{1,4000}", "a URL")] = (
        "https://respot.invalid/"
    )
    max_run_time: Duration = 86400


@dataclass(frozen=True, eq=False, repr=False)
class Wiring:
    """What a task reads."""

    needs: Annotated[Mapping[str, Listed[Line]], _needs] = field(default_factory=dict)
    data: Mapping[Name, Line] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class TaskSettings:
    """The rest of a task, less its matrix, command and environment."""

    secrets: Listed[Variable] = ()
    watch: Listed[Line] = ()
    metrics: Listed[Annotated[Line, _metrics]] = ()
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    image: Image | None = None
    resources: Resources = field(default_factory=Resources)
    nodes: Annotated[int, _whole(1)] = 1
    spot: Annotated[Literal["prefer", "require", "never"], _text] = "prefer"
    kubernetes: Kubernetes = field(default_factory=Kubernetes)
    taskcluster: Taskcluster = field(default_factory=Taskcluster)
    if_exists: Annotated[Literal["resume", "override", "fail"], _text] = "resume"
    retries: Count = 2
    timeout: Limit = None
    stall_timeout: Limit = None
    startup_timeout: Limit = None
    own_grace: Duration | None = field(default=None, metadata={"key": "grace"})

    @property
    def grace(self) -> float:
        return DEFAULT_GRACE if self.own_grace is None else self.own_grace


ORCHESTRATORS = ("kubernetes", "taskcluster")
PIPELINE_KEYS = (
    *keys_of(Header),
    *("include", "vars", "vars_from", "defaults", "tasks"),
    *ORCHESTRATORS,
)
TASK_KEYS = ("run", "env", "matrix", *keys_of(Wiring), *keys_of(TaskSettings))
