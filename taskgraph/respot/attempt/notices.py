"""Notices: whatever says that this machine is about to go."""

from __future__ import annotations

import math
import signal
import time
from types import FrameType

from respot.base.notice_signals import on_notice
from respot.journal.records import Outcome
from respot.journal.retries import Ending


class NoticedError(Exception):
    """A notice came before the command had started."""


class Notices:
    def __init__(self, grace: float, time_limit: float | None) -> None:
        self.grace = grace
        self.signal: signal.Signals | None = None  # the first that came
        self.hurried = False  # A second Ctrl-C: stop now, saved or not.
        self.final: Ending | None = None  # how the task ends for good, once it has saved
        self._signalled = math.inf
        self._cause = "notice received"
        self._limit = time.monotonic() + time_limit - grace if time_limit else math.inf
        on_notice(self._on_signal)

    @property
    def received(self) -> bool:
        return self.elapsed >= 0

    @property
    def elapsed(self) -> float:
        """Seconds since the notice; negative before it."""
        return time.monotonic() - min(self._signalled, self._limit)

    @property
    def expired(self) -> bool:
        return self.hurried or self.elapsed >= self.grace

    @property
    def cause(self) -> str:
        return self._cause if self._signalled <= self._limit else "the time limit is near"

    def give(self, cause: str) -> None:
        if not self.received:
            self._cause, self._signalled = cause, time.monotonic()

    def stop(self, cause: str, outcome: Outcome = Outcome.GAVE_UP) -> None:
        """A notice after which the task ends for good."""
        self.final = self.final or Ending(outcome, cause, is_final=True)
        self.give(cause)

    def check(self) -> None:
        if self.received:
            raise NoticedError

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # Wrappers such as `timeout` deliver one Ctrl-C twice, in the same instant.
        if number == signal.SIGINT and time.monotonic() - self._signalled > 0.25:
            self.hurried = True
        self.signal = self.signal or signal.Signals(number)
        self._signalled = min(self._signalled, time.monotonic())
