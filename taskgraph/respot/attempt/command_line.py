"""The command as an attempt starts it: with the resume arguments, and its inputs' addresses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from respot.attempt.workspace import Workspace
from respot.base import folders
from respot.base.errors import RespotError
from respot.settings.exec import ExecSettings
from respot.shell import conditional, replacing
from respot.shell.pipes import with_guarded_pipes
from respot.shell.resume_args import with_resume


def command_for(settings: ExecSettings, resume_from: str | None) -> Sequence[str]:
    if settings.resume_args is None:
        return with_guarded_pipes(settings.command)
    try:
        return with_guarded_pipes(with_resume(settings.command, settings.resume_args, resume_from))
    except ValueError as error:
        raise RespotError(f"--resume-args: {error}") from None


def without_the_absent(settings: ExecSettings, paths: Iterable[str]) -> ExecSettings:
    """`| each` has given a word for every instance of an optional need."""
    absent, resume_args = set(map(conditional.name_of, paths)), settings.resume_args
    return replace(
        settings,
        command=conditional.in_command(settings.command, absent),
        env={name: conditional.in_text(value, absent) for name, value in settings.env.items()},
        resume_args=resume_args and conditional.in_text(resume_args, absent),
    )


def with_addresses(workspace: Workspace, inputs: Mapping[str, str]) -> ExecSettings:
    """Where a need's output lies is known only once it has finished, long after the rendering."""
    settings = workspace.settings
    if not inputs:
        return settings
    top = f"{settings.workdir}/{folders.INPUTS}"
    addresses = {f"{top}/{path}": address for path, address in inputs.items()}
    try:
        command = replacing.in_command(settings.command, addresses)
        resume_args = settings.resume_args and replacing.in_script(settings.resume_args, addresses)
    except ValueError as error:
        raise RespotError(f"cannot give the command an input's address: {error}") from None
    env = {name: replacing.in_word(value, addresses) for name, value in settings.env.items()}
    for need in {path.partition("/")[0] for path in inputs}:
        whole = {f"{top}/{need}": ""}
        if any(replacing.in_word(word, whole) != word for word in (*command, *env.values())):
            raise RespotError(
                f'"{need}" has several instances, and in place each has an address of its own. '
                f"Write {{{{ inputs.{need} | each }}}}"
            )
    return replace(settings, command=command, env=env, resume_args=resume_args)
