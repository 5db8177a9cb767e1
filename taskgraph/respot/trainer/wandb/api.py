"""W&B's key, and asking W&B about a run without its SDK. Standard library only."""

from __future__ import annotations

import json
import netrc
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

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
    environment: Mapping[str, str], entity: str | None, project: str, run_id: str
) -> bool:
    """Raises ConnectionError within seconds where the SDK would retry for minutes."""
    data = _ask(environment, _QUERY, {"project": project, "entity": entity, "name": run_id})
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


def _ask(environment: Mapping[str, str], query: str, variables: Mapping[str, object]) -> Any:
    """The reply's data, or None where only the SDK can find out."""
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
        with urllib.request.urlopen(request, timeout=_PROBE_SECONDS) as reply:
            return json.load(reply)["data"]
    except (OSError, http.client.HTTPException) as error:
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            return None  # The server is up, and the SDK has certificates of its own.
        raise ConnectionError(f"W&B does not answer ({error})") from None
    except (ValueError, *_ODD_REPLY):
        return None


def _base_url(environment: Mapping[str, str]) -> str:
    return (environment.get("WANDB_BASE_URL") or "https://api.wandb.ai").rstrip("/")
