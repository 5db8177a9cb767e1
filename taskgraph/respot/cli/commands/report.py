"""`respot report`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from respot.base import folders
from respot.base.parallel import in_parallel
from respot.cli import flags
from respot.cli.commands.status import stored_status
from respot.cli.selection import SelectedTask, selected_tasks
from respot.report.cost import Prices
from respot.report.page import Entry, render_page
from respot.settings import values


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    flags.add(parser, "--to FILE", f"write the page here ({folders.DOWNLOADS}/report.html)", Path)
    about = "the hourly prices of a spot and an on-demand machine; they replace a task's `price`"
    flags.add(parser, "--price SPOT ON_DEMAND", about, values.amount)


def run(arguments: Namespace) -> int:
    tasks = selected_tasks(arguments)
    title = tasks[0].source[0].submission.graph.name if tasks[0].source else tasks[0].label
    page = render_page(title, in_parallel(lambda task: _entry(task, arguments.price), tasks))
    file = arguments.to or Path(folders.DOWNLOADS, "report.html")
    folders.make_folder(file.absolute().parent)
    file.write_text(page, "utf-8", "backslashreplace")
    print(f"Wrote {file}.")
    return 0


def _entry(selected: SelectedTask, price: Sequence[float] | None) -> Entry:
    prices = Prices(*price) if price else None
    status = stored_status(selected, with_past=True)
    if not selected.source:
        return Entry(selected.label, [], status, selected.journal, {}, prices)
    task = selected.source[1]
    if own := task.settings.price:
        prices = prices or Prices(own.spot, own.on_demand)
    if prices and task.settings.spot == "never":
        prices = prices._replace(spot=prices.on_demand)
    needs = [need.label for need in task.needs]
    return Entry(task.name, needs, status, selected.journal, task.matrix, prices)
