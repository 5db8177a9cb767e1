"""Where a task's time went."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from respot.report.status import AttemptStatus

KINDS = ("training", "redone", "restoring", "waiting")


@dataclass(frozen=True)
class Span:
    kind: str
    start: float
    end: float
    attempt: AttemptStatus


def spans(attempts: Sequence[AttemptStatus]) -> Iterator[Span]:
    """From the first claim to the last end, with no gap."""
    before = None
    for attempt in attempts:
        start, end = attempt.started, attempt.started + attempt.seconds
        ready = min(start + attempt.restoring_seconds, end)
        safe = max(ready, end - attempt.lost_seconds)
        edges = {
            "waiting": (start if before is None else before, start),
            "restoring": (start, ready),
            "training": (ready, safe),
            "redone": (safe, end),
        }
        yield from (Span(kind, a, b, attempt) for kind, (a, b) in edges.items() if b > a)
        before = end
