"""What a resume is compared by. No I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from respot.base.metric_names import is_held_out, is_loss, is_timing
from respot.base.units import number_text
from respot.journal.records import Attempt, Difference

SAME, DIFFERS, UNCHECKED = "same", "differs", "unchecked"
START = "start"  # what differs for a trainer that does not go on from its checkpoint
SOFTWARE = "software"  # in a witness. It explains a difference, and is none.


def verdict_of(attempt: Attempt) -> str | None:
    return (attempt.resume or UNCHECKED) if attempt.resumed else None


def worst_of(verdicts: Iterable[str | None]) -> str | None:
    found = set(verdicts)
    return next((verdict for verdict in (DIFFERS, UNCHECKED, SAME) if verdict in found), None)


def witness_differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[Difference]:
    names = (name for name in now if name in before and name != SOFTWARE)
    return [Difference(n, before[n], now[n]) for n in names if before[n] != now[n]]


def row_differences(
    step: int, before: Mapping[str, Any], now: Mapping[str, Any], tolerance: float
) -> list[Difference] | None:
    """Of a step that was done twice. None if its rows do not tell."""
    numbers = (n for n in now if all(type(row.get(n)) in (int, float) for row in (before, now)))
    names = [name for name in numbers if not is_timing(name)]
    telling = [name for name in names if is_loss(name) or is_held_out(name)]
    differing = [
        Difference(f"{name} at step {step}", *_texts(before[name], now[name]))
        for name in telling or names
        if not _is_close(before[name], now[name], tolerance)
    ]
    # Any other may be a timing too. And a rate or a count is the same whatever the model is.
    if not telling:
        has_fraction = any(now[name] % 1 for name in names if not _is_given(name))
        return differing[:1] if has_fraction and len(differing) in (0, len(names)) else None
    return differing[:1]


def _is_given(name: str) -> bool:
    return any(word in name.lower() for word in ("lr", "rate", "epoch", "step"))


def _is_close(one: float, other: float, tolerance: float) -> bool:
    return repr(one) == repr(other) or math.isclose(one, other, rel_tol=tolerance)


def _texts(one: float, other: float) -> tuple[str, str]:
    short = number_text(one), number_text(other)
    return (repr(one), repr(other)) if short[0] == short[1] else short
