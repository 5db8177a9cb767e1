"""A task's curve: the rows of all its attempts, less those that a resume made void."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from respot.journal.records import Attempt
from respot.store.journal import Journal
from respot.store.streams import StreamReader


@dataclass(frozen=True)
class Row:
    step: int
    time: float
    metrics: dict[str, Any]


def read_curve(journal: Journal) -> list[Row]:
    """One row a step, in order. Rows logged at the same step are merged."""
    rows: dict[int, Row] = {}
    lineage = journal.lineage()
    for (key, attempt), limit in zip(lineage, _limits([a for _, a in lineage]), strict=False):
        for segment in StreamReader(journal.store, key, attempt.number, "rows").read():
            for line in segment.splitlines():
                row = json.loads(line)
                if (step := row["step"]) <= limit:
                    earlier = rows[step].metrics if step in rows else {}
                    rows[step] = Row(step, row["time"], earlier | row["metrics"])
    return [rows[step] for step in sorted(rows)]


def _limits(attempts: Sequence[Attempt]) -> list[float]:
    """Each attempt's last valid step: the lowest that any later attempt resumed from."""
    limits = [math.inf]
    for later in reversed(attempts[1:]):
        if later.resumed is None:
            limits.append(-1)
        else:
            step = math.inf if later.resumed.step is None else later.resumed.step
            limits.append(min(limits[-1], step))
    return limits[::-1]
