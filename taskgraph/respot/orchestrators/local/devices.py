"""This machine's GPUs, shared out among the tasks that ask for some."""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress

from respot.pipeline.graph import Task

VARIABLE = "CUDA_VISIBLE_DEVICES"
_ALL = ("all",)  # for a task that is told of none, and so runs alone


@functools.cache
def visible() -> list[str]:
    if VARIABLE in os.environ:
        names = (name.strip() for name in os.environ[VARIABLE].split(","))
        return list(dict.fromkeys(name for name in names if name not in ("", "-1")))
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=60, check=True)
        count = sum(line.startswith(b"GPU ") for line in said.stdout.splitlines())
        return list(map(str, range(count)))
    return []


def take(task: Task, others: Iterable[tuple[str, ...]]) -> tuple[str, ...] | None:
    """The devices for all of its nodes. None if it has to wait for those that `others` have."""
    wanted, count = task.settings.resources, task.settings.resources.gpu * task.settings.nodes
    if not (wanted.gpu or wanted.tpu):
        return ()
    taken = {device for own in others for device in own}
    if wanted.tpu or VARIABLE in task.recipe.env or count > len(visible()):
        return None if taken else _ALL
    free = [] if taken.issuperset(_ALL) else [name for name in visible() if name not in taken]
    return tuple(free[:count]) if len(free) >= count else None


def variables(task: Task, devices: tuple[str, ...], node: int) -> dict[str, str]:
    each = task.settings.resources.gpu
    return {} if devices in ((), _ALL) else {VARIABLE: ",".join(devices[node * each :][:each])}
