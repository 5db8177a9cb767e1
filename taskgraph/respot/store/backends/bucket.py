"""Objects in an S3, Google Cloud Storage or Azure bucket, through obstore."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

import obstore
from obstore import exceptions

from respot.base import linux
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreRefusedError, name_some
from respot.base.retry import STORE_TIMEOUT, Retry, once
from respot.files.listing import Entry
from respot.files.reading import Source
from respot.store.api import SMALL, Object, Pieces, Store
from respot.store.backends.bucket_errors import NO_BUCKET, CredentialsError, ReplyError, explain
from respot.store.backends.credentials import AwsKeys, Connection, connect
from respot.store.backends.failures import Requests
from respot.store.backends.lanes import FIRST, MOST
from respot.store.backends.link import Batch, Job, Link
from respot.store.backends.parts import MEMORY, SMALLEST_PART, part_size
from respot.store.backends.ranges import SMALLEST_RANGE, Ranges
from respot.store.backends.spacing import Spacing
from respot.store.backends.traffic import TRAFFIC

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ObjectStore, S3Store

    from respot.store.backends.s3_multipart import S3Client

_Result = TypeVar("_Result")
# A record should fail fast. A part may crawl, on a slow link that it shares.
_FAST, _CRAWL = timedelta(seconds=30), timedelta(minutes=10)
_LEAST_PATIENCE = 20.0  # A throttled part also waits for the others to have their turn.
_RECONNECT_EVERY = 1.0
_MAY_BE_ABSENT = ("read", "peek", "download", "find", "delete")


class Bucket(Store):
    shares_objects = is_collected = is_browsable = True
    files_at_once = FIRST  # More would come near the usual limit of 1,024 open files.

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
        self._connecting = threading.RLock()
        self._records = Link()
        self._up, self._down = Link(self._records), Link(self._records)
        with self._request("connect", self.url):
            self._connect()
        self._spacing = Spacing(is_on=self._connection.limits_writes)

    def read(self, path: str) -> bytes | None:
        return self._ask_if_there("read", path, lambda c: bytes(obstore.get(c, path).bytes()))

    def peek(self, path: str, size: int) -> bytes:
        return bytes(
            self._ask("peek", path, partial(obstore.get_range, path=path, start=0, length=size))
        )

    def write(self, path: str, data: bytes) -> None:
        def put(_: Job[None]) -> None:
            with self._spacing.writing(path), self._request("write", path):
                obstore.put(self._client(_FAST), path, data, use_multipart=False)

        self._records.run(Job(put, is_replaceable=False))  # The slower might undo a later write.

    def create(self, path: str, data: bytes) -> bool:
        def put(_: Job[bool]) -> bool:
            with self._spacing.writing(path), self._request("create", path):
                try:
                    obstore.put(self._client(_FAST), path, data, mode="create")
                except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                    return False
            return True

        return self._records.run(Job(put, is_replaceable=TRAFFIC.is_urgent()))

    def upload(
        self,
        path: str,
        chunks: Iterable[bytes],
        size: int,
        source: Source | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        if size > SMALLEST_PART:
            self._upload_in_parts(path, chunks, size, source)
            return

        def put(_: Job[None]) -> None:
            with self._request("upload", path):
                obstore.put(self._client(_CRAWL), path, data, use_multipart=False)

        with MEMORY.holding(size):
            data = b"".join(chunks)
            self._up.run(Job(put, len(data)))

    def upload_small(
        self,
        sizes: Mapping[int, int],
        load: Callable[[int], tuple[Entry, bytes] | None],
        stored: Callable[[int, Entry], None],
    ) -> None:
        def put(number: int, _: Job[Entry | None]) -> Entry | None:
            if not (loaded := load(number)):
                return None
            entry, data = loaded
            with self._request("upload", entry.object):
                obstore.put(self._client(_CRAWL), entry.object, data, use_multipart=False)
            return entry

        def pass_on(number: int, job: Job[Entry | None]) -> None:
            if job.value:
                stored(number, job.value)

        with Batch(self._up, ahead=MOST) as batch:
            for number, size in sizes.items():
                batch.add(Job(partial(put, number), size), partial(pass_on, number))

    def fetch(self, wanted: Object, retry: Retry = once) -> Pieces:
        def get(start: int, end: int | None) -> Iterator[bytes]:
            options = _pinned(wanted)
            if start or end:
                options["range"] = (start, end) if end else {"offset": start}
            with self._request("download", wanted.path):
                reply = obstore.get(self._client(_CRAWL), wanted.path, options=options)
                yield from cast(Iterable[bytes], reply.stream(SMALL))

        # A range past the end of a truncated object would look like an outage.
        if (size := wanted.size) > SMALLEST_RANGE:
            head = partial(obstore.head, path=wanted.path)
            size = retry(lambda: self._ask("download", wanted.path, head))["size"]
        return Ranges(self._down, get, size, retry).pieces()

    def fetch_small(
        self, wanted: Sequence[Object], take: Callable[[int, bytes], None], retry: Retry = once
    ) -> None:
        def get(one: Object, _: Job[bytes | None]) -> bytes | None:
            with suppress(FileNotFoundError), self._request("download", one.path):
                reply = obstore.get(self._client(_CRAWL), one.path, options=_pinned(one))
                if reply.range[1] == one.size:
                    return cast(bytes, reply.bytes())
            return None

        def pass_on(index: int, job: Job[bytes | None]) -> None:
            if job.value is not None:
                take(index, job.value)

        with Batch(self._down, ahead=MOST) as batch:
            for index, one in enumerate(wanted):
                batch.add(Job(partial(get, one), one.size, retry), partial(pass_on, index))

    def names(self, prefix: str) -> list[str]:
        with self._request("list", prefix):
            found = obstore.list_with_delimiter(self._paging, prefix)["objects"]
        folders = (item["path"].rpartition("/") for item in found)
        return sorted(name for folder, _, name in folders if folder == prefix)

    def folders(self, prefix: str) -> list[str]:
        with self._request("list", prefix):
            found = obstore.list_with_delimiter(self._paging, prefix)["common_prefixes"]
        return sorted(path.rstrip("/").rpartition("/")[2] for path in found)

    def walk(self, prefix: str) -> list[Object]:
        with self._request("walk", prefix):
            pages = obstore.list(self._paging, prefix or None, chunk_size=1000)
            return [_object(meta) for page in pages for meta in page]

    def find(self, path: str) -> Object | None:
        meta = self._ask_if_there("find", path, partial(obstore.head, path=path))
        return _object(meta)._replace(path=path) if meta else None

    def copy(self, original: str, path: str) -> None:
        """Within the bucket, so that no byte comes here."""
        with self._request("copy", path):
            obstore.copy(self._client(_CRAWL, 0), original, path)

    def delete(self, paths: Sequence[str]) -> None:
        try:
            with self._request("delete", name_some(paths)):
                obstore.delete(self._client(_CRAWL, 0), list(paths))
        except FileNotFoundError:  # Azure and Google give up on a batch at a missing object.
            if len(paths) > 1:
                self.delete(paths[: len(paths) // 2])
                self.delete(paths[len(paths) // 2 :])

    def _upload_in_parts(
        self, path: str, chunks: Iterable[bytes], size: int, source: Source | None
    ) -> None:
        patience = max(self._patience, _LEAST_PATIENCE)
        judged = partial(self._request, "upload", path)
        if self._s3:
            from respot.store.backends.s3_multipart import Multipart, UntrustedError

            try:
                Multipart(self._s3, self._up, judged, patience).upload(path, chunks, size, source)
                return
            except UntrustedError:
                self._s3 = None
        # Two more parts are being filled and drained. Each waits out an outage for itself.
        part = part_size(size)
        most = min(size, self._up.lanes * part) + 2 * part
        with MEMORY.holding(min(most, 6 * part), most) as memory, judged():
            client, lanes = self._client(_CRAWL, patience), max(1, memory // part - 2)
            obstore.put(client, path, TRAFFIC.paced(chunks), chunk_size=part, max_concurrency=lanes)

    @functools.cached_property
    def _s3(self) -> S3Client | None:
        if not (first_keys := self._renewed().aws_keys()):
            return None
        from respot.store.backends.s3_multipart import S3Client  # botocore is slow to import.

        def current() -> tuple[S3Store, AwsKeys]:
            return cast("S3Store", self._client(_FAST)), self._renewed().aws_keys() or first_keys

        return S3Client(current)

    def _ask(self, operation: str, path: str, request: Callable[[ObjectStore], _Result]) -> _Result:
        """A small request. It has lanes of its own, so that it waits behind no transfer."""

        def ask(_: Job[_Result]) -> _Result:
            with self._request(operation, path):
                return request(self._client(_FAST))

        return self._records.run(Job(ask))

    def _ask_if_there(
        self, operation: str, path: str, request: Callable[[ObjectStore], _Result]
    ) -> _Result | None:
        def ask(_: Job[_Result | None]) -> _Result | None:
            with suppress(FileNotFoundError), self._request(operation, path):
                return request(self._client(_FAST))
            return None  # Absence is an answer, which a replacement may give too.

        return self._records.run(Job(ask))

    @property
    def _paging(self) -> ObjectStore:
        """For what takes many requests, so that each is resent by itself."""
        return self._client(_FAST, 0)

    def _client(self, timeout: timedelta, patience: float | None = None) -> ObjectStore:
        with self._connecting:
            return self._renewed().client(timeout, patience)

    def _renewed(self) -> Connection:
        """After a refusal the credentials are read again: sidecars and logins renew their files."""
        with self._connecting:
            if self._is_refused and time.monotonic() - self._connected >= _RECONNECT_EVERY:
                with best_effort("renewing credentials", RespotError, exceptions.BaseError):
                    self._connect()
            return self._connection

    def _connect(self) -> None:
        self._connected, self._is_refused = time.monotonic(), False
        (connection := connect(self.url)).client(_FAST, None)
        self._connection = connection

    @contextmanager
    def _request(self, operation: str, path: str) -> Iterator[None]:
        absent = None
        with self._requests.judged(operation, path):
            try:
                yield
            except (exceptions.BaseError, ReplyError, ValueError, FileNotFoundError) as error:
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


def _object(meta: ObjectMeta) -> Object:
    return Object(
        meta["path"], meta["size"], meta["e_tag"] or "", meta["last_modified"].timestamp()
    )


def _pinned(wanted: Object) -> GetOptions:
    return {"if_match": wanted.version} if wanted.version else {}
