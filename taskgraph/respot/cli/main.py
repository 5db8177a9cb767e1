"""The `respot` program."""

from __future__ import annotations

import gc
import importlib
import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import NoReturn

from respot.base import debug
from respot.base.errors import PlacedError, RespotError, UsageError, explain, suggest
from respot.base.parallel import in_background
from respot.base.version import VERSION
from respot.cli import flags
from respot.settings.flags import Parser

COMMANDS = {
    "init": "write a starter pipeline",
    "check": "validate a pipeline file",
    "schema": "print the pipeline file's JSON Schema, for editors",
    "completion": "print a script that completes commands and flags in your shell",
    "graph": "show the tasks and their keys",
    "run": "run the graph on this machine",
    "render": "print the definitions for an orchestrator",
    "submit": "send the graph to an orchestrator",
    "cancel": "stop submitted tasks, keeping their checkpoints",
    "submissions": "list who has submitted the pipeline, where, and how it stands",
    "status": "show each task's attempts",
    "runs": "list every key that a store holds, newest first",
    "logs": "print a task's stored output, or its curve",
    "report": "write a page with the timeline and the curves",
    "drill": "interrupt a task on this machine, and check that it resumes exactly",
    "get": "download a finished task's output",
    "sync": "send the trackers the metrics that they are missing",
    "checkpoints": "list, download, roll back, explain and clean up checkpoints",
    "gc": "delete old keys from a store, and files that no key needs",
    "exec": (
        "run a command so that it can be interrupted: restore its last checkpoint, and store new "
        "ones"
    ),
    "reconcile": "keep a submitted pipeline going; drivers and follow-up tasks run this for you",
}


def main(argv: Sequence[str] | None = None) -> int:
    code = _guarded(argv)
    if argv is None and in_background.was_used:
        # A replaced request may not have ended, and the interpreter's shutdown would abort on it.
        with suppress(OSError):  # Nobody reads it.
            sys.stdout.flush()
        os._exit(code)
    return code


def _guarded(argv: Sequence[str] | None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    gc.set_threshold(100_000)  # Imports and graphs make many objects, and little garbage.
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # `respot logs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (RespotError, OSError) as error:
        prefix = "" if isinstance(error, PlacedError) else "respot: "
        print(prefix + explain(error), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _run(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        _answer_without_command(words)
    arguments = parse_command(words[0], words[1:])
    debug.show_if_asked(flag=arguments.debug)
    return int(_module(words[0]).run(arguments))


def parse_command(name: str, words: list[str]) -> Namespace:
    command = _module(name)
    command.add_arguments(parser := flags.command_parser(name, COMMANDS[name]))
    arguments: Namespace = getattr(command, "parse", flags.parse)(parser, words)
    return arguments


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"respot.cli.commands.{name}")


def whole_parser() -> Parser:
    """Every command with its flags. It imports them all, so no other command waits for it."""
    parser, commands = _program()
    for name, command in commands.items():
        _module(name).add_arguments(command)
    return parser


def _program() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(
        prog="respot",
        description="Train on spot machines as if they were never interrupted.",
        epilog="`respot COMMAND --help` lists a command's flags, with defaults in parentheses. "
        "Write a TIME as 90, 90s or 1h30m. respot exits 2 for bad usage or a bad file, and 1 when "
        "a task fails.",
    )
    parser.add_argument("--version", action="version", version=f"respot {VERSION}")
    return parser, flags.add_commands(parser, "COMMAND", COMMANDS)


def _answer_without_command(words: list[str]) -> NoReturn:
    if words and not words[0].startswith("-"):
        raise UsageError(f'"{words[0]}" is not a command.{suggest(words[0], COMMANDS)}')
    parser, _ = _program()
    if words:
        parser.parse_args(words)
    parser.print_help()
    parser.exit(2)
