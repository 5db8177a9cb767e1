"""What a task's machines cost, and what they would have cost with no interruption."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from respot.report.timeline import Span


class Prices(NamedTuple):
    """Of one machine for an hour."""

    spot: float
    on_demand: float


class Cost(NamedTuple):
    paid: float
    undisturbed: float  # on demand
    hours: float  # of machines
    useful_hours: float

    @property
    def useful(self) -> float:
        return self.useful_hours / self.hours

    @property
    def saving(self) -> float:
        """A share of the undisturbed cost. It is negative where spot was not worth it."""
        return 1 - self.paid / self.undisturbed if self.undisturbed else 0


def cost_of(spans: Sequence[Span], prices: Prices) -> Cost | None:
    """Waiting is free. An undisturbed run would have started once, and done no work twice."""
    paid = hours = useful = 0.0
    for span in (span for span in spans if span.kind != "waiting"):
        own = (span.end - span.start) * span.attempt.nodes / 3600
        hours += own
        paid += own * (prices.on_demand if span.attempt.on_demand else prices.spot)
        if span.kind == "training" or (span.kind == "restoring" and span is spans[0]):
            useful += own
    return Cost(paid, useful * prices.on_demand, hours, useful) if hours else None


def total(costs: Iterable[Cost | None]) -> Cost | None:
    sums = list(map(sum, zip(*filter(None, costs), strict=True)))
    return Cost(*sums) if sums else None


def money_text(amount: float) -> str:
    """In whatever currency the prices are."""
    return f"{amount:,.2f}" if amount >= 0.1 or not amount else f"{amount:.5f}"
