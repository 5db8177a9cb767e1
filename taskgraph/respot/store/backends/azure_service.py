"""Azure's blocks, at an address that obstore has signed."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import obstore
from obstore.exceptions import BaseError

from respot.store.api import Object
from respot.store.backends.bucket_errors import ReplyError
from respot.store.backends.service import Body, CannotError, Service, Stated, Upload
from respot.store.backends.wire import Wire

_VERSION = {"x-ms-version": "2021-08-06"}  # The first ones limit a block to 4 MiB.
_LIFE = timedelta(days=2)


class AzureService(Service):
    def __init__(self, store: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        env, self._wire = os.environ, Wire()
        given = env.get("AZURE_STORAGE_SAS_TOKEN") or env.get("AZURE_STORAGE_SAS_KEY")
        self._sas = None if "account_key" in settings else settings.get("sas_key") or given
        self._store = store(account_key="dummy000") if self._sas else store()  # for the address

    def begin(self, path: str) -> Upload | None:
        return _Upload(self, url) if (url := self._signed("PUT", path)) else None

    def checksum(self, found: Object) -> Stated | None:
        url = self._signed("GET", found.path)
        stated = url and self.send("HEAD", url).headers.get("Content-MD5")
        return Stated("MD5", base64.b64decode(stated)) if stated else None

    def send(self, method: str, url: str, size: int = 0, body: Any = None) -> Any:
        reply = self._wire.send(method, url, _VERSION | {"Content-Length": str(size)}, body)
        if reply.status >= 300:
            code = reply.headers.get("x-ms-error-code", "")
            code = code.replace("InvalidBlockList", "NoSuchUpload")
            raise ReplyError(reply.reason, reply.status, code=code)
        return reply

    def _signed(self, method: Any, path: str) -> str:
        """An identity needs the right to a delegation key, which a role on the container lacks."""
        try:
            url = obstore.sign(self._store, method, path, _LIFE)
        except BaseError as error:
            if "status code: 5" in str(error) or "error sending request" in str(error):
                raise
            raise CannotError from None
        plain = url.partition("?")[0]
        if self._sas:
            return f"{plain}?{self._sas.lstrip('?')}"
        return "" if "%" in plain else url  # obstore signs an escaped name, and Azure a plain one.


class _Upload(Upload):
    def __init__(self, service: AzureService, url: str) -> None:
        self._service, self._url, self._name = service, url, os.urandom(12).hex()

    def put(self, number: int, body: Body) -> str:
        block = base64.b64encode(f"{self._name}{number:08}".encode()).decode()
        url = f"{self._url}&comp=block&blockid={quote(block, safe='')}"
        self._service.send("PUT", url, body.size, body.chunks())
        return block

    def complete(self, tags: Mapping[int, str]) -> None:
        blocks = "".join(f"<Latest>{tag}</Latest>" for _, tag in sorted(tags.items()))
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'.encode()
        self._service.send("PUT", f"{self._url}&comp=blocklist", len(body), body)

    def tags(self) -> dict[int, str]:
        return {}

    def abort(self) -> None:
        """Azure drops blocks that no list names after a week."""
