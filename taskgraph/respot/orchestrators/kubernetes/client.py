"""One namespace of a cluster, through the official client, as plain JSON.

The client is slow to import, and `render` does without it.
"""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from respot.base.errors import RespotError
from respot.base.retry import Backoff
from respot.orchestrators.errors import RequestError, tolerating

Json = dict[str, Any]

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT = 30
_WATCH_SECONDS = 60
_PATIENCE = 15.0
_log = logging.getLogger(__name__)


class Api:
    def __init__(
        self, namespace: str | None, context: str | None, fallback: str | None = None
    ) -> None:
        """`fallback` is a context to use if the kubeconfig has it, and none is named."""
        from kubernetes import client, dynamic

        logging.getLogger("urllib3").setLevel(logging.ERROR)
        settings = client.Configuration()
        self.context, default = _load(settings, context, fallback)
        self.namespace = namespace or default
        self.host = settings.host
        self.warnings: list[str] = []  # that came with the last reply
        settings.retries = False
        # Our few paths are known, and discovery would want rights and a cache file.
        self._client = dynamic.DynamicClient(client.ApiClient(settings), discoverer=lambda *_: None)

    def get(self, kind: str, name: str) -> Json | None:
        with tolerating(404):
            return self.call("GET", self._path(kind, name))
        return None

    def listing(self, kind: str, **query: str) -> tuple[list[Json], str]:
        """The objects, and the version to watch from."""
        items, more = [], {"limit": "500"}
        while True:
            page = self.call("GET", self._path(kind), **query, **more)
            items += page["items"]
            if not (token := page["metadata"].get("continue")):
                return items, page["metadata"]["resourceVersion"]
            more["continue"] = token

    def create(
        self, kind: str, manifest: Mapping[str, Any], *, dry_run: bool = False
    ) -> Json | None:
        """The new object, or None if the name is taken."""
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        try:
            return self.call("POST", self._path(kind), manifest, **query)
        except RequestError as error:
            if error.status != 409 or "already exists" not in str(error):
                raise
        return None

    def patch(self, kind: str, name: str, change: Mapping[str, Any]) -> None:
        self.call("PATCH", self._path(kind, name), change)

    def delete(self, kind: str, name: str, uid: str, *, force: bool = False) -> None:
        """Delete that very object. A Job keeps its name until its Pods have ended."""
        how = {"gracePeriodSeconds": 0} if force else {"propagationPolicy": "Foreground"}
        with tolerating(404, 409):
            self.call("DELETE", self._path(kind, name), {"preconditions": {"uid": uid}, **how})

    def log(self, pod: str, container: str) -> bytes:
        with self._request("GET", self._path("pods", f"{pod}/log"), container=container) as reply:
            return bytes(reply.data)

    def watch(self, kind: str, selector: str, version: str) -> Iterator[Json]:
        """Events for about a minute. An expired version raises."""
        query = {"labelSelector": selector, "resourceVersion": version, "watch": "true"}
        query |= {"timeoutSeconds": str(_WATCH_SECONDS), "allowWatchBookmarks": "true"}
        with self._request("GET", self._path(kind), **query) as reply, closing(reply):
            rest = b""
            for chunk in reply.stream(None, decode_content=True):
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        _log.debug("the watch of %s fails: %s", kind, event["object"]["code"])
                        raise RequestError(event["object"]["message"], event["object"]["code"])
                    yield event

    def call(self, method: str, path: str, body: object = None, /, **query: str) -> Json:
        deadline, backoff = time.monotonic() + _PATIENCE, Backoff(0.25, _PATIENCE)
        while True:
            try:
                with self._request(method, path, body, **query) as reply:
                    self.warnings = reply.headers.getlist("Warning")
                    return dict(json.loads(reply.data))
            except RequestError as error:
                pause = backoff.failed()
                is_worth_it = error.may_pass and (error.status or pause < 1)
                if not is_worth_it or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)

    def _path(self, kind: str, name: str = "") -> str:
        group = "apis/batch/v1" if kind == "jobs" else "api/v1"
        return f"/{group}/namespaces/{self.namespace}/{kind}" + f"/{name}" * bool(name)

    @contextmanager
    def _request(
        self, method: str, path: str, body: object = None, /, **query: str
    ) -> Iterator[Any]:
        """Gives the reply. A failure to read it is a failed request too."""
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError

        timeout = _WATCH_SECONDS + 10 if "watch" in query else _TIMEOUT
        options: Json = {"query_params": list(query.items()), "_request_timeout": (10, timeout)}
        if method == "PATCH":
            options["content_type"] = "application/merge-patch+json"
        try:
            yield self._client.request(method, path, body, serialize=False, **options)
        except ApiException as error:
            _log.debug("%s %s fails: %s", method, path, error.status)
            said = str(error.reason)
            with suppress(ValueError, LookupError, TypeError):  # A proxy's answer is no Status.
                said = json.loads(error.body)["message"]
            if error.status == 401:
                said = "it does not accept your credentials. Log in again"
            raise RequestError(f"the cluster {self.host}: {said}", error.status or 0) from None
        except (HTTPError, OSError, ValueError) as error:
            _log.debug("%s %s fails: %s", method, path, type(error).__name__)
            cause = str(error).rpartition(": ")[2]
            raise RequestError(f"cannot reach the cluster {self.host}: {cause}", 0) from None


def _load(settings: Any, context: str | None, fallback: str | None) -> tuple[str | None, str]:
    """Credentials as kubectl finds them. Return the context, and its namespace."""
    from kubernetes import config

    paths = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    has_file = any(map(os.path.exists, paths.split(os.pathsep)))
    if not has_file and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise RespotError(f"found no cluster: {paths} does not exist. Set KUBECONFIG.")
    try:
        if not has_file:
            config.load_incluster_config(settings)
            return None, _OWN_NAMESPACE.read_text().strip()
        merged = config.kube_config.KubeConfigMerger(paths).config.value
        contexts = {item["name"]: item.value["context"] for item in merged["contexts"]}
        context = context or (fallback if fallback in contexts else merged.get("current-context"))
        if context not in contexts:
            known = ", ".join(contexts)
            raise RespotError(f'{paths} has no context "{context}". Give --context: {known}')
        config.load_kube_config(paths, context, settings)
    except RespotError:
        raise
    except Exception as error:  # The loader raises all sorts on a bad file.
        where = paths if has_file else "the Pod's service account"
        raise RespotError(f"cannot use {where}: {' '.join(str(error).split())}") from None
    return context, contexts[context].get("namespace") or "default"
