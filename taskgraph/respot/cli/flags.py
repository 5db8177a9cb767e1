"""The flags that commands share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from respot.base.registry import ORCHESTRATORS
from respot.settings import values
from respot.settings.flags import Parser

LAST_SUBMITTED = "the orchestrator to ask (the one that the pipeline was last submitted to)"
_FILE_SUFFIXES = (".yaml", ".yml", ".json")


def command_parser(name: str, summary: str) -> Parser:
    parser = Parser(prog=f"respot {name}", description=f"{summary[0].upper()}{summary[1:]}.")
    _add_debug(parser)
    return parser


def add_commands(
    parser: ArgumentParser, metavar: str, summaries: Mapping[str, str]
) -> dict[str, Parser]:
    """Lists them for `--help` and for completion. `command_parser` reads the one that is run."""
    listed = parser.add_subparsers(metavar=metavar, required=True, parser_class=Parser)
    commands = {name: listed.add_parser(name, help=summary) for name, summary in summaries.items()}
    for command in commands.values():
        _add_debug(command)
    return commands


def _add_debug(parser: ArgumentParser) -> None:
    parser.add_argument("--debug", action="store_true", help="print what respot decides, and why")


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    arguments = parser.parse_intermixed_args(words)
    if "names" in arguments:  # [FILE] [TASK ...]
        has_file = arguments.names and arguments.names[0].lower().endswith(_FILE_SUFFIXES)
        arguments.file = Path(arguments.names.pop(0)) if has_file else None
        arguments.only = [*vars(arguments).get("only", ()), *arguments.names]
    return arguments


def add_repeatable(
    parser: ArgumentParser, flag: str, metavar: str, help: str, **options: Any
) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=help, **options)


def add_pipeline(
    parser: ArgumentParser, *, by_name: bool = False, only: bool = True, store: bool = True
) -> None:
    add, about = parser.add_argument, "the pipeline file (respot.yaml)"
    if by_name:
        about += ", then tasks, named as for --only"
        add("names", nargs="*", metavar="[FILE] TASK", help=about)
    else:
        add("file", nargs="?", type=Path, metavar="FILE", help=about)
    add_repeatable(parser, "--set", "NAME=VALUE", "set a variable", type=values.pair)
    if store:
        about = "use this store in place of the file's"
        add("--store", type=values.address, metavar="URL", help=about)
    if only:
        about = "act only on these tasks; a name means all its instances, and * is a wildcard"
        add_repeatable(parser, "--only", "LABEL", about)


def add_selection(parser: ArgumentParser) -> None:
    add_pipeline(parser, by_name=True)
    parser.add_argument(
        "--key",
        type=values.key,
        help="read this key, with no pipeline file; its start is enough if it is unique",
    )


def add_whole_store(parser: ArgumentParser, name: str, about: str) -> None:
    """For a command that needs the pipeline file, if at all, only to find the store."""
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar=f"[FILE] {name}",
        help=f"a pipeline file that names the store, {about}",
    )
    add_repeatable(
        parser, "--set", "NAME=VALUE", "set a variable of the pipeline file", type=values.pair
    )
    add(
        "--store",
        type=values.address,
        metavar="URL",
        help="the store to use (the one that respot.yaml names)",
    )


def add_orchestrator(
    parser: ArgumentParser, flag: str, help: str, *, required: bool = False
) -> None:
    parser.add_argument(flag, required=required, choices=ORCHESTRATORS.names, help=help)
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig context")


def add_earlier_state(parser: ArgumentParser) -> None:
    add_pipeline(parser)
    parser.add_argument(
        "--if-exists",
        choices=("resume", "override", "fail"),
        help="what to do with a task that has run before; with --only, it applies only to those "
        "tasks",
    )
    about = (
        "let a changed task go on from its previous key's newest checkpoint, in the same W&B "
        "run. With @STEP, it goes on from that step in a new run"
    )
    add_repeatable(
        parser, "--continue", "TASK[@STEP]", about, dest="continued", type=values.at_step
    )


def add_listing(parser: ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
