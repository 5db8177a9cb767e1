"""Which secrets a set of tasks asks of its orchestrator."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from respot.base.errors import name_some
from respot.pipeline.graph import Task
from respot.settings.task import TaskSettings


def shared_secrets(tasks: Sequence[Task]) -> list[str]:
    """Those that all tasks have, and so the ones that the store may need."""
    return [n for n in tasks[0].settings.secrets if all(n in t.settings.secrets for t in tasks)]


def secrets_by_source(
    tasks: Sequence[Task], source_of: Callable[[TaskSettings], str | None]
) -> dict[str, set[str]]:
    """The names that each of the orchestrator's secrets must hold."""
    wanted: dict[str, set[str]] = {}
    for task in tasks:
        if task.settings.secrets and (source := source_of(task.settings)):
            wanted.setdefault(source, set()).update(task.settings.secrets)
    return wanted


def unset_here(tasks: Iterable[Task], advice: str) -> str:
    """The problem, if there is one, for an orchestrator that passes on this shell's variables."""
    missing = sorted({name for task in tasks for name in task.settings.secrets} - set(os.environ))
    return f"set {name_some(missing)} here{advice}" if missing else ""
