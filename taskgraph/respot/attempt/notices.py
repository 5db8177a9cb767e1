"""Notices: whatever says that this machine is about to go."""

from __future__ import annotations

import math
import queue
import signal
import threading
import time
from contextlib import suppress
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
        self.is_cancel = False  # The orchestrator says that a user has cancelled the task.
        # A runtime that can learn how long is really left clears it, until it has.
        self.is_timed = threading.Event()
        self.is_timed.set()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()  # A signal's handler may use it.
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
    def margin(self) -> float:
        """The end record and the log need a moment of the grace too."""
        return min(2, self.grace / 10)

    @property
    def is_nearly_over(self) -> bool:
        return self.hurried or self.elapsed >= self.grace - self.margin

    @property
    def cause(self) -> str:
        return self._cause if self._signalled <= self._limit else "the time limit is near"

    def give(self, cause: str) -> None:
        if not self.received:
            self._cause, self._signalled = cause, time.monotonic()
            self._news.put(None)

    def correct(self, cause: str, left: float) -> None:
        """What the orchestrator says of a notice that has come."""
        self._cause, self.grace = cause or self._cause, self.elapsed + left

    def left(self) -> float:
        """Seconds of the grace."""
        self.is_timed.wait(2)
        return self.grace - self.elapsed

    def await_news(self, seconds: float | None) -> None:
        """Wait that long, or for a notice or a further signal. One waiter hears each."""
        if not self.received:
            seconds = min(-self.elapsed, threading.TIMEOUT_MAX if seconds is None else seconds)
        with suppress(queue.Empty):
            self._news.get(timeout=seconds and max(0, seconds))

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
        self._news.put(None)
