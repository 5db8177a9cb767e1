"""Waiting out a store that is unavailable."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from respot.attempt.console import Console
from respot.attempt.notices import Notices
from respot.errors import StoreUnavailableError
from respot.units import duration_text

_Result = TypeVar("_Result")


class Patience:
    def __init__(self, seconds: float, notices: Notices, console: Console) -> None:
        self._seconds = seconds
        self._notices = notices
        self._console = console

    def __call__(self, action: Callable[[], _Result]) -> _Result:
        """Repeat an action until it works, the time is up, or the grace after a notice is."""
        deadline, pause = None, 0.1
        while True:
            try:
                return action()
            except StoreUnavailableError as error:
                if deadline is None:
                    deadline = time.monotonic() + self._seconds
                    self._console.say(f"{error}; trying for {duration_text(self._seconds)}")
                if time.monotonic() >= deadline or self._notices.expired:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 2)
