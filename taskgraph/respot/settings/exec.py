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
from respot.files.contents import Globs
from respot.formats.checkpoints import AUTO, RECOGNISED, Format, parse_format
from respot.journal.printed_metrics import Parser, parse_metrics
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
    Nodes,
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
_failures = functools.partial(setting, group="when it fails")
_rendered = functools.partial(setting, group="flags that `respot render` writes for you")

_Digest = Annotated[Line, values.digest]
_Endpoint = Annotated[Line, values.matching(r"(?a)http://[\w.:\[\]-]+/?", "like http://HOST:PORT")]


@dataclass(frozen=True, eq=False, repr=False)
class ExecSettings:
    command: Sequence[str] = ()

    store: Annotated[Line, values.address] = _task(
        folders.DEFAULT_STORE,
        metavar="URL",
        help="where to keep checkpoints: a folder or a bucket's address (%(default)s)",
    )
    key: Annotated[Line, values.key] | None = _task(
        None,
        metavar="KEY",
        help="the task's name in the store; give the same key to resume (the orchestrator's id "
        "for the job)",
    )
    label: Line | None = _task(
        None, flag="--name", metavar="LABEL", help="the name that W&B and `status` show (the key)"
    )
    output: Folder | None = _task(None, help="the folder to store when the command has finished")
    env: Mapping[str, str] = _task(dict, help="set an environment variable for the command")
    secrets: Listed[Variable] = _task(
        (),
        key="secrets",
        flag="--secret",
        parse=str,
        help="require this environment variable, and mask its value in stored logs",
        about="Names of environment variables. Their values are written into no job definition.",
    )
    taskcluster_secret: Line | None = _task(
        None,
        help="read each --secret from this Taskcluster secret: NAME from the field of that name, "
        "or NAME=FIELD",
    )
    cache: Annotated[Line, values.matching(r"(?s)[/~].*", "a path from / or ~")] | None = _task(
        None,
        key="cache",
        metavar="DIR",
        help="a folder that attempts share, so that each input is fetched once",
    )
    nodes: Nodes = _task(
        1, key="nodes", help="how many machines run the task together (%(default)s)"
    )
    node_rank: Count | None = _task(
        None, metavar="R", help="the number of this machine, counting from 0"
    )

    checkpoint_dir: FolderOrAddress | None = _checkpoints(
        None, key="checkpoint.dir", help="where the command saves: a folder, or a bucket's address"
    )
    checkpoint_format: Annotated[Line, values.checked_by(parse_format)] | None = _checkpoints(
        None,
        key="checkpoint.format",
        help=f"how to tell that a save is complete: {', '.join(_FORMATS)} or marker:FILE (auto)",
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
    newest_of: Listed[Line] = _checkpoints(
        (),
        key="checkpoint.newest_of",
        flag="--checkpoint-newest-of",
        metavar="GLOB",
        help="saves of which a checkpoint, and a folder that is passed on, has only the newest",
    )
    resume_args: Line | None = _checkpoints(
        None,
        key="checkpoint.resume_args",
        metavar="ARGS",
        help="arguments to add to the command when there is a checkpoint; {path} stands for its "
        "path",
    )
    checkpoint_from: Annotated[Line, values.checked_by(values.at_step)] | None = _checkpoints(
        None,
        key="checkpoint.from",
        attribute="source",
        metavar="KEY[@STEP]",
        help="start from this other key's checkpoint, until the task has one of its own",
        about="TASK_OR_KEY[@STEP]: start from that checkpoint while this task has none.",
    )
    keep: Positive = _checkpoints(
        DEFAULT_KEEP,
        key="checkpoint.keep.last",
        always=True,
        help="how many of the newest checkpoints to keep (%(default)s)",
    )
    keep_every: Positive | None = _checkpoints(
        None,
        key="checkpoint.keep.every",
        help="also keep a checkpoint for each multiple of this many steps",
    )
    keep_best: Line | None = _checkpoints(
        None,
        key="checkpoint.keep.best.metric",
        metavar="METRIC",
        help="also keep the checkpoint with the best value of this metric",
    )
    keep_best_mode: Literal["min", "max"] | None = _checkpoints(
        None,
        key="checkpoint.keep.best.mode",
        help="whether the lowest or the highest value is best (min, for a loss)",
    )
    keep_best_count: Positive = _checkpoints(
        1,
        key="checkpoint.keep.best.count",
        help="how many of the best checkpoints to keep (%(default)s)",
    )
    every: Every = _checkpoints(
        DEFAULT_EVERY,
        key="checkpoint.every",
        always=True,
        help="the time between saves, or auto to let respot choose it (auto)",
    )
    hook: Truth = _checkpoints(
        True,
        key="checkpoint.hook",
        flag="--no-hook",
        help="add no hook to a PyTorch, Hugging Face, Lightning, Keras or Orbax script",
        about="Whether to add a hook to a PyTorch, Hugging Face, Lightning, Keras or Orbax script.",
    )

    retries: Count = _limits(
        0,
        key="retries",
        pipeline_default=2,
        always=True,
        help="how many failures to allow since the task last made progress (%(default)s)",
    )
    retry_on: Listed[Annotated[int, values.one_value, values.exit_code]] = _limits(
        (),
        key="retry_on",
        metavar="CODE",
        help="retry a failure only if the command exits with this code (any)",
        about="Retry only these exit codes. Interruptions stay free.",
    )
    grace: Duration = _limits(
        None,  # until `__post_init__`
        key="grace",
        attribute="own_grace",
        help="how long the machine lasts after a notice (30s; 2m with aws notices)",
        about="How long the machine lasts after a notice: 30s, or the provider's figure.",
    )
    cloud: Literal["aws", "gcp", "azure"] | None = _limits(
        None,
        flag="--cloud-notices",
        help="watch for this cloud's preemption warning, and treat it as a notice",
    )
    cloud_endpoint: _Endpoint | None = _limits(
        None,
        metavar="URL",
        help="ask this address for the warning, in place of the cloud's metadata service",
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
        help="fail an attempt that goes this long with no output, heartbeat or checkpoint",
    )
    startup_timeout: Limit = _limits(
        None,
        key="startup_timeout",
        help="allow this much silence at the start, until the first metric or checkpoint",
    )
    time_limit: Duration | None = _limits(
        None,
        help="the orchestrator's limit on running time; the command gets a notice one --grace "
        "before it",
    )
    store_timeout: Duration = _limits(
        120.0, help="how long to wait for the store before exit 69 (2m)"
    )
    transfer_rate: Annotated[Line, values.checked_by(parse_rate)] | None = _limits(
        None,
        key="transfer_rate",
        metavar="RATE",
        help="cap uploads and downloads at this rate, such as 200MB/s; a notice lifts the cap",
    )
    move_after: Positive | None = _limits(
        None, help="exit 76 after N interruptions in a row without progress"
    )
    on_demand_partition: Line | None = _limits(
        None,
        help="on Slurm, move the job to this partition after 3 interruptions in a row without "
        "progress",
    )
    give_up_after: Positive | None = _limits(
        None,
        pipeline_default=GIVE_UP_AFTER,
        help="fail after N interruptions in a row without progress",
    )

    notify: Listed[Annotated[Line, values.secret_name]] = _failures(
        (),
        key="notify.to",
        help="send messages to the Apprise address in this environment variable",
        about="Names of secrets. Each holds an Apprise address, for Slack, mail or a webhook.",
    )
    notify_when: Listed[Literal["failed", "stuck", "done"]] = _failures(
        (), key="notify.when", help="an event to send a message for (failed and stuck)"
    )
    notify_stuck_after: Limit = _failures(
        None,
        key="notify.stuck_after",
        help="how long a task may go without starting, or without a checkpoint (1h)",
    )
    hold_on_failure: Limit = _failures(
        None,
        key="hold_on_failure",
        help="keep the machine and the folder for this long when the task has failed for good",
    )

    metric_formats: Listed[Annotated[Line, values.checked_by(parse_metrics)]] = setting(
        (),
        group=TRACKING,
        key="metrics",
        flag="--metrics",
        metavar="HOW",
        help="read metrics from what the command prints: json, marian or a regular expression",
    )
    tracking: TrackingSettings = setting(TrackingSettings)

    workdir: Folder | None = _rendered(
        None, help="the folder for the task's code, inputs, output and checkpoints"
    )
    code: _Digest | None = _rendered(
        None, metavar="DIGEST", help="start in this stored copy of a project"
    )
    inputs: _Digest | None = _rendered(
        None, metavar="DIGEST", help="fetch this stored list of inputs"
    )
    shared: Truth = _rendered(
        False,
        key="shared",
        help="wait for another job that is running this key, and do not take it over",
        about="Leave the pipeline's name out of its key, so that pipelines on one store share it.",
    )
    publish: Listed[Line] = _rendered(
        (), metavar="PATH", help="give this file of the output to Taskcluster, as an image"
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
    def globs(self) -> Globs:
        return Globs(self.companions, self.newest_of)

    @property
    def policy(self) -> Policy:
        return Policy(self.retries, self.move_after, self.give_up_after, self.retry_on)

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
