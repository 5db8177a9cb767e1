"""The notices that a Taskcluster worker does not give."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from respot.attempt.notices import Notices
from respot.base.errors import RespotError, StoreUnavailableError
from respot.orchestrators.taskcluster.client import Client, QueueError, own_run
from respot.orchestrators.taskcluster.ids import last_moments
from respot.store import heartbeat


def mind_the_queue(notices: Notices) -> bool:
    """Give a notice before the deadline, and at a cancel. False if it is too late to begin.

    The worker would kill the task for either, with no warning and some minutes late.
    """
    if not (run := own_run()):
        return True
    services, (task, number) = Client(), run
    try:
        status = services.status(task)
    except QueueError:  # Then the deadline is a hard kill, like any other.
        return True
    if not status:
        return True
    due = status.deadline - last_moments(notices.grace)

    def watch() -> None:
        while (left := due - time.time()) > 0:
            time.sleep(min(left, heartbeat.INTERVAL))
            with suppress(QueueError):
                if (now := services.status(task)) and now.runs[number].reason == "canceled":
                    notices.give("the task is cancelled")
                    return
        notices.give("the deadline is near")

    if is_in_time := due > time.time():
        threading.Thread(target=watch, daemon=True).start()
    return is_in_time


def load_secrets(secret: str, names: Sequence[str]) -> None:
    """Put the named fields of a Taskcluster secret into this process's environment."""
    try:
        fields = Client().call("secrets.get", secret)["secret"]
    except QueueError as error:
        kind = StoreUnavailableError if error.may_pass else RespotError
        raise kind(f"cannot read the secret {secret}: {error}") from None
    for name in names:
        if not isinstance(fields.get(name), str | int):
            raise RespotError(f"the secret {secret} has no text under {name}")
        os.environ[name] = str(fields[name])
