"""What the sender needs of a tracker."""
# ruff: noqa: B027

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from respot.base.run_names import RunName
from respot.journal.records import End
from respot.settings.tracking import TrackingSettings
from respot.store.curve.rows import Row
from respot.store.journal import Journal


@dataclass(frozen=True)
class Target:
    """One run to fill."""

    journal: Journal
    settings: TrackingSettings
    name: RunName
    label: str
    on_stop: Callable[[bool], None]  # It is told whether the run was opened with its flag set.


class Run(ABC):
    """A tracker leaves out what it has no place for."""

    next_step: int  # It has all rows before this one. It asks the tracker, and trusts no marker.

    @abstractmethod
    def log(self, rows: Sequence[Row]) -> None:
        """Add the rows that it lacks."""

    def describe(self, summary: Mapping[str, Any]) -> None:
        """Show facts about the task, without touching the curve."""

    def mark_preempting(self) -> None:
        """Show that a notice has come."""

    def log_output(self) -> None:
        """Attach the finished task's output, once."""

    def reset_if_lost(self) -> bool:
        """After an error: whether the tracker's library is gone, so that all runs must reopen."""
        return False

    @abstractmethod
    def close(self, end: End | None) -> None:
        """Raises unless all has arrived."""


def numbers_of(row: Row) -> Iterator[tuple[str, float]]:
    for name, value in row.metrics.items():
        with suppress(OverflowError):  # One odd value must not hold back the rows after it.
            if isinstance(value, int | float):
                yield name, float(value)
