"""Whether a row with no step is one from an earlier attempt, logged again. No I/O."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from respot.base.metric_names import is_loss, is_timing

Values = Mapping[str, Any]
_ENOUGH = 20  # rows, after which a value that has never come twice is taken to be continuous


class Kind:
    """The last rows that had the same keys, in order."""

    def __init__(self, rows: Iterable[Values], every_row: Iterable[Values], firsts: Values) -> None:
        """`firsts` has the run's first value of each key."""
        columns, whole = _columns(rows), _columns(every_row)  # Some rows may have more keys.
        counters = [
            name
            for name, own in columns.items()
            if any(_counts(name, one, firsts.get(name, one[0])) for one in (own, whole[name]))
        ]
        self._compared = counters or list(columns)
        # Otherwise two rows with one mark may be a plateau.
        self.is_telling = bool(counters) or any(
            itertools.starmap(_is_new_each_time, columns.items())
        )

    def mark(self, row: Values) -> str:
        """It stays the same when a row is logged again."""
        values = dict(plain_values(row))
        return repr([values.get(name) for name in self._compared])


def plain_values(values: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What a curve can show, named as W&B does: no media, and none of the SDK's own keys."""
    for name, value in values.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from plain_values(value, f"{prefix}{name}.")
        elif isinstance(value, int | float | str) and not name.startswith("_"):
            yield f"{prefix}{name}", value


def _columns(rows: Iterable[Values]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for name, value in (pair for row in rows for pair in plain_values(row)):
        columns.setdefault(name, []).append(value)
    return {name: column for name, column in columns.items() if not is_timing(name)}


def _is_new_each_time(name: str, column: list[Any]) -> bool:
    is_enough = len(column) >= _ENOUGH or is_loss(name) or "epoch" in name.lower()
    return is_enough and len(set(map(repr, column))) == len(column)


def _counts(name: str, column: list[Any], first: Any) -> bool:
    """Whether it has gone up by the same whole number in each row, from the start."""
    if not all(type(value) in (int, float) for value in column):
        return False
    if len(column) < (2 if "epoch" in name.lower() else 3):
        return False
    stride, *others = {b - a for a, b in itertools.pairwise(column)}
    return not others and stride > 0 and stride % 1 == 0 and first in (0, 1, stride)
