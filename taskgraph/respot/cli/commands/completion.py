"""`respot completion`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import shtab

from respot.cli.main import whole_parser

_SHELLS = ("bash", "zsh", "fish")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SHELLS, help="the shell to print the script for")


def run(arguments: Namespace) -> int:
    parser = whole_parser()
    _offer_paths(parser)
    print(shtab.complete(parser, arguments.shell))
    return 0


def _offer_paths(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _offer_paths(command)
        elif "FILE" in str(action.metavar):
            vars(action)["complete"] = shtab.FILE
        elif action.metavar == "DIR":
            vars(action)["complete"] = shtab.DIRECTORY
