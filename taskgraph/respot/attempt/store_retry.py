"""Waiting out a store that is unavailable, or that refuses and may think again."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from respot.attempt.console import Console
from respot.attempt.notices import Notices
from respot.base.errors import RespotError, StoreRefusedError, StoreUnavailableError
from respot.base.retry import Backoff, Patience
from respot.base.units import duration_text

_Result = TypeVar("_Result")
_BENEFIT_OF_DOUBT = 10.0
_GIVEN_UP = "stopped without waiting for the store"


class StoreRetry:
    def __init__(self, seconds: float, notices: Notices, console: Console) -> None:
        self.has_run = False  # whether the task is known to have used its store before
        self._is_given_up = False
        self._doubt = min(seconds, _BENEFIT_OF_DOUBT)
        self._notices, self._console = notices, console
        self._patience = Patience(seconds, console.say, lambda: notices.expired)
        self.went_on = self._patience.went_on

    def __call__(self, action: Callable[[], _Result]) -> _Result:
        """Repeat an action until it works, the time is up, or the grace after a notice is."""
        return self.step(lambda: self._listening(action))

    def step(self, action: Callable[[], _Result]) -> _Result:
        """The same for one step of such an action, so that the steps before it stay done."""
        return self._patience(lambda: self._doubting(action))

    def _doubting(self, action: Callable[[], _Result]) -> _Result:
        """Judge a refusal of something that this process has not yet seen work.

        It may be of a kind that heals, and the task may have run before. With both it is an
        outage, with one it gets a few seconds, and with neither it is final.
        """
        deadline, backoff = None, Backoff(0.1, 1)
        while not self._is_given_up:
            try:
                return action()
            except StoreRefusedError as error:
                if not (error.may_heal or self.has_run):
                    raise
                if (error.may_heal and self.has_run) or self._notices.received:
                    raise StoreUnavailableError(str(error)) from None
                deadline = deadline or time.monotonic() + self._doubt
                if time.monotonic() >= deadline:
                    raise RespotError(str(error)) from None
                if self.has_run:
                    self._console.say_once(f"{error}; trying for {duration_text(self._doubt)}")
            time.sleep(backoff.failed())
        raise StoreUnavailableError(_GIVEN_UP)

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
                self._is_given_up = True  # It takes no further step, and none begins beside it.
                raise StoreUnavailableError(_GIVEN_UP)
            thread.join(0.1)
        if errors:
            raise errors[0]
        return results[0]
