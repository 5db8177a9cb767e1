"""Tells a trainer that asks how often to save, and says why."""

from __future__ import annotations

import time
from collections.abc import Callable

from respot.attempt.context import Context, Fields, Handlers
from respot.base.defaults import Automatic
from respot.base.units import duration_text
from respot.journal.interval import Interval, choose_interval
from respot.journal.records import State
from respot.trainer.channel import Message

_AGAIN_AFTER = 60.0
_NEWS = 1.5  # a change by this factor


def current_every(context: Context) -> float:
    every = context.settings.every
    return _choose(context).seconds if isinstance(every, Automatic) else every


def _choose(context: Context) -> Interval:
    return choose_interval(context.claim.state, time.time(), context.notices.grace)


class Timing:
    def __init__(self, context: Context, tell: Callable[[float], None]) -> None:
        self._context, self._tell = context, tell
        self._is_asked = False
        self._state: State | None = None
        self._chosen_at = 0.0
        self._said: Interval | None = None
        self.handlers: Handlers = dict.fromkeys((Message.LISTENING, Message.HOOKED), self._hear)

    def poll(self) -> None:
        context, now = self._context, time.monotonic()
        is_stale = context.claim.state is not self._state or now - self._chosen_at > _AGAIN_AFTER
        if not (self._is_asked and is_stale) or context.notices.received:
            return
        self._state, self._chosen_at, chosen = context.claim.state, now, _choose(context)
        self._tell(chosen.seconds)
        said = self._said
        is_alike = said and 1 / _NEWS < chosen.seconds / said.seconds < _NEWS
        if not (said and is_alike and _kind(said) == _kind(chosen)) and not context.claim.node:
            self._said = chosen
            context.console.say(f"saving every {duration_text(chosen.seconds)}, {chosen.why}")

    def _hear(self, message: Fields) -> None:
        if isinstance(self._context.settings.every, Automatic):
            self._is_asked |= message.get("asks", True)


def _kind(interval: Interval) -> tuple[bool, bool]:
    return interval.save is None, interval.counts_notices
