"""How many requests to have in flight, and when one is a straggler. No I/O, and no clock."""

from __future__ import annotations

import math
from collections import defaultdict, deque

# A notice leaves no time to feel the way up, so the start is already wide.
FIRST, LEAST, MOST = 128, 2, 256
_FIRST_IF_NEAR, _FAR = 16, 0.02  # and the seconds of a round trip that needs the whole width
_PER_REQUEST = 64 << 10  # what a request costs by itself, as if it were bytes
_SHORTEST_ROUND, _SLOW_ROUND = 0.25, 10.0
_REST = 4  # rounds after a change that did not pay
_IDLE = 10.0


class Lanes:
    """Tries half as many lanes again, and keeps them if the throughput grows.

    Where requests queue for so long that they might time out, it tries fewer in the same way. A
    round lasts until as many requests have ended as there are lanes.
    """

    def __init__(self) -> None:
        self.limit = FIRST
        self._tried_from: tuple[int, float] | None = None  # the limit before, and its throughput
        self._may_shrink = True
        self._rest = 0
        self._cut = self._last = -_IDLE  # the last cut, and when the lanes last were a limit
        self._began, self._count, self._waited, self._bytes = 0.0, 0, 0, 0  # of this round

    def wake(self, now: float, round_trip: float = math.inf) -> None:
        """A request begins while no other is open. A near server is only slowed by a wide start."""
        if now - self._last >= _IDLE:  # What held it back then may be over.
            learnt = self.limit if self._last > 0 else 0
            first = int(max(_FIRST_IF_NEAR, FIRST * min(1, round_trip / _FAR)))
            self.limit, self._rest = max(learnt, first), 0
        self._tried_from = None
        self._begin_round(now)

    def ended(self, size: int, now: float, *, others_wait: bool) -> None:
        self._count, self._bytes = self._count + 1, self._bytes + size
        self._waited += others_wait
        seconds = now - self._began
        if self._count >= self.limit and seconds >= _SHORTEST_ROUND:
            if 2 * self._waited >= self._count:
                work, self._last = self._bytes + self._count * _PER_REQUEST, now
                self._judge(work / seconds, is_slow=seconds > _SLOW_ROUND)
            else:  # The lanes were not what held it back.
                self._tried_from = None
            self._begin_round(now)

    def throttled(self, began: float, now: float, in_flight: int) -> None:
        """Requests that were sent before the last cut say nothing of it."""
        if began > self._cut:
            self.limit = max(LEAST, min(self.limit, in_flight) // 2)
            self._cut, self._last, self._tried_from, self._rest = now, now, None, 0
            self._begin_round(now)

    def _judge(self, throughput: float, *, is_slow: bool) -> None:
        if self._rest:
            self._rest -= 1
            return
        if self._tried_from:
            (limit, before), self._tried_from = self._tried_from, None
            has_grown = self.limit > limit
            if throughput < before * (1.1 if has_grown else 0.9):
                self.limit, self._rest, self._may_shrink = limit, _REST, has_grown
                return
        shrinks = is_slow and self._may_shrink
        wanted = self.limit // 2 if shrinks else self.limit + (self.limit + 1) // 2
        if (limit := max(LEAST, min(wanted, MOST))) != self.limit:
            self._tried_from, self.limit = (self.limit, throughput), limit
            self._rest = int(shrinks)  # The next round still has the earlier requests in it.

    def _begin_round(self, now: float) -> None:
        self._began, self._count, self._waited, self._bytes = now, 0, 0, 0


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
