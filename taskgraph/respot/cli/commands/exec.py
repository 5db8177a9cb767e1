"""`respot exec`."""

from __future__ import annotations

import gc
import os
import re
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from respot.attempt.process import reaper
from respot.attempt.runtime import find_runtime
from respot.base import linux
from respot.base.errors import UsageError
from respot.base.metric_names import is_loss
from respot.base.version import VERSION
from respot.settings import exec as exec_settings
from respot.settings.exec import ExecSettings
from respot.settings.flags import flags_of, from_values


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "respot exec [options] -- COMMAND..."
    exec_settings.add_arguments(parser)


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    try:
        arguments = exec_settings.parse_arguments(parser, words)
    except UsageError as error:
        raise UsageError(f"{error} {_versions(words)}") from None
    if not arguments.command:
        parser.error("name the command to run after --")
    return arguments


def _versions(words: list[str]) -> str:
    """A flag or a value that is unknown here may be a newer release's."""
    prefix = f"--env={exec_settings.SUBMITTED_BY}="
    theirs = next((word.removeprefix(prefix) for word in words if word.startswith(prefix)), "")
    if _release(theirs) <= _release(VERSION):
        return f"This is respot {VERSION}."
    return (
        f"This is respot {VERSION}, and respot {theirs} submitted the task. "
        f"Upgrade respot in the task's image to {theirs}."
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)[:3]]


def run(arguments: Namespace) -> NoReturn:
    started = reaper.start()  # It gets ready while the rest is imported.
    runtime, given = find_runtime(os.environ, arguments.nodes)[0], vars(arguments)
    unstated = {
        name for name, flag in flags_of(ExecSettings).items() if given[name] == flag.default
    }
    known = {name: value for name, value in runtime.defaults(given).items() if name in unstated}
    settings = from_values(ExecSettings, given | known)
    if settings.nodes > 1 and settings.node_rank is None:
        raise UsageError("--nodes needs --node-rank, which counts from 0")
    if settings.node >= settings.nodes:
        raise UsageError(
            f"--node-rank counts from 0, so it must be below --nodes, {settings.nodes}"
        )
    if settings.keep_best and not (settings.keep_best_mode or is_loss(settings.keep_best)):
        raise UsageError(f"--keep-best {settings.keep_best} needs --keep-best-mode min or max")
    if not settings.keep_best and (settings.keep_best_mode or settings.keep_best_count > 1):
        raise UsageError("--keep-best-mode and --keep-best-count need --keep-best METRIC")
    if not settings.notify and (settings.notify_when or settings.notify_stuck_after):
        raise UsageError("--notify-when and --notify-stuck-after need --notify NAME")
    from respot.attempt.entrypoint import run_attempt

    # This process may live for weeks, and must not grow.
    gc.freeze()
    gc.set_threshold(700)
    linux.reuse_buffers()
    code = run_attempt(settings, runtime, started)
    # A thread may still be inside a request, and the interpreter's shutdown would abort on it.
    os._exit(code)
