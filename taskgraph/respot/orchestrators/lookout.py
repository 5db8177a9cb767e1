"""What reconcile tells people: all that a task's own attempts could not."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.notifying import events
from respot.notifying.events import Event
from respot.notifying.teller import NO_APPRISE, Recipients, Teller, has_apprise
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store.api import Store
from respot.store.heartbeat import is_live, last_seen
from respot.store.journal import Journal

_RECHECK = 60.0
# A driver is the last who could tell, so it sees out the turn of an attempt that was cut off.
DRIVERS_PATIENCE = 35.0


class Lookout:
    def __init__(self, store: Store, say: Callable[[str], None], patience: float = 5) -> None:
        """`patience` is how long its end may wait for a message that is on its way."""
        self._store, self._teller, self._patience = store, Teller(say), patience
        self.say = say
        self._journal = functools.cache(lambda key: Journal(store, key))
        self._ready: dict[str, float] = {}  # by key, since when
        self._due: dict[str, float] = {}  # and when to look again whether it has started

    def see_unfinished(self, task: SubmittedTask, why: Callable[[], str]) -> None:
        """A task whose needs have finished. `why` gives what keeps it from running, if anything."""
        if not (recipients := _recipients(task)):
            return
        now, limit = time.time(), recipients.stuck_after or events.STUCK_AFTER
        ready = self._ready.setdefault(task.key, now)
        if not recipients.wants("stuck") or now < self._due.get(task.key, ready + limit):
            return
        self._due[task.key] = now + min(_RECHECK, limit)
        with best_effort("looking whether a task is stuck", RespotError):
            state = (journal := self._journal(task.key)).state()
            seconds = now - max(ready, last_seen(self._store, state))
            is_over = state.failed or state.cancelled or (state.output and not state.may_reset)
            if seconds >= limit and not (is_over or is_live(self._store, state)):
                self._tell(task, events.waiting(journal, seconds, why()))

    def see_ended(self, task: SubmittedTask, cause: str = "", job: str = "") -> None:
        """`cause` and `job` are of a failure that the journal may not have."""
        if not _recipients(task):
            return
        with best_effort("looking how a task has ended", RespotError):
            state = (journal := self._journal(task.key)).state()
            # Where it cannot be seen who has told, the attempt has told of what it recorded.
            is_open_to_us = self._store.is_browsable or not (state.failed or state.output)
            if is_open_to_us and (state.failed or job):
                self._tell(task, events.failed(journal, cause, job))
            elif is_open_to_us and state.output and task.key in self._ready:
                self._tell(task, events.done(state))

    def finish(self) -> None:
        self._teller.finish(self._patience)

    def _tell(self, task: SubmittedTask, event: Event) -> None:
        recipients = _recipients(task)
        assert recipients
        event = event if self._store.is_browsable else event._replace(name="")
        self._teller.tell(event, recipients, task.label, self._journal(task.key))


def require_apprise(submitted: Submitted) -> None:
    if any(map(_recipients, submitted.steps)) and not has_apprise():
        raise RespotError(NO_APPRISE)


def _recipients(task: SubmittedTask) -> Recipients | None:
    own = task.definition.get("notify")
    return Recipients(*(own[name] for name in Recipients._fields)) if own else None
