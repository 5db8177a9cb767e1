"""Keeping the machine of a task that has failed for good, so that its user can look around."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from pathlib import Path

from respot.attempt.context import Context
from respot.attempt.runtime import find_runtime
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.units import duration_text
from respot.journal.records import Hold
from respot.store.heartbeat import INTERVAL


def hold_for(context: Context, folder: Path) -> Hold | None:
    settings = context.settings
    if not settings.hold_on_failure or context.notices.received:
        return None
    command = find_runtime(os.environ, settings.nodes)[0].way_in(folder)
    return Hold(time.time() + settings.hold_on_failure, command, str(folder))


def stay(context: Context) -> None:
    """Until the time is up, a notice comes, or the task is cancelled or started again."""
    claim, notices = context.claim, context.notices
    if not (hold := claim.state.held(time.time())):
        return
    kept = duration_text(hold.until - time.time())
    context.console.say(f"this machine is kept for {kept}. To get in: {hold.command}")
    state = claim.state
    while state.held(time.time()) == hold and not notices.received:
        notices.await_news(min(INTERVAL, hold.until - time.time()))
        with best_effort("asking whether the machine is still wanted", RespotError, OSError):
            state = claim.journal.state()
    if state.held(time.time()) == hold and not claim.node:
        with best_effort("recording that the machine has gone", RespotError, OSError):
            claim.journal.append(
                "let go", lambda s, _: replace(s, hold=None) if s.hold == hold else s
            )
