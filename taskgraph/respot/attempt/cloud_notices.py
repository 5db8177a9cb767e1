"""A cloud's own warning that it is taking this machine back. Polled only when asked for."""

from __future__ import annotations

import http.client
import json
import threading
import time
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

_INTERVAL = 1.0
_FAULTS = (OSError, http.client.HTTPException, ValueError, LookupError, TypeError)


class _Service:
    """The machine's metadata service. It is asked directly, whatever proxy is set."""

    def __init__(self, endpoint: str) -> None:
        self._host = urlsplit(endpoint).netloc

    def ask(self, path: str, headers: Mapping[str, str], method: str = "GET") -> tuple[int, str]:
        # Azure's first answer can take two minutes, as the question turns the service on.
        connection = http.client.HTTPConnection(
            self._host, timeout=150 if "scheduled" in path else 3
        )
        try:
            connection.request(method, path, headers=dict(headers))
            reply = connection.getresponse()
            return reply.status, reply.read().decode(errors="replace").strip()
        finally:
            connection.close()

    def get(self, path: str, headers: Mapping[str, str]) -> str:
        status, text = self.ask(path, headers)
        if status != 200:
            raise ValueError(f"it answers {status}")
        return text


class _Aws(_Service):
    _token = ""

    def warning(self) -> str | None:
        path = "/latest/meta-data/spot/instance-action"
        status, text = self.ask(path, self._headers())
        if status == 401:  # IMDSv2 wants a token, or this one has expired.
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
            self._token = self.ask("/latest/api/token", lifetime, "PUT")[1]
            status, text = self.ask(path, self._headers())
        if status not in (200, 404):
            raise ValueError(f"it answers {status}")
        return f"AWS will {json.loads(text)['action']} this machine" if status == 200 else None

    def _headers(self) -> dict[str, str]:
        return {"X-aws-ec2-metadata-token": self._token} if self._token else {}


class _Gcp(_Service):
    def warning(self) -> str | None:
        text = self.get("/computeMetadata/v1/instance/preempted", {"Metadata-Flavor": "Google"})
        return "Google Cloud is preempting this machine" if text == "TRUE" else None


class _Azure(_Service):
    _name = ""

    def warning(self) -> str | None:
        headers = {"Metadata": "true"}
        name_path = "/metadata/instance/compute/name?api-version=2021-02-01&format=text"
        self._name = self._name or self.get(name_path, headers)
        document = json.loads(self.get("/metadata/scheduledevents?api-version=2020-07-01", headers))
        for event in document["Events"]:
            # Each machine of a scale set hears of all the others' events. A freeze passes.
            if event["EventType"] != "Freeze" and self._name in event["Resources"]:
                return f"Azure has scheduled this machine for {event['EventType']}"
        return None


_CLOUDS: dict[str, tuple[type[_Aws | _Gcp | _Azure], str]] = {
    "aws": (_Aws, "http://169.254.169.254"),
    "gcp": (_Gcp, "http://metadata.google.internal"),
    "azure": (_Azure, "http://169.254.169.254"),
}


def watch_cloud(
    cloud: str, endpoint: str | None, give_notice: Callable[[str], None], say: Callable[[str], None]
) -> None:
    """Poll in the background. A service that does not answer is said once, and stops nothing."""
    kind, default = _CLOUDS[cloud]
    service = kind(endpoint or default)

    def poll() -> None:
        is_deaf = False
        while True:
            try:
                if warning := service.warning():
                    give_notice(warning)
                    return
                is_deaf = False
            except _FAULTS as error:
                if not is_deaf:
                    say(f"warning: cannot ask {endpoint or default} for {cloud} notices: {error}")
                is_deaf = True
            time.sleep(_INTERVAL)

    threading.Thread(target=poll, daemon=True).start()
