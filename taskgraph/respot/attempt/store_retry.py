"""Waiting out a store that is unavailable."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from respot.attempt.console import Console
from respot.attempt.notices import Notices
from respot.base.errors import StoreUnavailableError
from respot.base.retry import Backoff
from respot.base.units import duration_text

_Result = TypeVar("_Result")


class StoreRetry:
    def __init__(self, seconds: float, notices: Notices, console: Console) -> None:
        self._seconds = seconds
        self._notices = notices
        self._console = console

    def __call__(self, action: Callable[[], _Result]) -> _Result:
        """Repeat an action until it works, the time is up, or the grace after a notice is."""
        deadline, backoff = None, Backoff(0.1, 2)
        while True:
            try:
                return self._listening(action)
            except StoreUnavailableError as error:
                if self._notices.expired or (deadline and time.monotonic() >= deadline):
                    raise
                if deadline is None:
                    deadline = time.monotonic() + self._seconds
                    self._console.say(f"{error}; trying for {duration_text(self._seconds)}")
            time.sleep(backoff.failed())

    def _listening(self, action: Callable[[], _Result]) -> _Result:
        """Act in another thread: signals are heard only by this one, and not during a request."""
        results: list[_Result] = []
        errors: list[BaseException] = []

        def act() -> None:
            try:
                results.append(action())
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=act, daemon=True)
        thread.start()
        thread.join(1)
        while thread.is_alive():
            if self._notices.hurried:
                raise StoreUnavailableError("stopped without waiting for the store")
            thread.join(0.1)
        if errors:
            raise errors[0]
        return results[0]
