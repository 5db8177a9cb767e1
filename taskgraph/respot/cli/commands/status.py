"""`respot status`."""

from __future__ import annotations

import math
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from respot.base.debug import best_effort
from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.base.units import duration_text
from respot.cli import flags
from respot.cli.selection import SelectedTask, orchestrator_of, selected_tasks
from respot.cli.text import note, or_dash, pairs, table
from respot.notifying.events import STUCK_AFTER, waited
from respot.report.prometheus import exposition
from respot.report.status import AttemptStatus, TaskStatus, task_status
from respot.store import json_records, paths
from respot.store.catalog.keys import current_entry
from respot.store.catalog.submissions import read_sent
from respot.store.heartbeat import last_seen
from respot.store.journal import Journal

if TYPE_CHECKING:
    from respot.orchestrators.api import RemoteStatus

_HEADER = [
    "attempt",
    "outcome",
    "from",
    "resume",
    "saved",
    "started",
    "took",
    "lost",
    "W&B run",
    "ran as",
]
_MOST_READ = 50  # of other keys, to name a few


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_listing(parser)
    flags.add_orchestrator(parser, "--on", flags.LAST_SUBMITTED)
    flags.add(parser, "--watch -w", "keep updating until no task is running or waiting")
    flags.add_submission(parser, "show")
    parser.add_argument(
        "--format", choices=("text", "json", "prometheus"), help="what to print (text)"
    )


def run(arguments: Namespace) -> int:
    tasks = selected_tasks(arguments)
    form = arguments.format or ("json" if arguments.json else "text")
    if arguments.watch:
        if form != "text":
            flag = "--json" if arguments.json else f"--format {form}"
            raise UsageError(f"--watch cannot be combined with {flag}")
        from respot.cli.watch import watch  # rich is slow to import.

        watch(tasks, lambda: _remote_statuses(tasks, arguments))
        return 0
    statuses = in_parallel(stored_status, tasks)
    if any(status.state != "done" for status in statuses):
        remotes = _remote_statuses(tasks, arguments)
        statuses = [_merged(status, remotes.get(status.key)) for status in statuses]
        statuses = _with_long_waits(tasks, statuses, remotes)
    if form == "prometheus":
        source, sent = tasks[0].source, tasks[0].sent
        pipeline = source[0].submission.graph.name if source else sent.pipeline if sent else ""
        print(exposition(pipeline, statuses), end="")
    elif form == "json":
        print(json_records.encode({"tasks": list(map(asdict, statuses))}, indent=2).decode())
    else:
        print("\n".join(map(_text, statuses)))
    if unfound := [s.label for s in statuses if s.state == "new" and not s.attempts]:
        _point_to_runs(tasks, unfound, is_all=len(unfound) == len(tasks))
    return 0


def _point_to_runs(tasks: Sequence[SelectedTask], labels: Sequence[str], *, is_all: bool) -> None:
    """The work may be there, under other values or other code."""
    if not (is_all or any(task.earlier for task in tasks)):
        return
    from respot.pipeline.keys import slug

    store, own = tasks[0].journal.store, {task.journal.key for task in tasks}
    starts = tuple({f"{slug(label.partition('[')[0])}-" for label in labels})
    with best_effort("listing the store's runs", RespotError):
        keys = [key for key in store.folders(paths.TASKS) if key not in own]
        keys = [key for key in keys if key.startswith(starts)] or keys * is_all
        entries = in_parallel(lambda key: current_entry(Journal(store, key)), keys[:_MOST_READ])
        shown = [
            f"{entry.key} ({f'{entry.state} {pairs(entry.about.values)}'.strip()})"
            for entry in sorted(entries, key=lambda entry: -entry.time)
            if entry.label
        ]
        if shown:
            others = name_some([*shown, *keys[_MOST_READ:]], 3)
            note(f"the store has other runs: {others}. See `respot runs`.")


def stored_status(task: SelectedTask, *, with_past: bool = False) -> TaskStatus:
    status = task_status(task.journal, with_past=with_past, stuck_after=_stuck_after(task))
    status = replace(
        status, label=task.label, reused_for=task.source[1].own_key if task.source else ""
    )
    if not task.outdated:
        return status
    why = task.outdated
    if task.earlier:
        why += f"; its last key, {task.earlier.key}, is {task_status(task.earlier).state}"
    if status.state in ("failed", "cancelled"):
        return status
    return replace(status, state="new", note=status.note or why)


def _remote_statuses(
    tasks: Sequence[SelectedTask], arguments: Namespace
) -> Mapping[str, RemoteStatus]:
    try:
        orchestrator = orchestrator_of(tasks, arguments)
        return orchestrator.describe([task.journal.key for task in tasks]) if orchestrator else {}
    except RespotError as error:
        if arguments.on:
            raise
        note(
            "warning: the orchestrator could not be asked, so this comes from the store alone. "
            f"{error}"
        )
        return {}


def _merged(status: TaskStatus, remote: RemoteStatus | None) -> TaskStatus:
    if not remote or status.state in ("done", "failed", "cancelled"):
        return status
    # A killed attempt's heartbeat stays fresh for a while.
    if status.state == "running" and not (remote.note and remote.state != "waiting"):
        return status
    return replace(status, state=remote.state, note=remote.note or status.note)


def _stuck_after(task: SelectedTask) -> float | None:
    return task.source[1].settings.notify.stuck_after if task.source else None


def _with_long_waits(
    tasks: Sequence[SelectedTask], statuses: list[TaskStatus], remotes: Mapping[str, RemoteStatus]
) -> list[TaskStatus]:
    """A task can have waited only since it was submitted, its needs ended, and it last ran."""
    sources = filter(None, (task.source for task in tasks))
    limited = {task.key for planner, task in sources if planner.submission.graph.limits_of(task)}
    held_up = {
        s.key
        for s in statuses
        if s.key in remotes
        and (s.state == "pending" or (s.state == "waiting" and s.note and s.key not in limited))
    }
    source, store, since = tasks[0].source, tasks[0].journal.store, dict[str, float]()
    pipeline = source[0].submission.graph.name if source else None
    for sent, _ in read_sent(store, pipeline, ended=False) if held_up else ():
        keys = {task.label: task.key for task in sent.tasks}
        for task in (task for task in sent.tasks if task.key in held_up):
            states = [
                Journal(store, keys[one]).state()
                for one in (task.label, *task.needs)
                if one in keys
            ]
            if all(state.output for state in states[1:]):
                since[task.key] = max(sent.time, *(last_seen(store, state) for state in states))

    def judged(task: SelectedTask, status: TaskStatus) -> TaskStatus:
        seconds = time.time() - since.get(status.key, math.inf)
        is_long = seconds >= (_stuck_after(task) or STUCK_AFTER)
        return replace(status, stuck=waited(seconds)) if is_long else status

    return list(map(judged, tasks, statuses))


def _text(status: TaskStatus) -> str:
    lines = [f"{status.label}: {status.state}  (key {status.key})"]
    lines += [f"  {remark}" for remark in status.remarks]
    if status.on_demand:
        lines.append("  it has moved to on-demand machines")
    if status.stuck and not status.diverged:
        lines.append(f"  {status.stuck}")
    if hold := status.hold:
        left = duration_text(max(0, hold.until - time.time()))
        lines.append(f"  its machine and {hold.folder} are kept for {left}. To get in:")
        lines.append(f"    {hold.command}")
    if status.note:
        lines.append(f"  {status.note}")
    if beat := status.heartbeat:
        step = "" if beat.step is None else f", at step {beat.step}"
        lines.append(f"  heartbeat {_ago(beat.time)}{step}")
        for role, last in beat.roles.items():
            state = "".join(f" {name}={value}" for name, value in last["state"].items())
            lines.append(f"  {role}, {_ago(last['time'])}:{state}")
        lines += [f"  {tracker}: {state}" for tracker, state in beat.trackers.items()]
    if status.attempts:
        lines.append(table([[*_HEADER, ""], *map(_row, status.attempts)], indent="  "))
    return "\n".join([*lines, *(f"  warning, {text}" for text in status.warnings)])


def _row(attempt: AttemptStatus) -> list[str]:
    at_least = "≥ " * (attempt.outcome == "killed")  # Its last heartbeat is all that is known.
    return [
        str(attempt.number),
        attempt.outcome,
        or_dash(attempt.resumed_from),
        or_dash(attempt.resume),
        or_dash(attempt.saved),
        time.strftime("%b %d %H:%M:%S", time.localtime(attempt.started)),
        at_least + duration_text(attempt.seconds),
        at_least + duration_text(attempt.lost_seconds),
        attempt.wandb_id,
        attempt.orchestrator_id,
        "" if attempt.outcome in ("killed", "interrupted") else attempt.reason,
    ]


def _ago(moment: float) -> str:
    return f"{duration_text(max(0, time.time() - moment))} ago"
