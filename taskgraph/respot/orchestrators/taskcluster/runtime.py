"""Taskcluster, from inside a task: its secrets, and the notices that a worker does not give."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from respot.attempt.runtime import Identity, Notices, Runtime
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreUnavailableError
from respot.journal.retries import Exit
from respot.orchestrators.errors import RequestError
from respot.orchestrators.taskcluster.ids import (
    GENERATION_VARIABLE,
    is_task_id,
    last_moments,
    own_run,
)
from respot.store import heartbeat

if TYPE_CHECKING:
    from respot.base.retry import Retry
    from respot.store.journal import Journal


class TaskclusterRuntime(Runtime):
    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        if not ((task := environment.get("TASK_ID")) and (run := environment.get("RUN_ID"))):
            return None
        # Users have variables of these names too. A worker also says where its deployment is.
        has_worker = any(f"TASKCLUSTER_{name}_URL" in environment for name in ("ROOT", "PROXY"))
        if not (run.isdecimal() and (has_worker or is_task_id(task))):
            return None
        return Identity(
            f"{task}/{run}", task, f"taskcluster-{task}", "Taskcluster task", run != "0"
        )

    def load_secrets(self, source: str, names: Sequence[str]) -> None:
        from respot.orchestrators.taskcluster.client import Client

        try:
            fields = Client().call("secrets.get", source)["secret"]
        except RequestError as error:
            kind = StoreUnavailableError if error.may_pass else RespotError
            raise kind(f"cannot read the secret {source}: {error}") from None
        for name, _, field in (name.partition("=") for name in names):
            if not isinstance(value := fields.get(field or name), str | int):
                raise RespotError(f"the secret {source} has no text under {field or name}")
            os.environ[name] = str(value)

    def publish(self, journal: Journal, paths: Sequence[str], retry: Retry) -> None:
        for path in paths:
            from respot.orchestrators.taskcluster.images import publish

            publish(journal, path, retry)

    def way_in(self, folder: Path) -> str:
        """The worker's shell is in the web interface."""
        root = os.environ.get("TASKCLUSTER_ROOT_URL", "").rstrip("/")
        return f"open {root}/tasks/{os.environ['TASK_ID']}/connect"

    def watch(self, notices: Notices) -> Exit | None:
        """The worker would kill the task at its deadline or a cancel, with no warning."""
        if not (run := own_run()):
            return None
        from respot.orchestrators.taskcluster.client import Client

        client, (task, number), status = Client(), run, None
        with best_effort("asking for the deadline, which is then a hard kill", RequestError):
            status = client.status(task)
        if not status:
            return None
        if (due := status.deadline - last_moments(notices.grace)) <= time.time():
            # A rerun would fare no better, but a new task would.
            return Exit.MOVE if GENERATION_VARIABLE in os.environ else None

        def poll() -> None:
            while (left := due - time.time()) > 0:
                time.sleep(min(left, heartbeat.INTERVAL))
                with best_effort("asking whether the task is cancelled", RequestError):
                    if (now := client.status(task)) and now.runs[number].reason == "canceled":
                        notices.give("the task is cancelled")
                        return
            notices.give("the deadline is near")

        threading.Thread(target=poll, daemon=True).start()
        return None
