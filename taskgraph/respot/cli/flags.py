"""Every command, and its flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from respot.base import folders
from respot.base.errors import UsageError, suggest
from respot.cli import values
from respot.cli.exec_flags import declare_drilled, declare_exec

_ORCHESTRATORS = ("kubernetes", "taskcluster")
_LAST_SUBMITTED = "the orchestrator (where it was last submitted)"
_FILE_SUFFIXES = (".yaml", ".yml", ".json")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(
            f"{message}{'' if message.endswith(('.', '?')) else '.'} See `{self.prog} --help`."
        )


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"respot {version('respot')}")
        parser.exit()


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="respot",
        description="Train on spot machines as if they were never interrupted.",
        epilog="`respot COMMAND --help` lists a command's flags, with defaults in parentheses. "
        "A TIME is like 90, 90s or 1h30m. Bad usage or a bad file exits 2, and a failed task 1.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, (summary, declare) in _COMMANDS.items():
        if argv and argv[0] in _COMMANDS and argv[0] != name:
            continue  # Declaring them all takes as long as starting Python.
        declare(commands.add_parser(name, help=summary, description=_sentence(summary)))
    if not argv:
        parser.print_help()
        parser.exit(2)
    name, *rest = argv
    if name not in _COMMANDS:
        if not name.startswith("-"):
            raise UsageError(f'"{name}" is not a command.{suggest(name, _COMMANDS)}')
        return parser.parse_args(argv)
    command, arguments = commands.choices[name], argparse.Namespace(subcommand=name)
    if name == "checkpoints":
        if not rest or rest[0] not in _CHECKPOINT_ACTIONS:
            return command.parse_args(rest)
        arguments.action, *rest = rest
        summary, declare = _CHECKPOINT_ACTIONS[arguments.action]
        command = _Parser(prog=f"{command.prog} {arguments.action}", description=_sentence(summary))
        declare(command)
    if name == "drill":
        return _parse_drill(command, rest, arguments)
    if name == "exec":
        arguments = command.parse_args(rest, arguments)
        arguments.command = arguments.command[arguments.command[:1] == ["--"] :]
        if not arguments.command:
            command.error("name the command to run after --")
        return arguments
    arguments = command.parse_intermixed_args(rest, arguments)
    if "names" in arguments:  # [FILE] [TASK ...]
        has_file = arguments.names and arguments.names[0].lower().endswith(_FILE_SUFFIXES)
        arguments.file = Path(arguments.names.pop(0)) if has_file else None
        arguments.only += arguments.names
    return arguments


def _sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."


def _pipeline(
    parser: _Parser, *, by_name: bool = False, only: bool = True, store: bool = True
) -> None:
    if by_name:
        parser.add_argument(
            "names",
            nargs="*",
            metavar="[FILE] TASK",
            help="the pipeline file (respot.yaml), then tasks, named as for --only",
        )
    else:
        parser.add_argument(
            "file", nargs="?", type=Path, metavar="FILE", help="the pipeline file (respot.yaml)"
        )
    add = parser.add_argument
    add(
        "--set",
        action="append",
        default=[],
        type=values.pair,
        metavar="NAME=VALUE",
        help="set a variable",
    )
    if store:
        add(
            "--store",
            type=values.address,
            metavar="URL",
            help="use this store in place of the file's",
        )
    if only:
        add(
            "--only",
            action="append",
            default=[],
            metavar="LABEL",
            help="just these tasks; a name means all its instances, and * is a wildcard",
        )


def _stored(parser: _Parser) -> None:
    _pipeline(parser, by_name=True)
    parser.add_argument(
        "--key", type=values.key, help="read this key, with no need of a pipeline file"
    )


def _init(parser: _Parser) -> None:
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="the file to write (respot.yaml)"
    )
    parser.add_argument("--ci", choices=("taskcluster",), help="also write a .taskcluster.yml")


def _graph(parser: _Parser) -> None:
    _pipeline(parser)
    parser.add_argument(
        "--format",
        choices=("tree", "json", "mermaid"),
        default="tree",
        help="how to show it (tree)",
    )


def _where(parser: _Parser, flag: str, help: str, *, required: bool = False) -> None:
    parser.add_argument(flag, required=required, choices=_ORCHESTRATORS, help=help)
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig context")


def _check(parser: _Parser) -> None:
    _pipeline(parser, only=False)
    _where(parser, "--on", "also check this orchestrator, the store and the keys")


def _earlier_state(parser: _Parser) -> None:
    _pipeline(parser)
    parser.add_argument(
        "--if-exists",
        choices=("resume", "override", "fail"),
        help="what to do with earlier state; with --only, for just those tasks",
    )
    parser.add_argument(
        "--continue",
        dest="continued",
        action="append",
        default=[],
        metavar="TASK",
        help="let a changed task take over its last key's newest checkpoint and W&B run",
    )


def _submit(parser: _Parser) -> None:
    _earlier_state(parser)
    _where(parser, "--to", "the orchestrator", required=True)
    parser.add_argument("--wait", action="store_true", help="stay, and exit with the result")


def _cancel(parser: _Parser) -> None:
    _pipeline(parser, by_name=True)
    _where(parser, "--on", _LAST_SUBMITTED)


def _reconcile(parser: _Parser) -> None:
    add = parser.add_argument
    add("--store", type=values.address, required=True, metavar="URL", help="the store")
    add("--submission", type=values.digest, required=True, metavar="DIGEST", help="the graph in it")
    add(
        "--after",
        type=values.key,
        metavar="KEY",
        help="for a follow-up, the key whose task has ended",
    )
    add("--taskcluster-secret", metavar="NAME", help="take each --secret from this secret's fields")
    add("--secret", action="append", default=[], metavar="NAME", help="a variable for the store")


def _run(parser: _Parser) -> None:
    _earlier_state(parser)
    parser.add_argument(
        "--jobs",
        "-j",
        type=values.positive,
        metavar="N",
        help="tasks at once (one a core, at least 2)",
    )


def _render(parser: _Parser) -> None:
    _pipeline(parser)
    add = parser.add_argument
    add("--to", required=True, choices=_ORCHESTRATORS, help="the orchestrator")
    add("--upload", action="store_true", help="also store the code and data that the tasks read")


def _listing(parser: _Parser) -> None:
    _stored(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _status(parser: _Parser) -> None:
    _listing(parser)
    _where(parser, "--on", _LAST_SUBMITTED)


def _logs(parser: _Parser) -> None:
    _stored(parser)
    _where(parser, "--on", _LAST_SUBMITTED)
    add = parser.add_argument
    add("--driver", action="store_true", help="print the log of the driver, or of a follow-up")
    add("--attempt", type=values.count, metavar="N", help="just this attempt")
    add("--follow", "-f", action="store_true", help="wait for it to start, and print while it runs")
    add("--role", type=values.key, metavar="NAME", help="just this role or rank, such as rank-1")
    add("--curve", action="store_true", help="print the metrics as JSON lines, one a step")


def _get(parser: _Parser) -> None:
    _stored(parser)
    parser.add_argument(
        "--to", type=Path, metavar="DIR", help=f"a new or empty folder ({folders.DOWNLOADS}/KEY)"
    )


def _report(parser: _Parser) -> None:
    _stored(parser)
    parser.add_argument(
        "--to", type=Path, metavar="FILE", help=f"the page ({folders.DOWNLOADS}/report.html)"
    )


def _drill(parser: _Parser) -> None:
    parser.usage = (
        "respot drill [FILE] [--only LABEL] [options]\n       respot drill [options] -- COMMAND..."
    )
    _pipeline(parser, store=False)
    _drill_itself(parser)
    declare_drilled(parser)


def _drill_itself(parser: _Parser) -> None:
    add = parser.add_argument
    add("--notices", type=values.count, default=3, metavar="N", help="how many notices (3)")
    add("--kills", type=values.count, default=2, metavar="N", help="how many hard kills (2)")
    add("--seed", type=values.count, default=0, metavar="N", help="decides where they fall (0)")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="GLOB",
        help="a file, or a metric's name, not to compare",
    )
    add("--json", action="store_true", help="print JSON")


def _parse_drill(
    parser: _Parser, rest: list[str], arguments: argparse.Namespace
) -> argparse.Namespace:
    """A bare command's flags go on to `exec` as they were typed."""
    end = rest.index("--") if "--" in rest else len(rest)
    arguments = parser.parse_intermixed_args(rest[:end], arguments)
    arguments.command, own = rest[end + 1 :], _Parser()
    _drill_itself(own)
    _, arguments.flags = own.parse_known_args(rest[:end])
    if arguments.command and (arguments.file or arguments.only or arguments.set):
        parser.error("give a pipeline's task or a command, not both")
    given = (word.partition("=")[0] for word in arguments.flags if word.startswith("--"))
    if not arguments.command and (
        flag := next((f for f in given if f not in ("--only", "--set")), None)
    ):
        parser.error(f"{flag} is for a command after --. A task's settings are in its file")
    return arguments


def _checkpoints(parser: _Parser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, (summary, _) in _CHECKPOINT_ACTIONS.items():
        actions.add_parser(name, help=summary)


def _get_checkpoint(parser: _Parser) -> None:
    _stored(parser)
    add = parser.add_argument
    add("--step", type=values.count, metavar="N", help="the one at this step (the newest)")
    add("--back", type=values.count, default=0, metavar="N", help="the one N before the newest")
    add("--to", type=Path, metavar="DIR", help=f"a new or empty folder (in {folders.DOWNLOADS})")


def _gc(parser: _Parser) -> None:
    _stored(parser)
    add = parser.add_argument
    add(
        "--keep",
        type=values.positive,
        metavar="N",
        help="first drop all but the newest N checkpoints",
    )
    add("--dry-run", action="store_true", help="only say what would go")


_CHECKPOINT_ACTIONS: dict[str, tuple[str, Callable[[_Parser], None]]] = {
    "ls": ("list the checkpoints that the store keeps", _listing),
    "get": ("download a checkpoint with its companions, verified", _get_checkpoint),
    "gc": ("delete uploaded files that no checkpoint or output refers to", _gc),
}
_COMMANDS: dict[str, tuple[str, Callable[[_Parser], None]]] = {
    "init": ("write a starter pipeline", _init),
    "check": ("validate a pipeline file", _check),
    "schema": ("print the pipeline file's JSON Schema, for editors", lambda parser: None),
    "graph": ("show the tasks and their keys", _graph),
    "run": ("run the graph on this machine", _run),
    "render": ("print the definitions for an orchestrator", _render),
    "submit": ("send the graph to an orchestrator", _submit),
    "cancel": ("stop submitted tasks, keeping their checkpoints", _cancel),
    "status": ("show each task's attempts", _status),
    "logs": ("print a task's stored output, or its curve", _logs),
    "report": ("write a page with the timeline and the curves", _report),
    "drill": ("check that a task resumes exactly, before a cluster does", _drill),
    "get": ("download a finished task's output", _get),
    "sync": ("send the trackers all that they lack", _stored),
    "checkpoints": ("list, download and clean up checkpoints", _checkpoints),
    "exec": ("run one attempt of a command: restore, supervise, upload", declare_exec),
    "reconcile": ("keep a submitted graph going; the driver and follow-ups run it", _reconcile),
}
