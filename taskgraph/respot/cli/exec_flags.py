"""The flags of `respot exec`."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from respot.base import folders
from respot.base.defaults import DEFAULT_EVERY, DEFAULT_KEEP
from respot.cli import values
from respot.formats.checkpoints import AUTO, RECOGNISED
from respot.formats.metrics import parse_metrics
from respot.settings.tracking import MLFLOW_URI

_TIME: dict[str, Any] = {"type": values.duration, "metavar": "TIME"}
_FOLDER: dict[str, Any] = {"type": Path, "metavar": "DIR"}
_MANY: dict[str, Any] = {"action": "append", "default": []}


def declare_exec(parser: ArgumentParser) -> None:
    parser.usage = "respot exec [options] -- COMMAND..."
    parser.add_argument("command", nargs=REMAINDER, help="the command and its arguments")

    def group(title: str) -> Callable[..., object]:
        return parser.add_argument_group(title).add_argument

    add = group("the task")
    add(
        "--store",
        type=values.address,
        default=folders.DEFAULT_STORE,
        metavar="URL",
        help="the store (%(default)s)",
    )
    add("--key", type=values.key, help="names the task (the orchestrator's id for it)")
    add("--name", metavar="LABEL", help="what W&B and `status` call it (the key)")
    add("--output", **_FOLDER, help="the folder to store when the command has finished")
    add("--env", **_MANY, type=values.pair, metavar="NAME=VALUE", help="a variable for the command")
    add(
        "--secret",
        **_MANY,
        metavar="NAME",
        help="a variable to require, and to mask in stored logs",
    )
    add("--taskcluster-secret", metavar="NAME", help="take each --secret from this secret's fields")
    add(
        "--nodes",
        type=values.positive,
        default=1,
        metavar="N",
        help="machines that run it together (1)",
    )
    add("--node-rank", type=values.count, metavar="R", help="which of them this is, from 0")

    declare_checkpoints(group("checkpoints"))

    add = group("retries and limits")
    add(
        "--retries",
        type=values.count,
        default=0,
        metavar="N",
        help="failures allowed since the last progress (0)",
    )
    add(
        "--grace",
        **_TIME,
        help="how long the machine lasts after a notice (30s; 2m with aws notices)",
    )
    add(
        "--cloud-notices",
        choices=("aws", "gcp", "azure"),
        help="poll this cloud's preemption warning",
    )
    add(
        "--cloud-endpoint",
        type=values.matching(r"http://[\w.:\[\]-]+/?", "like http://HOST:PORT"),
        metavar="URL",
        help="ask here in place of the cloud's metadata service",
    )
    add("--timeout", **_TIME, help="fail an attempt whose command runs this long")
    add(
        "--stall-timeout",
        **_TIME,
        help="fail after this long with no output, heartbeat or checkpoint",
    )
    add(
        "--startup-timeout",
        **_TIME,
        help="allow silence for this long, until the first row or checkpoint",
    )
    add(
        "--time-limit",
        **_TIME,
        help="the orchestrator's run-time limit; a notice comes one grace before",
    )
    add(
        "--store-timeout",
        **_TIME,
        default=120.0,
        help="how long to wait for the store before exit 69 (2m)",
    )
    add(
        "--move-after",
        type=values.positive,
        metavar="N",
        help="exit 76 after N interruptions in a row without progress",
    )
    add(
        "--give-up-after",
        type=values.positive,
        metavar="N",
        help="fail after N interruptions in a row without progress",
    )

    add = group("tracking")
    add(
        "--metrics",
        **_MANY,
        type=values.parsed_by(parse_metrics),
        metavar="HOW",
        help="read them from the output: json, marian or a regular expression",
    )
    add(
        "--wandb-mode",
        choices=("auto", "online", "offline", "disabled"),
        default="auto",
        help="auto is online where there is an API key",
    )
    add(
        "--wandb-send",
        choices=("live", "committed"),
        default="live",
        help="committed lags by a checkpoint, and equals the store (live)",
    )
    add(
        "--wandb-attempts",
        choices=("merge", "separate"),
        default="merge",
        help="one run, or one for each attempt (merge)",
    )
    add(
        "--wandb-ranks",
        choices=("first", "last", "each"),
        default="first",
        help="which ranks and roles make a run (first)",
    )
    add("--wandb-artifact", action="store_true", help="log the output as an artifact")
    add("--wandb-project", metavar="NAME", help="sets WANDB_PROJECT")
    add("--wandb-entity", metavar="NAME", help="sets WANDB_ENTITY")
    add("--wandb-group", metavar="NAME", help="sets WANDB_RUN_GROUP")
    add("--wandb-tag", **_MANY, metavar="TAG", help="adds to WANDB_TAGS")
    add("--tensorboard-dir", **_FOLDER, help="also write the curve here, for TensorBoard")
    add(
        "--mlflow-uri",
        type=values.matching(MLFLOW_URI, "a server's address with no password in it"),
        metavar="URL",
        help="also send the curve to this MLflow server",
    )
    add("--mlflow-experiment", metavar="NAME", help="its experiment (the W&B group)")

    add = group("written by `respot render`")
    add("--workdir", **_FOLDER, help="holds the code, inputs, output and checkpoints")
    add(
        "--code",
        type=values.digest,
        metavar="DIGEST",
        help="start in this stored copy of a project",
    )
    add("--inputs", type=values.digest, metavar="DIGEST", help="fetch this stored list of inputs")


def declare_checkpoints(add: Callable[..., object]) -> None:
    add("--checkpoint-dir", **_FOLDER, help="where the command saves")
    add(
        "--checkpoint-format",
        type=values.checkpoint_format,
        default=AUTO,
        metavar="NAME",
        help=f"{', '.join(f.name for f in RECOGNISED)} or marker:FILE (auto)",
    )
    add(
        "--checkpoint-with", **_MANY, metavar="GLOB", help="more files to keep with each checkpoint"
    )
    add(
        "--resume-args", metavar="ARGS", help="added when there is a checkpoint; {path} is its path"
    )
    add(
        "--keep",
        type=values.positive,
        default=DEFAULT_KEEP,
        metavar="N",
        help="how many to keep (%(default)s)",
    )
    add("--every", **_TIME, default=DEFAULT_EVERY, help="between timed saves (10m)")

    add(
        "--no-hook",
        action="store_true",
        help="add no callback to a Hugging Face or Lightning script",
    )


def declare_drilled(parser: ArgumentParser) -> None:
    """Those that `drill` passes on for a bare command."""
    add = parser.add_argument_group("for a command, as for `respot exec`").add_argument
    declare_checkpoints(add)
    add("--output", **_FOLDER, help="the folder of results to compare")
    add("--grace", **_TIME, help="how long a notice leaves (30s)")
    add(
        "--metrics",
        **_MANY,
        metavar="HOW",
        type=values.parsed_by(parse_metrics),
        help="read them from the output",
    )
