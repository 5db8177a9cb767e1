"""`respot exec`."""

from __future__ import annotations

import gc
import os
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from respot.attempt.process import reaper
from respot.base import linux
from respot.base.defaults import DEFAULT_GRACE
from respot.base.errors import UsageError
from respot.cli.exec_flags import declare_exec


def add_arguments(parser: ArgumentParser) -> None:
    declare_exec(parser)


def parse(parser: ArgumentParser, rest: list[str]) -> Namespace:
    arguments = parser.parse_args(rest)
    arguments.command = arguments.command[arguments.command[:1] == ["--"] :]
    if not arguments.command:
        parser.error("name the command to run after --")
    return arguments


def run(arguments: Namespace) -> NoReturn:
    if arguments.nodes > 1 and arguments.node_rank is None:
        raise UsageError("--nodes needs --node-rank, which counts from 0")
    if (arguments.node_rank or 0) >= arguments.nodes:
        raise UsageError(
            f"--node-rank counts from 0, so it must be below --nodes, {arguments.nodes}"
        )
    started = reaper.start()  # It gets ready while the rest is imported.
    from respot.attempt.entrypoint import run_attempt
    from respot.journal.retries import Policy
    from respot.settings.exec import ExecSettings
    from respot.settings.tracking import TrackingSettings, Wandb

    # This process may live for weeks, and must not grow.
    gc.freeze()
    gc.set_threshold(700)
    linux.reuse_buffers()
    default_grace = 120 if arguments.cloud_notices == "aws" else DEFAULT_GRACE
    code = run_attempt(
        ExecSettings(
            keeper=started,
            command=arguments.command,
            store=arguments.store,
            key=arguments.key,
            label=arguments.name,
            workdir=arguments.workdir,
            code=arguments.code,
            inputs=arguments.inputs,
            output=arguments.output,
            env=dict(arguments.env),
            secrets=arguments.secret,
            taskcluster_secret=arguments.taskcluster_secret,
            checkpoint_dir=arguments.checkpoint_dir,
            format=arguments.checkpoint_format,
            companions=arguments.checkpoint_with,
            resume_args=arguments.resume_args,
            cloud=arguments.cloud_notices,
            cloud_endpoint=arguments.cloud_endpoint,
            hook=not arguments.no_hook,
            keep=arguments.keep,
            every=arguments.every,
            policy=Policy(arguments.retries, arguments.move_after, arguments.give_up_after),
            grace=default_grace if arguments.grace is None else arguments.grace,
            timeout=arguments.timeout,
            stall_timeout=arguments.stall_timeout,
            startup_timeout=arguments.startup_timeout,
            time_limit=arguments.time_limit,
            store_timeout=arguments.store_timeout,
            nodes=arguments.nodes,
            node=arguments.node_rank or 0,
            metrics=arguments.metrics,
            tracking=TrackingSettings(
                Wandb(
                    project=arguments.wandb_project,
                    entity=arguments.wandb_entity,
                    group=arguments.wandb_group,
                    tags=arguments.wandb_tag,
                    mode=arguments.wandb_mode,
                    send=arguments.wandb_send,
                    attempts=arguments.wandb_attempts,
                    ranks=arguments.wandb_ranks,
                    artifact=arguments.wandb_artifact,
                ),
                tensorboard_dir=arguments.tensorboard_dir
                and os.path.abspath(arguments.tensorboard_dir),
                mlflow_uri=arguments.mlflow_uri,
                mlflow_experiment=arguments.mlflow_experiment,
            ),
        )
    )
    # A thread may still be inside a request, and the interpreter's shutdown would abort on it.
    os._exit(code)
