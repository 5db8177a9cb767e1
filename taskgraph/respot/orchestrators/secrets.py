"""Which secrets a set of tasks asks of its orchestrator."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from respot.base.errors import name_some
from respot.pipeline.graph import Task
from respot.settings.kubernetes import Kubernetes
from respot.settings.task import TaskSettings
from respot.settings.taskcluster import Taskcluster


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
    tasks: Sequence[Task], block_of: Callable[[TaskSettings], Kubernetes | Taskcluster]
) -> dict[str, set[str]]:
    """The fields that each of the orchestrator's secrets must hold."""
    wanted: dict[str, set[str]] = {}
    for settings in (task.settings for task in tasks):
        if settings.secrets and (source := (block := block_of(settings)).secret):
            fields = (block.secret_fields.get(name, name) for name in settings.secrets)
            wanted.setdefault(source, set()).update(fields)
    return wanted


def unset_here(tasks: Iterable[Task], advice: str) -> str:
    """The problem, if there is one, for an orchestrator that passes on this shell's variables."""
    missing = sorted({name for task in tasks for name in task.settings.secrets} - set(os.environ))
    return f"set {name_some(missing)} here{advice}" if missing else ""
