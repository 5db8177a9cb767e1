"""Objects in an S3, Google Cloud Storage or Azure bucket, through obstore."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, cast

import obstore
from obstore import exceptions

from respot.base import linux
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreRefusedError, name_some
from respot.base.retry import STORE_TIMEOUT, Retry, once
from respot.store.api import Object
from respot.store.backends.bucket_errors import NO_BUCKET, CredentialsError, explain
from respot.store.backends.credentials import connect
from respot.store.backends.failures import Requests

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import ObjectStore

_PART = 8 << 20
_MOST_PARTS = 9_000  # S3 allows 10,000.
_MOST_LANES = 10
_MEMORY = 160 << 20
# A record should fail fast. A part may crawl, on a slow link that it shares.
_FAST, _CRAWL = timedelta(seconds=30), timedelta(minutes=5)
_LEAST_PATIENCE = 20.0  # A throttled part also waits for the others to have their turn.
_RECONNECT_EVERY = 1.0
_MAY_BE_ABSENT = ("read", "peek", "download", "find", "delete")


class Bucket:
    objects_expire = False

    def __init__(
        self,
        url: str,
        holder: str | None = None,
        patience: float = STORE_TIMEOUT,
        *,
        role: str = "the store",
    ) -> None:
        linux.reuse_buffers()
        self.url = url.rstrip("/")
        self._what, self._patience = f"{role} {self.url}", patience
        self._requests = Requests()
        self._is_refused = False  # since the credentials were read
        self._connecting = threading.Lock()
        with self._request("connect", self.url):
            self._connect()

    def read(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError), self._request("read", path):  # Absence is an answer.
            return bytes(obstore.get(self._quick, path).bytes())
        return None

    def peek(self, path: str, size: int) -> bytes:
        with self._request("peek", path):
            return bytes(obstore.get_range(self._quick, path, start=0, length=size))

    def write(self, path: str, data: bytes) -> None:
        with self._request("write", path):
            obstore.put(self._quick, path, data, use_multipart=False)

    def create(self, path: str, data: bytes) -> bool:
        with self._request("create", path):
            try:
                obstore.put(self._quick, path, data, mode="create")
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
        return True

    def upload(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        part = max(_PART, math.ceil(size / _MOST_PARTS))
        with _BUDGET.lanes(size, part) as lanes, self._request("upload", path):
            if size <= part:
                obstore.put(self._bulk, path, b"".join(chunks), use_multipart=False)
            else:
                # obstore cannot go on with a failed upload, so each part waits for itself.
                client = self._client(_CRAWL, max(self._patience, _LEAST_PATIENCE))
                obstore.put(client, path, iter(chunks), chunk_size=part, max_concurrency=lanes)

    def download(self, wanted: Object, start: int = 0, retry: Retry = once) -> Iterator[bytes]:
        pinned: GetOptions = {"if_match": wanted.version} if wanted.version else {}

        def fetch(start: int) -> bytes:
            options: GetOptions = {**pinned, "range": (start, start + _PART)}
            with self._request("download", wanted.path):
                return cast(bytes, obstore.get(self._bulk, wanted.path, options=options).bytes())

        with _BUDGET.lanes(wanted.size, _PART) as lanes, self._request("download", wanted.path):
            if wanted.size <= _PART and not start:
                stream = obstore.get(self._bulk, wanted.path, options=pinned).stream(_PART // 8)
                yield from cast(Iterable[bytes], stream)
            else:  # A range past the end of a truncated object would look like an outage.
                size = obstore.head(self._quick, wanted.path)["size"]
                starts = range(start, size, _PART)
                yield from _ahead(lambda at: retry(lambda: fetch(at)), starts, lanes)

    def names(self, prefix: str) -> list[str]:
        with self._request("list", prefix):
            found = obstore.list_with_delimiter(self._quick, prefix)["objects"]
        folders = (item["path"].rpartition("/") for item in found)
        return sorted(name for folder, _, name in folders if folder == prefix)

    def walk(self, prefix: str) -> list[Object]:
        with self._request("walk", prefix):
            pages = obstore.list(self._quick, prefix or None, chunk_size=1000)
            return [Object(m["path"], m["size"], m["e_tag"] or "") for page in pages for m in page]

    def find(self, path: str) -> Object | None:
        with suppress(FileNotFoundError), self._request("find", path):  # Absence is an answer.
            meta = obstore.head(self._quick, path)
            return Object(path, meta["size"], meta["e_tag"] or "")
        return None

    def delete(self, paths: Sequence[str]) -> None:
        try:
            with self._request("delete", name_some(paths)):
                obstore.delete(self._bulk, list(paths))
        except FileNotFoundError:  # Azure and Google give up on a batch at a missing object.
            if len(paths) > 1:
                self.delete(paths[: len(paths) // 2])
                self.delete(paths[len(paths) // 2 :])

    @property
    def _quick(self) -> ObjectStore:
        return self._client(_FAST, 0)

    @property
    def _bulk(self) -> ObjectStore:
        return self._client(_CRAWL, 0)

    def _client(self, timeout: timedelta, patience: float) -> ObjectStore:
        """After a refusal the credentials are read again: sidecars and logins renew their files."""
        with self._connecting:
            if self._is_refused and time.monotonic() - self._connected >= _RECONNECT_EVERY:
                with best_effort("renewing credentials", RespotError, exceptions.BaseError):
                    self._connect()
            return self._make_client(timeout, patience)

    def _connect(self) -> None:
        self._connected, self._is_refused = time.monotonic(), False
        make_client = functools.cache(connect(self.url))
        make_client(_FAST, 0)
        self._make_client = make_client

    @contextmanager
    def _request(self, operation: str, path: str) -> Iterator[None]:
        absent = None
        with self._requests.judged(operation, path):
            try:
                yield
            except (exceptions.BaseError, ValueError, FileNotFoundError) as error:
                if not self._is_absence(operation, error):
                    problem = explain(error, self._what)
                    self._is_refused |= isinstance(problem, StoreRefusedError | CredentialsError)
                    raise problem from None
                absent = error
        if absent:
            raise absent

    @staticmethod
    def _is_absence(operation: str, error: Exception) -> bool:
        """A 404 to a write or a listing is a fault. An errno comes from a local file."""
        if not isinstance(error, FileNotFoundError):
            return False
        has_bucket = not any(code in str(error) for code in NO_BUCKET)
        return bool(error.errno) or (operation in _MAY_BE_ABSENT and has_bucket)


class _Budget:
    """Bounds the memory of all transfers together, however many and large their files."""

    def __init__(self) -> None:
        self._free = _MEMORY
        self._changed = threading.Condition()

    @contextmanager
    def lanes(self, size: int, part: int) -> Iterator[int]:
        """How many parts of a file may be in flight. Two more are being filled and drained."""
        least = min(2 * size, 4 * part, _MEMORY)
        most = min(2 * size, (_MOST_LANES + 2) * part)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= least)
            taken = min(most, self._free)
            self._free -= taken
        try:
            yield max(1, taken // part - 2)
        finally:
            with self._changed:
                self._free += taken
                self._changed.notify_all()


_BUDGET = _Budget()


def _ahead(fetch: Callable[[int], bytes], starts: range, lanes: int) -> Iterator[bytes]:
    """Fetch in parallel, and yield in order."""
    with ThreadPoolExecutor(lanes) as pool:
        window: deque[Future[bytes]] = deque()
        for start in starts:
            window.append(pool.submit(fetch, start))
            if len(window) > lanes:
                yield window.popleft().result()
        while window:
            yield window.popleft().result()
