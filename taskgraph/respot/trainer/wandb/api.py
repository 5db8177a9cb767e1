"""W&B's key, and asking W&B about a run without its SDK. Standard library only."""

from __future__ import annotations

import json
import netrc
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from respot.base.retry import Backoff

_PROBE_SECONDS = 5
_QUERY = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
  model(name: $project, entityName: $entity) { bucket(name: $name, missingOk: true) { id } }
}"""
_STOPPED = """query RunStoppedStatus($entityName: String, $projectName: String, $runId: String!) {
  project(name: $projectName, entityName: $entityName) { run(name: $runId) { stopped } }
}"""
_TAIL = _QUERY.replace("{ id }", "{ id historyTail }")
_ODD_REPLY = (LookupError, TypeError, AttributeError)


def has_credentials(environment: Mapping[str, str]) -> bool:
    return bool(api_key(environment) or environment.get("WANDB_IDENTITY_TOKEN_FILE"))


def api_key(environment: Mapping[str, str]) -> str | None:
    if key := environment.get("WANDB_API_KEY"):
        return key
    with suppress(OSError, netrc.NetrcParseError):  # Then it has no key for the SDK either.
        file = netrc.netrc(os.path.expanduser(environment.get("NETRC") or "~/.netrc"))
        if login := file.hosts.get(urlsplit(_base_url(environment)).netloc):
            return login[2]
    return None


def run_exists(
    environment: Mapping[str, str],
    entity: str | None,
    project: str,
    run_id: str,
    seconds: float = _PROBE_SECONDS,
) -> bool:
    """Raises ConnectionError if W&B has not answered in that time."""
    variables = {"project": project, "entity": entity, "name": run_id}
    data = _ask(environment, _QUERY, variables, seconds)
    try:
        return bool((data["model"] or {}).get("bucket"))
    except _ODD_REPLY:
        return True


def next_line(
    environment: Mapping[str, str], entity: str | None, project: str, run_id: str
) -> int | None:
    """The `_step` after the run's last one, if W&B says."""
    data = _ask(environment, _TAIL, {"project": project, "entity": entity, "name": run_id})
    try:
        run = (data["model"] or {}).get("bucket") or {}
        rows = json.loads(run.get("historyTail") or "[]")
        return int(json.loads(rows[-1])["_step"]) + 1 if rows else 0
    except (ValueError, *_ODD_REPLY):
        return None


def may_be_stopped(
    environment: Mapping[str, str], entity: str | None, project: str, run_id: str
) -> bool:
    """False if W&B says that nobody has stopped the run."""
    variables = {"projectName": project, "entityName": entity, "runId": run_id}
    try:
        return bool(_ask(environment, _STOPPED, variables)["project"]["run"]["stopped"])
    except (ConnectionError, *_ODD_REPLY):
        return True


def _ask(
    environment: Mapping[str, str],
    query: str,
    variables: Mapping[str, object],
    seconds: float = _PROBE_SECONDS,
) -> Any:
    """The reply's data, or None where only the SDK can find out."""
    deadline, backoff = time.monotonic() + seconds, Backoff(0.5, 10)
    while True:
        try:
            return _ask_once(environment, query, variables, max(seconds / 3, _PROBE_SECONDS))
        except ConnectionError as error:
            # The tasks of a matrix start at once, and must not try again at once.
            pause = backoff.failed() * (0.5 + os.urandom(1)[0] / 256)
            code = getattr(error.__cause__, "code", 500)
            is_final = code < 500 and code not in (408, 429)
            if is_final or time.monotonic() + pause > deadline:
                raise
            time.sleep(pause)


def _ask_once(
    environment: Mapping[str, str], query: str, variables: Mapping[str, object], seconds: float
) -> Any:
    import base64
    import http.client
    import ssl
    import urllib.request

    if not (key := api_key(environment)):  # Only the SDK can log in otherwise.
        return None
    request = urllib.request.Request(
        f"{_base_url(environment)}/graphql",
        json.dumps({"query": query, "variables": variables}).encode(),
        {
            "Content-Type": "application/json",
            "Authorization": "Basic " + base64.b64encode(f"api:{key}".encode()).decode(),
            "User-Agent": "respot",
        },
    )
    try:
        with urllib.request.urlopen(request, timeout=seconds) as reply:
            return json.load(reply)["data"]
    except (OSError, http.client.HTTPException) as error:
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            return None  # The server is up, and the SDK has certificates of its own.
        raise ConnectionError(f"W&B does not answer ({error})") from error
    except (ValueError, *_ODD_REPLY):
        return None


def _base_url(environment: Mapping[str, str]) -> str:
    return (environment.get("WANDB_BASE_URL") or "https://api.wandb.ai").rstrip("/")
