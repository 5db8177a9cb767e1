"""How long to wait before trying again."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from respot.base.errors import RespotError, StoreUnavailableError, as_outage
from respot.base.units import duration_text

_Result = TypeVar("_Result")
STORE_TIMEOUT = 120.0


class Backoff:
    """Pauses that double, from `first` up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self.failures = 0  # in a row
        self._first, self._longest = first, longest

    def failed(self) -> float:
        """Count a failure, and give the pause that is to follow it."""
        self.failures += 1
        return min(self._first * 2.0 ** min(self.failures - 1, 32), self._longest)

    def succeeded(self) -> None:
        self.failures = 0


class Retry(Protocol):
    def __call__(self, action: Callable[[], _Result], /) -> _Result: ...


def once(action: Callable[[], _Result]) -> _Result:
    return action()


class _WaitedOutError(StoreUnavailableError):
    """One wait may lie within another, which must not begin it anew."""


class Patience:
    """A `Retry` that waits out an outage or a full disk. Threads may share one."""

    def __init__(
        self, seconds: float, say: Callable[[str], None], is_over: Callable[[], bool] = bool
    ) -> None:
        self._seconds, self._say, self._is_over = seconds, say, is_over
        self._went_on = self._quiet_until = -math.inf

    def went_on(self) -> None:
        """Note work that no later try will repeat, so that the time begins again."""
        self._went_on = time.monotonic()

    def __call__(self, action: Callable[[], _Result]) -> _Result:
        began, backoff = None, Backoff(0.1, 2)
        while True:
            try:
                return action()
            except _WaitedOutError:
                raise
            except (RespotError, OSError) as raised:
                if not isinstance(error := as_outage(raised), StoreUnavailableError):
                    raise
            now = time.monotonic()
            if began is None or began < max(self._went_on, error.went_on):
                began = now
                backoff.succeeded()
            elif now - began >= self._seconds:
                raise _WaitedOutError(str(error))
            if self._is_over():
                raise _WaitedOutError(str(error))
            if now >= self._quiet_until:
                self._quiet_until = now + self._seconds
                self._say(f"{error}; trying for {duration_text(self._seconds)}")
            time.sleep(backoff.failed())
