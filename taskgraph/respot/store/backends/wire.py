"""HTTP for the requests that obstore does not offer one by one. All share one pool."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3

from respot.store.backends.bucket_errors import ReplyError
from respot.store.backends.lanes import WIDEST
from respot.store.backends.service import CannotError

_TIMEOUT = urllib3.Timeout(connect=60, read=300)  # The first is also for each slice that is sent.


class Wire:
    def __init__(self, authorities: str | None = None) -> None:
        """`authorities` is a file of further certificates to trust."""
        self._authorities, self._has_connected = authorities, False
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}
        self._lock = threading.Lock()

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, Any],
        body: Iterable[bytes | memoryview] | bytes | None = None,
    ) -> Any:
        server = urlsplit(url)
        pool: Any = self._pool(server.scheme, server.netloc)
        try:
            reply = pool.urlopen(method, url, body=body, headers=headers, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            is_untrusted = any(isinstance(c, ssl.SSLCertVerificationError) for c in error.args)
            if is_untrusted and not self._has_connected:  # obstore may trust it all the same.
                raise CannotError from None
            raise ReplyError("no answer", host=f"{server.scheme}://{server.netloc}") from None
        self._has_connected = True
        return reply

    def _pool(self, scheme: str, host: str) -> urllib3.PoolManager:
        with self._lock:
            if (scheme, host) not in self._pools:
                self._pools[scheme, host] = self._connect(scheme, host)
            return self._pools[scheme, host]

    def _connect(self, scheme: str, host: str) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": 2 * WIDEST, "timeout": _TIMEOUT, "retries": False}
        if scheme == "https":  # Given a file, urllib3 would read it again for each connection.
            options["ssl_context"] = trust = ssl.create_default_context()
            trust.load_verify_locations(self._authorities or certifi.where())
        proxy = getproxies().get(scheme) or getproxies().get("all")
        if not proxy or proxy_bypass(host):
            return urllib3.PoolManager(**options)
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        if login := urllib3.util.parse_url(proxy).auth:
            options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=unquote(login))
        return urllib3.ProxyManager(proxy, **options)
