"""`respot checkpoints rollback`."""

from __future__ import annotations

import shlex
from argparse import Namespace

from respot.base.addresses import is_bucket
from respot.base.errors import RespotError, UsageError, name_some
from respot.cli.selection import SelectedTask, one_task
from respot.cli.text import note
from respot.journal.records import State
from respot.store import going_back


def run(arguments: Namespace) -> None:
    task = one_task(arguments)
    before = task.journal.state()
    _require_unchanged_and_idle(task, before)
    if arguments.undo:
        after = going_back.undo(task.journal)
        start = after.checkpoint or "nothing"
        where = "is finished again" if after.output else f"resumes from {start} again"
        print(f"{task.label} {where}, in the W&B run that it had.")
        return
    if arguments.step is None and arguments.back is None:
        kept = name_some(map(str, before.checkpoints), 20) or "no checkpoint"
        raise UsageError(f"give --step N, --back N or --undo. {task.label} has {kept}.")
    after = going_back.roll_back(task.journal, arguments.step, arguments.back or 0)
    if after == before:
        print(f"{task.label} resumes from {after.checkpoint} as it is.")
        return
    later = [str(one) for one in before.checkpoints if one not in after.checkpoints]
    aside = name_some([*later, *["its output"] * bool(before.output)], 10)
    name = f"--key {task.journal.key}"
    print(f"{task.label} will resume from {after.checkpoint}, in a new W&B run.")
    print(
        f"Set aside: {aside}. " * bool(aside)
        + f"To undo: respot checkpoints rollback {name} --undo"
    )
    if after.checkpoint and is_bucket(after.checkpoint.name):
        note(
            "warning: the later saves are still in the trainer's bucket. If it looks there by "
            "itself, or refuses to save over them, move them away first"
        )


def _require_unchanged_and_idle(task: SelectedTask, state: State) -> None:
    if not task.source:
        return
    if task.earlier and not state.checkpoints:
        raise RespotError(
            f"{task.label} has changed since it ran: {task.outdated}. To go back with the change, "
            f"give `run` or `submit` --continue {shlex.quote(task.label)}@STEP"
        )
    from respot.orchestrators.local.run import is_locked  # Slow to import.

    if is_locked(task.source[0].submission.graph, state.key):
        raise RespotError(f"{task.label} is running. Stop its `respot run` first")
