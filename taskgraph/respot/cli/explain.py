"""`respot checkpoints explain`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from respot.base.errors import UsageError
from respot.base.units import count_text, size_text
from respot.cli import flags
from respot.cli.replay import Explanation, explain
from respot.cli.text import table
from respot.files.listing import Listing, is_under, total_size
from respot.formats.checkpoints import AUTO
from respot.settings.exec import CHECKPOINTS, ExecSettings
from respot.settings.flags import add_flags, from_values

_MOST_LINES = 12


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="a folder in which a trainer has saved"
    )
    flags.add(parser, "--json", "print JSON, with every path")
    add_flags(parser, ExecSettings, CHECKPOINTS)


def run(arguments: Namespace) -> None:
    folder, settings = arguments.folder, from_values(ExecSettings, vars(arguments))
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    found = explain(folder.absolute(), settings.format, settings.globs, settings.without)
    print(_json(folder, found) if arguments.json else _text(folder, found, settings.resume_args))


def _left_out(found: Explanation) -> dict[str, str]:
    reasons = dict.fromkeys(found.without, "`without` names it")
    if found.save and found.contents:
        reasons |= found.contents.left_out
        later = (path for path in found.later if not is_under(path, reasons))
        reasons |= dict.fromkeys(later, "written after the save; the next save would keep it")
    return dict(sorted(reasons.items()))


def _json(folder: Path, found: Explanation) -> str:
    save, listing = found.save, found.contents.listing if found.contents else ()
    files = [entry.path for entry in listing if entry.kind != "folder"]
    values = {
        "path": save and str(folder / save.name),
        "step": save and save.step,
        "format": save and save.format.name,
        "save": sorted(save.members) if save else [],
        "with_it": [path for path in files if save and path not in save.members],
        "left_out": _left_out(found),
        "problem": found.problem,
    }
    return json.dumps(values, indent=2)


def _text(folder: Path, found: Explanation, resume_args: str | None) -> str:
    save, lines = found.save, []
    if save and found.contents:
        step = "" if save.step is None else f", step {save.step}{' by its name' * save.is_label}"
        format = "" if save.format is AUTO else f" ({save.format.name})"
        files = [entry for entry in found.contents.listing if entry.kind != "folder"]
        lines += [f"The newest complete save is {save}{step}{format}.", ""]
        lines += _section("The save", [e for e in files if e.path in save.members])
        lines += _section("Kept with it", [e for e in files if e.path not in save.members])
    else:
        lines += [f"There is no complete save in {folder}, so respot would store nothing.", ""]
        if found.later and not found.problem:
            lines += ["These are logs, settings, pictures or parts, which make no save:"]
            lines += [_rows([path, ""] for path in found.later), ""]
    if left_out := _left_out(found):
        lines += ["Left out:", _rows([path, why] for path, why in left_out.items()), ""]
    if found.problem:
        lines += [f"Not a complete save: {found.problem}.", ""]
    if save:
        lines += [f"warning: {warning}" for warning in save.warnings.values()]
        lines.append(f"{{path}} is {folder / save.name}")
        if resume_args:
            lines.append(f"A resume adds: {resume_args.replace('{path}', str(folder / save.name))}")
    return "\n".join(lines).rstrip()


def _section(title: str, files: Listing) -> list[str]:
    if not files:
        return []
    heading = f"{title}: {count_text(len(files), 'file')}, {size_text(total_size(files))}"
    largest = sorted(files, key=lambda entry: -entry.size) if len(files) > _MOST_LINES else files
    rows = ([e.path, f"→ {e.target}" if e.kind == "link" else size_text(e.size)] for e in largest)
    return [heading, _rows(rows), ""]


def _rows(rows: Iterable[list[str]]) -> str:
    found = list(rows)
    shown, rest = table(found[:_MOST_LINES], "  "), found[_MOST_LINES:]
    return f"{shown}\n  and {len(rest)} more; --json has them all" if rest else shown
