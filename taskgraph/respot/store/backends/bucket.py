"""Objects in an S3, Google Cloud Storage or Azure bucket, through obstore."""

from __future__ import annotations

import math
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, cast

import obstore
from obstore import exceptions

from respot.base import linux
from respot.base.errors import RespotError, StoreUnavailableError, name_some
from respot.store.api import Object
from respot.store.backends.credentials import connect
from respot.store.backends.failures import logged

if TYPE_CHECKING:
    from obstore import GetOptions

_PART = 8 << 20
_MOST_PARTS = 9_000  # S3 allows 10,000.
_MOST_LANES = 10
_MEMORY = 160 << 20
_STATUS = re.compile(r"status code: (\d{3}) ([^:\n]*)")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")


class Bucket:
    objects_expire = False

    def __init__(self, url: str, holder: str | None = None, *, role: str = "the store") -> None:
        linux.reuse_buffers()
        self.url = url.rstrip("/")
        self._what = f"{role} {self.url}"
        with self._request("connect", self.url):
            client = connect(self.url)
            # A record should fail fast. A part may crawl, on a slow link that it shares.
            self._quick = client(timedelta(seconds=30))
            self._bulk = client(timedelta(minutes=5))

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
                obstore.put(self._bulk, path, iter(chunks), chunk_size=part, max_concurrency=lanes)

    def download(self, wanted: Object) -> Iterator[bytes]:
        pinned: GetOptions = {"if_match": wanted.version} if wanted.version else {}

        def fetch(start: int) -> bytes:
            options: GetOptions = {**pinned, "range": (start, start + _PART)}
            return cast(bytes, obstore.get(self._bulk, wanted.path, options=options).bytes())

        with _BUDGET.lanes(wanted.size, _PART) as lanes, self._request("download", wanted.path):
            if wanted.size <= _PART:
                stream = obstore.get(self._bulk, wanted.path, options=pinned).stream(_PART // 8)
                yield from cast(Iterable[bytes], stream)
            else:  # A range past the end of a truncated object would look like an outage.
                size = obstore.head(self._quick, wanted.path)["size"]
                yield from _ahead(fetch, range(0, size, _PART), lanes)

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

    @contextmanager
    def _request(self, operation: str, path: str) -> Iterator[None]:
        with logged(operation, path):
            try:
                yield
            except FileNotFoundError as error:
                if not any(code in str(error) for code in _NO_BUCKET):
                    raise
                raise self._explain(error) from None
            except (exceptions.BaseError, ValueError) as error:
                raise self._explain(error) from None

    def _explain(self, error: Exception) -> RespotError:
        """One line from obstore's page. Its URLs stay out: a query can hold a signature."""
        text = str(error).partition("\n\nDebug source")[0]
        status, code = _STATUS.search(text), _CODE.search(text)
        number = int(status[1]) if status else 0
        cause = re.sub(r"\?\S+", "", text.splitlines()[0] if text else repr(error))
        if status:
            cause = f"{number} {code[1] if code else status[2]}"
        if code and code[1] in _NO_BUCKET:
            return RespotError(f"cannot use {self._what}: its bucket does not exist")
        if isinstance(error, exceptions.PreconditionError):
            return StoreUnavailableError(f"{self._what} changed while it was being read")
        if number in (401, 403):
            return RespotError(f"{self._what} denies access ({cause}). Check the credentials.")
        if isinstance(error, exceptions.UnauthenticatedError):
            cause = cause.partition("credential provider: ")[2] or cause
            return StoreUnavailableError(f"cannot renew the credentials for {self._what}: {cause}")
        if host := None if status else re.search(r"Error performing \w+ (\w+://[^/\s]+)", text):
            return StoreUnavailableError(f"cannot reach {self._what}: no answer from {host[1]}")
        is_lasting = (
            isinstance(error, ValueError) or number in (400, 405, 501) or "redirect" in text
        )
        if is_lasting and "RequestTimeout" not in text:
            return RespotError(f"cannot use {self._what}: {cause}")
        return StoreUnavailableError(f"{self._what} is unavailable: {cause}")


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
