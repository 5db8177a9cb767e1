"""How many requests to have in flight, and when one is a straggler. No I/O, and no clock."""

from __future__ import annotations

import math
from collections import defaultdict, deque

# A notice leaves no time to feel the way up, so it starts at its widest.
WIDEST, _LEAST = 128, 2
_WIDEST_IF_NEAR, _FAR = 16, 0.02  # and the seconds of a round trip that needs the whole width
_PER_REQUEST = 64 << 10  # what a request costs by itself, as if it were bytes
_SLOW = 45.0  # seconds, after which a request comes near a server's timeout
_IDLE = 10.0


class Lanes:
    """Halved when the server throttles or requests queue, and then one more after each round."""

    def __init__(self) -> None:
        self._limit = self._widest = float(WIDEST)
        self._cut = self._busy = -math.inf

    @property
    def limit(self) -> int:
        return int(self._limit)

    def wake(self, now: float, round_trip: float = math.inf) -> None:
        """A request begins while no other is open. A near server is only slowed by many."""
        if now - self._busy >= _IDLE:  # What held it back then may be over.
            self._limit = self._widest = max(_WIDEST_IF_NEAR, WIDEST * min(1, round_trip / _FAR))

    def ended(self, began: float, now: float) -> None:
        self._busy = now
        if now - began > _SLOW:
            self.throttled(began, now, self.limit)
        else:
            self._limit = min(self._widest, self._limit + 1 / self._limit)

    def throttled(self, began: float, now: float, in_flight: int) -> None:
        """Requests that were sent before the last cut say nothing of it."""
        if began > self._cut:
            self._limit = max(_LEAST, min(self.limit, in_flight) // 2)
            self._cut = self._busy = now


class Durations:
    """How long requests of about one size have taken."""

    def __init__(self) -> None:
        self._recent: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=64))

    def add(self, size: int, seconds: float) -> None:
        self._recent[_class_of(size)].append(seconds)

    def overdue_after(self, size: int, *, is_urgent: bool) -> float:
        if len(recent := sorted(self._recent[_class_of(size)])) < 3:
            return 3 + size / 1e6
        median = recent[len(recent) // 2]
        return max(0.25, 1.5 * median) if is_urgent else max(0.5, 2 * median)


def _class_of(size: int) -> int:
    return (size // _PER_REQUEST).bit_length()
