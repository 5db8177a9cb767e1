"""The flags that commands share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _ActionsContainer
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
    add(parser, "--debug", "print what respot decides, and why")


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    arguments = parser.parse_intermixed_args(words)
    if "names" in arguments:  # [FILE] [TASK ...]
        has_file = arguments.names and arguments.names[0].lower().endswith(_FILE_SUFFIXES)
        arguments.file = Path(arguments.names.pop(0)) if has_file else None
        arguments.only = [*vars(arguments).get("only", ()), *arguments.names]
    return arguments


def add(parser: _ActionsContainer, usage: str, help: str, type: Any = str, **options: Any) -> None:
    """A flag as a manual shows it: `--follow -f`, `--step N`, or `--key KEY ...` for several."""
    words = usage.removesuffix(" ...").split()
    names = [word for word in words if word.startswith("-")]
    match words[len(names) :]:
        case []:
            options.update(action="store_true")
        case [value] if usage.endswith("..."):
            options.update(type=type, metavar=value, action="append", default=[])
        case [value]:
            options.update(type=type, metavar=value)
        case several:
            options.update(type=type, metavar=tuple(several), nargs=len(several))
    parser.add_argument(*names, help=help, **options)


def add_pipeline(
    parser: ArgumentParser, *, by_name: bool = False, only: bool = True, store: bool = True
) -> None:
    about = "the pipeline file (respot.yaml)"
    if by_name:
        about += ", then tasks, named as for --only"
        parser.add_argument("names", nargs="*", metavar="[FILE] TASK", help=about)
    else:
        parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help=about)
    add(parser, "--set NAME=VALUE ...", "set a variable", values.pair)
    if store:
        about = "use this store in place of the file's"
        add(parser, "--store URL", about, values.address)
    if only:
        about = "act only on these tasks; a name means all its instances, and * is a wildcard"
        add(parser, "--only LABEL ...", about)


def add_selection(parser: ArgumentParser) -> None:
    add_pipeline(parser, by_name=True)
    about = "read this key, with no pipeline file; its start is enough if it is unique"
    add(parser, "--key KEY", about, values.key)


def add_whole_store(parser: ArgumentParser, name: str, about: str) -> None:
    """For a command that needs the pipeline file, if at all, only to find the store."""
    about = f"a pipeline file that names the store, {about}"
    parser.add_argument("names", nargs="*", metavar=f"[FILE] {name}", help=about)
    add(parser, "--set NAME=VALUE ...", "set a variable of the pipeline file", values.pair)
    add(parser, "--store URL", "the store to use (the one that respot.yaml names)", values.address)


def add_orchestrator(
    parser: ArgumentParser, flag: str, help: str, *, required: bool = False
) -> None:
    parser.add_argument(flag, required=required, choices=ORCHESTRATORS.names, help=help)
    add(parser, "--context NAME", "the kubeconfig context")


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
    add(parser, "--continue TASK[@STEP] ...", about, values.at_step, dest="continued")
    about = (
        "let a changed task stand on a finished key, by default its last, so that what depends "
        "on it keeps its keys"
    )
    add(parser, "--reuse TASK[=KEY] ...", about, values.on_key)


def add_listing(parser: ArgumentParser) -> None:
    add_selection(parser)
    add(parser, "--json", "print JSON")


def add_hold(parser: ArgumentParser) -> None:
    about = "keep the machine and the folder of a task that has failed for good, for this long"
    add(parser, "--hold-on-failure TIME", about, values.duration)


def add_submission(parser: ArgumentParser, verb: str) -> None:
    about = f"{verb} the tasks of this submission; the start of its id is enough if it is unique"
    add(parser, "--submission ID", about, values.matching("[0-9a-f]{1,8}", "a submission's id"))
