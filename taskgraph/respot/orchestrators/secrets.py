"""Which secrets a set of tasks asks of its orchestrator."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from respot.base.errors import name_some
from respot.pipeline.graph import Task
from respot.settings.task import TaskSettings


def reconciles_secrets(
    tasks: Sequence[Task], source_of: Callable[[TaskSettings], str | None]
) -> list[str]:
    """Those that all tasks have, which the store may need, and the addresses to notify.

    They come from the first task's source.
    """
    first = tasks[0].settings
    shared = (n for n in first.secrets if all(n in task.settings.secrets for task in tasks))
    alike = (task.settings for task in tasks if source_of(task.settings) == source_of(first))
    return list(dict.fromkeys([*shared, *(name for own in alike for name in own.notify.to)]))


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
