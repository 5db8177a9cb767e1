"""W&B's key, and asking W&B about a run without its SDK. Standard library only."""

from __future__ import annotations

import json
import netrc
import os
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

_PROBE_SECONDS = 5
_QUERY = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
  model(name: $project, entityName: $entity) { bucket(name: $name, missingOk: true) { id } }
}"""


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
    import base64
    import http.client
    import ssl
    import urllib.request

    if not (key := api_key(environment)):  # Only the SDK can log in otherwise.
        return True
    variables = {"project": project, "entity": entity, "name": run_id}
    request = urllib.request.Request(
        f"{_base_url(environment)}/graphql",
        json.dumps({"query": _QUERY, "variables": variables}).encode(),
        {
            "Content-Type": "application/json",
            "Authorization": "Basic " + base64.b64encode(f"api:{key}".encode()).decode(),
            "User-Agent": "respot",
        },
    )
    try:
        with urllib.request.urlopen(request, timeout=_PROBE_SECONDS) as reply:
            return bool((json.load(reply)["data"]["model"] or {}).get("bucket"))
    except (OSError, http.client.HTTPException) as error:
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            return True  # The server is up, and the SDK has certificates of its own.
        raise ConnectionError(f"W&B does not answer ({error})") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        return True


def _base_url(environment: Mapping[str, str]) -> str:
    return (environment.get("WANDB_BASE_URL") or "https://api.wandb.ai").rstrip("/")
