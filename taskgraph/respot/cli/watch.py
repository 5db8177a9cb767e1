"""`respot status --watch`: a live table on a terminal, and a line for each change elsewhere."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from respot.base.errors import RespotError
from respot.base.parallel import in_parallel
from respot.cli.selection import SelectedTask
from respot.cli.text import is_terminal, metrics_text, note, one_line, table
from respot.journal.records import FileSet
from respot.orchestrators.api import RemoteStatus
from respot.orchestrators.reconcile import Pace
from respot.store import paths
from respot.store.catalog.keys import current_entry
from respot.store.gc.leases import read_leases

_ROUND = 2.0
_GAP = 3  # rounds with nothing at work, as between two attempts
_OVER = ("done", "failed", "cancelled")
_AT_REST = (*_OVER, "stopped", "new")
_STYLES = {
    "running": "cyan",
    "failed": "red",
    "done": "green",
    "stopped": "yellow",
    "cancelled": "yellow",
}

Remotes = Mapping[str, RemoteStatus]


class _Row(NamedTuple):
    task: str
    state: str
    attempt: str
    step: str
    saved: str
    metrics: str
    note: str


def watch(tasks: Sequence[SelectedTask], ask: Callable[[], Remotes]) -> None:
    if is_terminal():
        with Live(console=(console := Console()), auto_refresh=False) as live:
            for rows in _rounds(tasks, ask):
                live.update(_screen(rows, console.height - 3), refresh=True)
        return
    shown: dict[str, _Row] = {}
    for rows in _rounds(tasks, ask):
        for row in rows:
            if shown.get(row.task) != (news := row._replace(step="", metrics="")):
                shown[row.task] = news
                at = [
                    f"{name} {getattr(row, name)}"
                    for name in ("attempt", "step", "saved")
                    if getattr(row, name)
                ]
                print(
                    f"{row.task}: "
                    + ", ".join(filter(None, [row.state, *at, row.metrics, row.note]))
                )


def _rounds(tasks: Sequence[SelectedTask], ask: Callable[[], Remotes]) -> Iterator[list[_Row]]:
    pace, quiet, store = Pace(), 0, tasks[0].journal.store
    keys = {task.journal.key for task in tasks}
    remotes: Remotes = {}
    first = {task.journal.key: task.journal.state().output for task in tasks if task.outdated}
    while True:
        try:
            rows = in_parallel(lambda task: _stored(task, first.get(task.journal.key)), tasks)
            for row in rows:
                pace.hurry((row.task, row.state, row.attempt))
            if any(row.state != "done" for row in rows) and (quiet or pace.is_due()):
                remotes = ask()
            rows = [
                _merged(row, remotes.get(t.journal.key)) for row, t in zip(rows, tasks, strict=True)
            ]
            is_at_work = any(row.state not in _AT_REST for row in rows)
            if not is_at_work:  # A `run` has no orchestrator to ask.
                leases = read_leases(store, paths.LEASES).values()
                is_at_work = any(
                    lease.is_held and keys.intersection(lease.keys) for lease in leases
                )
        except RespotError as error:
            if not error.may_pass:
                raise
            note(f"{error}; trying again")
        else:
            yield rows
            quiet = 0 if is_at_work else quiet + 1
            if quiet >= _GAP or (quiet and all(row.state in _OVER for row in rows)):
                return
        time.sleep(_ROUND)


def _stored(task: SelectedTask, outdated: FileSet | None) -> _Row:
    """`outdated` is an output that no longer counts."""
    entry, state = current_entry(task.journal), task.journal.state()
    is_stale = outdated and state.output == outdated
    said = state.reason if state.failed else state.diverged or state.note
    return _Row(
        one_line(task.label),
        "new" if is_stale else entry.state,
        str(state.attempt.number) if state.attempt else "",
        "" if entry.step is None else str(entry.step),
        str(state.checkpoint or "").removeprefix("step "),
        metrics_text(entry.metrics, 2),
        one_line(str(said)),
    )


def _merged(row: _Row, remote: RemoteStatus | None) -> _Row:
    if not remote or row.state in (*_OVER, "running"):
        return row
    return row._replace(state=remote.state, note=one_line(remote.note) or row.note)


def _screen(rows: Sequence[_Row], height: int) -> Text:
    """Where they do not all fit, those at work and those that have failed come first."""
    urgent = sorted(
        rows, key=lambda row: (row.state not in ("running", "failed"), row.state == "done")
    )
    wanted = set(urgent[: max(1, height)])
    shown = [row for row in rows if row in wanted]
    header, *lines = table([_Row._fields, *shown], without_empty=True).split("\n")
    counts = ", ".join(f"{n} {state}" for state, n in Counter(row.state for row in rows).items())
    styled = (
        Text(line, _STYLES.get(row.state, "")) for line, row in zip(lines, shown, strict=True)
    )
    return Text("\n", no_wrap=True, overflow="ellipsis").join(
        [Text(header, "dim"), *styled, Text(counts)]
    )
