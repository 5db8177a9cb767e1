"""What an attempt tells people of itself."""

from __future__ import annotations

import os
import threading
import time

from respot.attempt.checkpoints.saving.timing import current_every
from respot.attempt.console import Console
from respot.attempt.context import Context
from respot.attempt.recording.recorder import Recorder
from respot.attempt.runtime import Identity
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.notifying import events
from respot.notifying.events import Event
from respot.notifying.teller import Recipients, Teller, problem_with
from respot.settings.exec import ExecSettings
from respot.store.journal import Journal
from respot.store.opening import open_store

_LAST_WORDS = 5.0  # seconds for a service to answer. A container's processes end with us.


class Alerts:
    def __init__(self, context: Context, recorder: Recorder) -> None:
        self._context, self._claim, self._recorder = context, context.claim, recorder
        self._recipients, self._teller = _recipients(context.settings), Teller(context.console.say)
        self._has_ended, self._told = threading.Event(), set[str]()
        threading.Thread(target=self._watch, daemon=True).start()

    def finish(self) -> None:
        """Call it once the end is on record, with the log."""
        self._has_ended.set()
        state = self._claim.state
        with best_effort("telling how the attempt ended", RespotError, OSError):
            self._tell_of_divergence()
            if state.failed or state.output:
                self._tell(
                    events.done(state) if state.output else events.failed(self._claim.journal)
                )
        self._teller.finish(_LAST_WORDS)

    def _watch(self) -> None:
        for problem in filter(None, map(problem_with, filter(os.environ.get, self._recipients.to))):
            self._context.console.warn(f"nobody would be told of this task: {problem}")
        due, stated = 0.0, self._recipients.stuck_after
        while self._recipients.wants("stuck") and not self._has_ended.wait(1):
            with best_effort("looking whether the task is stuck", RespotError, OSError):
                self._tell_of_divergence()
                if (now := time.time()) >= due:
                    due = now + 60  # unless the store answers
                    limit = stated or max(events.STUCK_AFTER, 2 * current_every(self._context))
                    if (seconds := events.unsaved_seconds(self._claim.journal, now)) >= limit:
                        self._tell(events.unsaved(self._claim.state, seconds))
                    due = now + (limit - seconds if seconds < limit else limit)

    def _tell_of_divergence(self) -> None:
        if how := self._recorder.readings.diverged:
            self._tell(events.diverged(self._claim.state, how))

    def _tell(self, event: Event) -> None:
        if event.name not in self._told:
            self._told.add(event.name)
            with best_effort("storing the log for a message", RespotError, OSError):
                self._recorder.log.flush()
            self._teller.tell(event, self._recipients, self._claim.state.label, self._claim.journal)


def tell_of_false_start(
    settings: ExecSettings, identity: Identity, cause: str, console: Console
) -> None:
    """A failure before the claim, which no record has. A `submit --wait` may see its job fail."""
    key, event, journal = settings.key or identity.key, Event("failed", "", cause), None
    with best_effort("asking who has told of the failure", RespotError, OSError):
        if settings.code and identity.job:
            journal = Journal(open_store(settings.store), key)
            event = events.failed(journal, cause, identity.job)
    teller = Teller(console.say)
    teller.tell(event, _recipients(settings), settings.label or key or settings.command[0], journal)
    teller.finish(_LAST_WORDS)


def _recipients(settings: ExecSettings) -> Recipients:
    when, pipeline = settings.notify_when, settings.tracking.wandb.group
    return Recipients(settings.notify, when, settings.notify_stuck_after, pipeline)
