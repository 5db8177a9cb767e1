"""All that `respot exec` is told. A field's `key` is the pipeline's setting that fills it."""
# ruff: noqa: RUF009

import functools
import os
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from respot.base import folders
from respot.base.defaults import DEFAULT_EVERY, DEFAULT_GRACE, DEFAULT_KEEP
from respot.base.units import parse_rate
from respot.formats.checkpoints import AUTO, RECOGNISED, Format, parse_format
from respot.formats.metrics import Parser, parse_metrics
from respot.journal.records import Retention
from respot.journal.retries import GIVE_UP_AFTER, Policy
from respot.settings import flags, values
from respot.settings.fields import setting
from respot.settings.tracking import TRACKING, TrackingSettings
from respot.settings.values import (
    Count,
    Duration,
    Every,
    Folder,
    FolderOrAddress,
    Limit,
    Line,
    Listed,
    Positive,
    Truth,
    Variable,
)

SUBMITTED_BY = "RESPOT_SUBMITTED_BY"  # It goes in `--env`, which every release takes.
CHECKPOINTS = "checkpoints"
_AWS_GRACE = 120.0
_FORMATS = [known.name for known in RECOGNISED]

_task = functools.partial(setting, group="the task")
_checkpoints = functools.partial(setting, group=CHECKPOINTS)
_limits = functools.partial(setting, group="retries and limits")
_rendered = functools.partial(setting, group="written by `respot render`")

_Digest = Annotated[Line, values.digest]
_Endpoint = Annotated[Line, values.matching(r"(?a)http://[\w.:\[\]-]+/?", "like http://HOST:PORT")]


@dataclass(frozen=True)
class ExecSettings:
    command: Sequence[str] = ()

    store: Annotated[Line, values.address] = _task(
        folders.DEFAULT_STORE, metavar="URL", help="the store (%(default)s)"
    )
    key: Annotated[Line, values.key] | None = _task(
        None, metavar="KEY", help="names the task (the orchestrator's id for it)"
    )
    label: Line | None = _task(
        None, flag="--name", metavar="LABEL", help="what W&B and `status` call it (the key)"
    )
    output: Folder | None = _task(None, help="the folder to store when the command has finished")
    env: Mapping[str, str] = _task(dict, help="a variable for the command")
    secrets: Listed[Variable] = _task(
        (),
        key="secrets",
        flag="--secret",
        parse=str,
        help="a variable to require, and to mask in stored logs",
        about="Names of variables whose values enter no definition.",
    )
    taskcluster_secret: Line | None = _task(
        None, help="take each --secret from this secret's fields"
    )
    cache: Annotated[Line, values.matching(r"(?s)[/~].*", "a path from / or ~")] | None = _task(
        None, key="cache", metavar="DIR", help="a folder in which attempts fetch each input once"
    )
    nodes: Positive = _task(1, key="nodes", help="machines that run it together (%(default)s)")
    node_rank: Count | None = _task(None, metavar="R", help="which of them this is, from 0")

    checkpoint_dir: FolderOrAddress | None = _checkpoints(
        None, key="checkpoint.dir", help="where the command saves: a folder, or a bucket's address"
    )
    checkpoint_format: Annotated[Line, values.checked_by(parse_format)] | None = _checkpoints(
        None,
        key="checkpoint.format",
        help=f"{', '.join(_FORMATS)} or marker:FILE (auto)",
        about="How to tell that a checkpoint is complete.",
        examples=[AUTO.name, *_FORMATS],
    )
    companions: Listed[Line] = _checkpoints(
        (),
        key="checkpoint.with",
        attribute="companions",
        flag="--checkpoint-with",
        metavar="GLOB",
        help="files that every checkpoint must have",
    )
    without: Listed[Line] = _checkpoints(
        (),
        key="checkpoint.without",
        flag="--checkpoint-without",
        metavar="GLOB",
        help="files to leave out of checkpoints",
    )
    resume_args: Line | None = _checkpoints(
        None,
        key="checkpoint.resume_args",
        metavar="ARGS",
        help="added when there is a checkpoint; {path} is its path",
    )
    checkpoint_from: Annotated[Line, values.checked_by(values.at_step)] | None = _checkpoints(
        None,
        key="checkpoint.from",
        attribute="source",
        metavar="KEY[@STEP]",
        help="start from this key's checkpoint while the task has none",
        about="TASK_OR_KEY[@STEP]: start from that checkpoint while this task has none.",
    )
    keep: Positive = _checkpoints(
        DEFAULT_KEEP,
        key="checkpoint.keep.last",
        always=True,
        help="how many of the newest to keep (%(default)s)",
    )
    keep_every: Positive | None = _checkpoints(
        None, key="checkpoint.keep.every", help="also keep one for each multiple of this many steps"
    )
    keep_best: Line | None = _checkpoints(
        None, key="checkpoint.keep.best.metric", metavar="METRIC", help="also keep the best by this"
    )
    keep_best_mode: Literal["min", "max"] | None = _checkpoints(
        None, key="checkpoint.keep.best.mode", help="which value is the best (min, for a loss)"
    )
    keep_best_count: Positive = _checkpoints(
        1, key="checkpoint.keep.best.count", help="how many of the best to keep (%(default)s)"
    )
    every: Every = _checkpoints(
        DEFAULT_EVERY,
        key="checkpoint.every",
        always=True,
        help="between timed saves, or auto to choose that (auto)",
    )
    hook: Truth = _checkpoints(
        True,
        key="checkpoint.hook",
        flag="--no-hook",
        help="add no hook to a Hugging Face, Lightning, Keras or Orbax script",
        about="Whether to add a hook to a Hugging Face, Lightning, Keras or Orbax script.",
    )

    retries: Count = _limits(
        0,
        key="retries",
        pipeline_default=2,
        always=True,
        help="failures allowed since the last progress (%(default)s)",
    )
    grace: Duration = _limits(
        None,  # until `__post_init__`
        key="grace",
        attribute="own_grace",
        help="how long the machine lasts after a notice (30s; 2m with aws notices)",
        about="How long the machine lasts after a notice: 30s, or the provider's figure.",
    )
    cloud: Literal["aws", "gcp", "azure"] | None = _limits(
        None, flag="--cloud-notices", help="poll this cloud's preemption warning"
    )
    cloud_endpoint: _Endpoint | None = _limits(
        None, metavar="URL", help="ask here in place of the cloud's metadata service"
    )
    timeout: Limit = _limits(
        None, key="timeout", help="fail an attempt whose command runs this long"
    )
    max_time: Limit = _limits(
        None, key="max_time", help="end the task once its attempts have run this long in all"
    )
    stall_timeout: Limit = _limits(
        None,
        key="stall_timeout",
        help="fail after this long with no output, heartbeat or checkpoint",
    )
    startup_timeout: Limit = _limits(
        None,
        key="startup_timeout",
        help="allow silence for this long, until the first row or checkpoint",
    )
    time_limit: Duration | None = _limits(
        None, help="the orchestrator's run-time limit; a notice comes one grace before"
    )
    store_timeout: Duration = _limits(
        120.0, help="how long to wait for the store before exit 69 (2m)"
    )
    transfer_rate: Annotated[Line, values.checked_by(parse_rate)] | None = _limits(
        None,
        key="transfer_rate",
        metavar="RATE",
        help="the most that transfers take of the link until a notice, such as 200MB/s",
    )
    move_after: Positive | None = _limits(
        None, help="exit 76 after N interruptions in a row without progress"
    )
    on_demand_partition: Line | None = _limits(
        None, help="on Slurm, move the job there after 3 interruptions in a row without progress"
    )
    give_up_after: Positive | None = _limits(
        None,
        pipeline_default=GIVE_UP_AFTER,
        help="fail after N interruptions in a row without progress",
    )

    metric_formats: Listed[Annotated[Line, values.checked_by(parse_metrics)]] = setting(
        (),
        group=TRACKING,
        key="metrics",
        flag="--metrics",
        metavar="HOW",
        help="read metrics from the output: json, marian or a regular expression",
    )
    tracking: TrackingSettings = setting(TrackingSettings)

    workdir: Folder | None = _rendered(None, help="holds the code, inputs, output and checkpoints")
    code: _Digest | None = _rendered(
        None, metavar="DIGEST", help="start in this stored copy of a project"
    )
    inputs: _Digest | None = _rendered(
        None, metavar="DIGEST", help="fetch this stored list of inputs"
    )

    def __post_init__(self) -> None:
        if self.grace is None:
            object.__setattr__(self, "grace", _AWS_GRACE if self.cloud == "aws" else DEFAULT_GRACE)

    @functools.cached_property
    def format(self) -> Format:
        return parse_format(self.checkpoint_format or AUTO.name)

    @functools.cached_property
    def metrics(self) -> Sequence[Parser]:
        return [parse_metrics(how) for how in self.metric_formats]

    @property
    def policy(self) -> Policy:
        return Policy(self.retries, self.move_after, self.give_up_after)

    @property
    def retention(self) -> Retention:
        mode = self.keep_best_mode or "min"
        return Retention(self.keep, self.keep_every, self.keep_best, mode, self.keep_best_count)

    @property
    def checkpoint_address(self) -> str:
        """The bucket's address that the command saves to, if it does."""
        return self.checkpoint_dir if isinstance(self.checkpoint_dir, str) else ""

    @property
    def checkpoint_folder(self) -> Path | None:
        return self.checkpoint_dir if isinstance(self.checkpoint_dir, Path) else None

    @property
    def node(self) -> int:
        return self.node_rank or 0

    @property
    def environment(self) -> dict[str, str]:
        """Our own, with the command's variables."""
        return {**os.environ, **self.env}

    def to_arguments(self) -> list[str]:
        return [*flags.to_words(ExecSettings, flags.to_values(self)), "--", *self.command]

    @classmethod
    def from_arguments(cls, words: Sequence[str]) -> "ExecSettings":
        add_arguments(parser := flags.Parser(prog="respot exec"))
        return flags.from_values(cls, vars(parse_arguments(parser, words)))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("command", nargs=REMAINDER, help="the command and its arguments")
    flags.add_flags(parser, ExecSettings)


def parse_arguments(parser: ArgumentParser, words: Sequence[str]) -> Namespace:
    arguments = parser.parse_args(words)
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    elif arguments.command and arguments.command[0].startswith("--"):
        # argparse takes an unknown flag for the command if its value has a space in it.
        parser.error(f"unrecognized arguments: {arguments.command[0]}")
    return arguments
