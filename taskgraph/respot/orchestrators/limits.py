"""`max_parallel`. A loop counts what runs. Where the orchestrator orders tasks, they get lanes."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Mapping, Sequence

from respot.pipeline.graph import Graph, Task

Limits = Mapping[str, int]  # see `Graph.limits_of`


def has_room(own: Limits, running: Sequence[Limits]) -> bool:
    return all(sum(group in other for other in running) < most for group, most in own.items())


def lanes_of(graph: Graph, tasks: Iterable[Task]) -> dict[str, list[str]]:
    """By label, its lane in each of its groups. The tasks of a lane run one after another.

    Each goes where it would wait least, and leave a lane idle least, if all took equally long.
    """
    lanes: dict[str, list[str]] = {}
    ends: dict[str, int] = {}
    free: dict[str, list[tuple[int, int]]] = {}  # by group, when each lane is, in order
    for task in tasks:
        start = max((ends.get(need.label, 0) for need in task.needs), default=0)
        taken = {}
        for group, most in graph.limits_of(task).items():
            own = free.setdefault(group, [])
            at = bisect.bisect(own, (start + 1, -1)) - 1
            end, taken[group] = (0, len(own)) if at < 0 and len(own) < most else own.pop(max(at, 0))
            start = max(start, end)
        ends[task.label] = start + 1
        for group, number in taken.items():
            bisect.insort(free[group], (start + 1, number))
            lanes.setdefault(task.label, []).append(f"{group}/{number}")
    return lanes
