"""`respot exec`."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import NoReturn

from respot.attempt.entrypoint import run_attempt
from respot.attempt.options import Options
from respot.journal.verdict import Policy
from respot.tracking import wandb


def main(arguments: Namespace) -> NoReturn:
    default_grace = 120 if arguments.cloud_notices == "aws" else 30
    code = run_attempt(
        Options(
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
            checkpoint_dir=arguments.checkpoint_dir,
            format=arguments.checkpoint_format,
            companions=arguments.checkpoint_with,
            resume_args=arguments.resume_args,
            cloud=arguments.cloud_notices,
            cloud_endpoint=arguments.cloud_endpoint,
            keep=arguments.keep,
            every=arguments.every,
            policy=Policy(arguments.retries, arguments.move_after, arguments.give_up_after),
            grace=default_grace if arguments.grace is None else arguments.grace,
            timeout=arguments.timeout,
            stall_timeout=arguments.stall_timeout,
            startup_timeout=arguments.startup_timeout,
            time_limit=arguments.time_limit,
            store_timeout=arguments.store_timeout,
            wandb=wandb.Settings(
                arguments.wandb_project,
                arguments.wandb_entity,
                arguments.wandb_group,
                arguments.wandb_tag,
            ),
        )
    )
    # A thread may still be inside a request, and the interpreter's shutdown would abort on it.
    os._exit(code)
