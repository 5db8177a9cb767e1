"""Taskcluster's services through the official client.

That is slow to import, and `render` does without it.
"""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, TimeoutError
from dataclasses import dataclass
from typing import Any

from respot.base.errors import RespotError, name_some
from respot.base.units import parse_time
from respot.orchestrators.errors import RequestError, tolerating

Json = dict[str, Any]

_TIMEOUT = 90.0
_SCOPE = re.compile(r"[a-z][\w-]*:[^\s\"`]+")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    state: str
    reason: str = ""
    scheduled: float = 0
    started: float | None = None
    resolved: float | None = None


@dataclass(frozen=True)
class Status:
    id: str
    state: str
    deadline: float
    expires: str
    runs: Sequence[Run]

    @property
    def is_resolved(self) -> bool:
        return self.state in ("completed", "failed", "exception")


class Client:
    def __init__(self, credentials: Mapping[str, str] | None = None) -> None:
        """Inside a task, calls go through its proxy, which signs them."""
        import taskcluster

        logging.getLogger("taskcluster").setLevel(logging.ERROR)
        options: Json
        if proxy := os.environ.get("TASKCLUSTER_PROXY_URL"):
            options = {"rootUrl": proxy, "credentials": {}}
        else:
            options = taskcluster.optionsFromEnvironment()
        if not options.get("rootUrl"):
            raise RespotError(
                "found no Taskcluster. Set TASKCLUSTER_ROOT_URL, TASKCLUSTER_CLIENT_ID and "
                "TASKCLUSTER_ACCESS_TOKEN, as `taskcluster signin` does."
            )
        self.root_url = str(os.environ.get("TASKCLUSTER_ROOT_URL", options["rootUrl"])).rstrip("/")
        options |= {"maxRetries": 2, **({"credentials": dict(credentials)} if credentials else {})}
        kinds = (taskcluster.Queue, taskcluster.Index, taskcluster.Secrets, taskcluster.Auth)
        try:
            self._clients = {kind.serviceName: kind(options) for kind in kinds}
        except taskcluster.exceptions.TaskclusterFailure as error:
            raise RespotError(f"cannot use the Taskcluster credentials: {error}") from None

    def call(self, name: str, *arguments: object, **options: object) -> Json:
        """`name` is like "queue.status". The client has no timeout, so a thread makes the call."""
        from taskcluster import exceptions

        service, method = name.split(".")
        future: Future[Json] = Future()

        def request() -> None:
            try:
                future.set_result(getattr(self._clients[service], method)(*arguments, **options))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=request, daemon=True).start()
        subject = [word for word in arguments if isinstance(word, str | int)]  # and no body
        try:
            return future.result(_TIMEOUT)
        except (exceptions.TaskclusterRestFailure, exceptions.TaskclusterAuthFailure) as error:
            _log.debug("%s%s fails: %s", name, subject, error.status_code)
            raise RequestError(_explain(name, error), error.status_code) from None
        except (exceptions.TaskclusterConnectionError, TimeoutError) as error:
            _log.debug("%s%s fails: %s", name, subject, type(error).__name__)
            raise RequestError(f"cannot reach Taskcluster at {self.root_url}", 0) from None

    def find(self, name: str, *arguments: object) -> Json | None:
        """None for what does not exist, or has expired."""
        with tolerating(404, 410):
            return self.call(name, *arguments)
        return None

    def pages(self, name: str, field: str, *arguments: object) -> Iterator[Json]:
        query: dict[str, str] = {}
        while True:
            page = self.call(name, *arguments, query=query)
            yield from page[field]
            if not page.get("continuationToken"):
                return
            query = {"continuationToken": page["continuationToken"]}

    def status(self, task: str) -> Status | None:
        reply = self.find("queue.status", task)
        return status_of(reply) if reply else None


def status_of(reply: Json) -> Status:
    raw = reply["status"]
    runs = [
        Run(
            run["state"],
            run.get("reasonResolved", ""),
            parse_time(run["scheduled"]),
            *(parse_time(run[name]) if name in run else None for name in ("started", "resolved")),
        )
        for run in raw["runs"]
    ]
    return Status(raw["taskId"], raw["state"], parse_time(raw["deadline"]), raw["expires"], runs)


def _explain(name: str, error: Any) -> str:
    text = str(error).partition("\n\n---\n")[0]
    if error.status_code == 401:
        return "Taskcluster does not accept your credentials. Sign in again."
    if error.status_code == 403 and (block := re.search(r"```(.*?)```", text, re.DOTALL)):
        # The missing scopes are nowhere but in the message. Of a choice, the last is the weakest.
        scopes = name_some(_weakest(block[1]), 20)
        return f"Taskcluster refuses {name}, as you lack the scope {scopes}"
    return f"Taskcluster refuses {name}: {' '.join(text.split())[:500]}"


def _weakest(expression: str) -> list[str]:
    found = _SCOPE.findall(expression)
    priorities = [s for s in found if re.match(r"queue:create-task:(?!project:)", s)]
    return [scope for scope in dict.fromkeys(found) if scope not in priorities[:-1]]
