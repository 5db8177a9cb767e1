"""`respot report`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from respot.base import folders
from respot.base.parallel import in_parallel
from respot.cli import flags
from respot.cli.commands.status import stored_status
from respot.cli.selection import SelectedTask, selected_tasks
from respot.report.page import Entry, render_page


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    parser.add_argument(
        "--to", type=Path, metavar="FILE", help=f"the page ({folders.DOWNLOADS}/report.html)"
    )


def run(arguments: Namespace) -> int:
    tasks = selected_tasks(arguments)
    title = tasks[0].source[0].submission.graph.name if tasks[0].source else tasks[0].label
    page = render_page(title, in_parallel(_entry, tasks))
    file = arguments.to or Path(folders.DOWNLOADS, "report.html")
    folders.make_folder(file.absolute().parent)
    file.write_text(page, "utf-8", "backslashreplace")
    print(f"Wrote {file}.")
    return 0


def _entry(selected: SelectedTask) -> Entry:
    task = selected.source[1] if selected.source else None
    needs = [need.label for need in task.needs] if task else []
    name = task.name if task else selected.label
    return Entry(name, needs, stored_status(selected), selected.journal)
