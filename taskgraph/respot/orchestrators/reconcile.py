"""Which tasks may start, given where each stands. Pure, so it may be repeated at any time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from respot.pipeline.graph import Task


class Phase(str, Enum):
    WAITING = "waiting"
    RUNNING = "running"
    ELSEWHERE = "attached"  # Another process is running it.
    DONE = "done"
    CACHED = "cached"
    FAILED = "failed"
    SKIPPED = "skipped"  # A need failed.
    STOPPED = "stopped"

    @property
    def is_finished(self) -> bool:
        return self in (Phase.DONE, Phase.CACHED)


@dataclass(frozen=True)
class Actions:
    start: Sequence[Task]
    skip: Mapping[str, str]  # label to the need that failed


def reconcile(tasks: Sequence[Task], phases: Mapping[str, Phase]) -> Actions:
    """`tasks` has needs before their dependants. A failure stops its dependants alone."""
    start: list[Task] = []
    skip: dict[str, str] = {}
    for task in tasks:
        if phases[task.label] not in (Phase.WAITING, Phase.ELSEWHERE):
            continue
        needs = [need.label for need in task.needs]
        lost = (n for n in needs if n in skip or phases[n] in (Phase.FAILED, Phase.SKIPPED))
        if cause := next(lost, None):
            skip[task.label] = cause
        elif all(phases[need].is_finished for need in needs):
            start.append(task)
    return Actions(start, skip)
