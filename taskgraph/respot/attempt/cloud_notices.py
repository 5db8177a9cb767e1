"""A cloud's own warning that it is taking this machine back. Polled only when asked for."""

from __future__ import annotations

import http.client
import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from respot.attempt.notices import Notices

_INTERVAL = 1.0
_AWS_TOKEN = "X-aws-ec2-metadata-token"
_FAULTS = (OSError, http.client.HTTPException, ValueError, LookupError, TypeError)


class _Service:
    """The machine's metadata service. It is asked directly, whatever proxy is set."""

    def __init__(self, endpoint: str, grace: float) -> None:
        self._host, self._grace = urlsplit(endpoint).netloc, grace

    def ask(self, path: str, headers: Mapping[str, str], method: str = "GET") -> tuple[int, str]:
        # Azure's first answer can take two minutes, as the question turns the service on.
        timeout = 150 if "scheduled" in path else 3
        with closing(http.client.HTTPConnection(self._host, timeout=timeout)) as connection:
            connection.request(method, path, headers=dict(headers))
            reply = connection.getresponse()
            return reply.status, reply.read().decode(errors="replace").strip()

    def get(self, path: str, headers: Mapping[str, str], method: str = "GET") -> str:
        status, text = self.ask(path, headers, method)
        if status != 200:
            raise ValueError(f"it answers {status}")
        return text


class _Aws(_Service):
    _token = ""

    def warning(self) -> str | None:
        path = "/latest/meta-data/spot/instance-action"
        token, self._token = self._token, ""  # It is kept only while it works.
        status, text = self.ask(path, {_AWS_TOKEN: token} if token else {})
        if status == 401:  # IMDSv2 wants a token, or this one has expired.
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
            token = self.get("/latest/api/token", lifetime, "PUT")
            status, text = self.ask(path, {_AWS_TOKEN: token})
        if status not in (200, 404):
            raise ValueError(f"it answers {status}")
        self._token = token
        return f"AWS will {json.loads(text)['action']} this machine" if status == 200 else None


class _Gcp(_Service):
    _event = ""

    def warning(self) -> str | None:
        top, headers = "/computeMetadata/v1/instance", {"Metadata-Flavor": "Google"}
        if self.get(f"{top}/preempted", headers) == "TRUE":
            return "Google Cloud is preempting this machine"
        # It may come an hour ahead, with no time on it. So it stops one attempt, and not the next.
        before, self._event = self._event, self.get(f"{top}/maintenance-event", headers)
        is_new = self._event == "TERMINATE_ON_HOST_MAINTENANCE" and before not in ("", self._event)
        return "Google Cloud will stop this machine for maintenance" if is_new else None


class _Azure(_Service):
    _name = ""
    _past: set[str] | None = None  # A reboot stays listed for a while after it.

    def warning(self) -> str | None:
        headers = {"Metadata": "true"}
        name_path = "/metadata/instance/compute/name?api-version=2021-02-01&format=text"
        self._name = self._name or self.get(name_path, headers).lower()
        document = json.loads(self.get("/metadata/scheduledevents?api-version=2020-07-01", headers))
        # Each machine of a scale set hears of all the others' events.
        own = [e for e in document["Events"] if self._name in map(str.lower, e["Resources"])]
        if self._past is None:
            self._past = {e["EventId"] for e in own if e.get("EventStatus") == "Started"}
        due = next(filter(self._is_due, own), None)
        return f"Azure has scheduled this machine for {due['EventType']}" if due else None

    def _is_due(self, event: Mapping[str, Any]) -> bool:
        """Maintenance may be announced a week ahead. Once it has started it has no time."""
        if event["EventType"] in ("Preempt", "Freeze"):  # A freeze passes.
            return bool(event["EventType"] == "Preempt")
        if not event.get("NotBefore"):
            return event["EventId"] not in (self._past or ())
        left = parsedate_to_datetime(event["NotBefore"]).timestamp() - time.time()
        return left <= self._grace + 2 * _INTERVAL


_CLOUDS: dict[str, tuple[type[_Aws | _Gcp | _Azure], str]] = {
    "aws": (_Aws, "http://169.254.169.254"),
    "gcp": (_Gcp, "http://metadata.google.internal"),
    "azure": (_Azure, "http://169.254.169.254"),
}


def watch_cloud(
    cloud: str, endpoint: str | None, notices: Notices, say: Callable[[str], None]
) -> None:
    """Poll in the background. A service that does not answer is said once, and stops nothing."""
    kind, default = _CLOUDS[cloud]
    service = kind(endpoint or default, notices.grace)

    def poll() -> None:
        is_deaf = False
        while True:
            try:
                if warning := service.warning():
                    notices.give(warning)
                    return
                is_deaf = False
            except _FAULTS as error:
                if not is_deaf:
                    say(f"warning: cannot ask {endpoint or default} for {cloud} notices: {error}")
                is_deaf = True
            time.sleep(_INTERVAL)

    threading.Thread(target=poll, daemon=True).start()
