"""`respot status`."""

from __future__ import annotations

import json
import time
from argparse import Namespace
from dataclasses import asdict, replace

from respot.cli.stored import Stored, stored_tasks
from respot.cli.text import table
from respot.report.status import AttemptStatus, TaskStatus, task_status
from respot.units import duration_text

_HEADER = [
    "attempt",
    "outcome",
    "from",
    "saved",
    "started",
    "took",
    "lost",
    "W&B run",
    "ran as",
    "",
]


def main(arguments: Namespace) -> int:
    statuses = [_status(task) for task in stored_tasks(arguments)]
    if arguments.json:
        print(json.dumps({"tasks": [asdict(status) for status in statuses]}, indent=2))
    else:
        print("\n".join(map(_text, statuses)))
    return 0


def _status(task: Stored) -> TaskStatus:
    status = replace(task_status(task.journal), label=task.label)
    if not task.outdated:
        return status
    note = task.outdated
    if task.earlier:
        note += f"; its last key, {task.earlier.key}, is {task_status(task.earlier).state}"
    return replace(status, state="new", note=note)


def _text(status: TaskStatus) -> str:
    lines = [f"{status.label}: {status.state}  (key {status.key})"]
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
        lines.append(table([_HEADER, *map(_row, status.attempts)], indent="  "))
    return "\n".join(lines)


def _row(attempt: AttemptStatus) -> list[str]:
    at_least = "≥ " * (attempt.outcome == "killed")  # Its last heartbeat is all that is known.
    return [
        str(attempt.number),
        attempt.outcome,
        "-" if attempt.resumed_from is None else str(attempt.resumed_from),
        "-" if attempt.saved is None else str(attempt.saved),
        time.strftime("%b %d %H:%M:%S", time.localtime(attempt.started)),
        at_least + duration_text(attempt.seconds),
        at_least + duration_text(attempt.lost_seconds),
        attempt.wandb_id,
        attempt.orchestrator_id,
        "" if attempt.outcome in ("killed", "interrupted") else attempt.reason,
    ]


def _ago(moment: float) -> str:
    return f"{duration_text(max(0, time.time() - moment))} ago"
