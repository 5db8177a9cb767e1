"""Objects in an S3, Google Cloud Storage or Azure bucket, through obstore."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import obstore
from obstore import exceptions

from respot.base import linux
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreRefusedError, name_some
from respot.base.retry import STORE_TIMEOUT, Retry, once
from respot.files.listing import Entry
from respot.files.reading import Source
from respot.store.api import SMALL, Object, Pieces, Store
from respot.store.backends.bucket_errors import (
    NO_BUCKET,
    CredentialsError,
    RegionError,
    ReplyError,
    explain,
)
from respot.store.backends.credentials import CRAWL, FAST, Connection, connect
from respot.store.backends.failures import RefusedForNowError, Requests
from respot.store.backends.lanes import WIDEST
from respot.store.backends.link import Batch, Job, Link
from respot.store.backends.multipart import Multipart
from respot.store.backends.parts import MEMORY, SMALLEST_PART, part_size
from respot.store.backends.ranges import SMALLEST_RANGE, Ranges
from respot.store.backends.service import CannotError, Service, Stated
from respot.store.backends.spacing import Spacing
from respot.store.backends.traffic import TRAFFIC

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ObjectStore

_Result = TypeVar("_Result")
_LEAST_PATIENCE = 20.0  # A throttled part also waits for the others to have their turn.
_RECONNECT_EVERY = 1.0
_MAY_BE_ABSENT = ("read", "peek", "download", "find", "delete")


class Bucket(Store):
    shares_objects = is_collected = is_browsable = True
    files_at_once = WIDEST  # More would come near the usual limit of 1,024 open files.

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
        self._region = ""  # once the bucket has said that it is in another
        self._has_service = True
        self._sending: dict[str, int] = {}  # the sizes of the large uploads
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
            with self._spacing.writing(path):
                self._call("write", path, lambda c: obstore.put(c, path, data, use_multipart=False))

        self._records.run(Job(put, is_replaceable=False))  # The slower might undo a later write.

    def create(self, path: str, data: bytes) -> bool:
        def request(client: ObjectStore) -> bool:
            try:
                obstore.put(client, path, data, mode="create")
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
            return True

        def put(_: Job[bool]) -> bool:
            with self._spacing.writing(path):
                return self._call("create", path, request)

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
            self._sending[path] = size
            try:
                self._upload_in_parts(path, chunks, size, source)
            finally:
                self._sending.pop(path, None)
            return

        with MEMORY.holding(size):
            data = b"".join(chunks)
            self._up.run(Job(lambda _: self._put(path, data), len(data)))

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
            self._put(entry.object, data)
            return entry

        def pass_on(number: int, job: Job[Entry | None]) -> None:
            if job.value:
                stored(number, job.value)

        with Batch(self._up, ahead=2 * WIDEST) as batch:
            for number, size in sizes.items():
                batch.add(Job(partial(put, number), size), partial(pass_on, number))

    def fetch(self, wanted: Object, retry: Retry = once) -> Pieces:
        def get(start: int, end: int | None) -> Iterator[bytes]:
            options = _pinned(wanted)
            if start or end:
                options["range"] = (start, end) if end else {"offset": start}
            request = partial(obstore.get, path=wanted.path, options=options)
            reply = self._call("download", wanted.path, request, CRAWL)
            with self._request("download", wanted.path):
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
                reply = obstore.get(self._client(CRAWL), one.path, options=_pinned(one))
                if reply.range[1] == one.size:
                    return cast(bytes, reply.bytes())
            return None

        def pass_on(index: int, job: Job[bytes | None]) -> None:
            if job.value is not None:
                take(index, job.value)

        with Batch(self._down, ahead=2 * WIDEST) as batch:
            for index, one in enumerate(wanted):
                batch.add(Job(partial(get, one), one.size, retry), partial(pass_on, index))

    def names(self, prefix: str) -> list[str]:
        folders = (item["path"].rpartition("/") for item in self._list(prefix)["objects"])
        return sorted(name for folder, _, name in folders if folder == prefix)

    def folders(self, prefix: str) -> list[str]:
        found = self._list(prefix)["common_prefixes"]
        return sorted(path.rstrip("/").rpartition("/")[2] for path in found)

    def walk(self, prefix: str) -> list[Object]:
        def request(client: ObjectStore) -> list[Object]:
            pages = obstore.list(client, prefix or None, chunk_size=1000)
            return [_object(meta) for page in pages for meta in page]

        return self._call("walk", prefix, request, FAST, 0)

    def first(self, prefix: str) -> str | None:
        def request(client: ObjectStore) -> str | None:
            return next(
                (page[0]["path"] for page in obstore.list(client, prefix, chunk_size=1)), None
            )

        return self._ask("list", prefix, request)

    def find(self, path: str) -> Object | None:
        meta = self._ask_if_there("find", path, partial(obstore.head, path=path))
        return _object(meta)._replace(path=path) if meta else None

    def copy(self, original: str, path: str) -> None:
        """Within the bucket, so that no byte comes here."""
        self._call("copy", path, lambda client: obstore.copy(client, original, path), CRAWL, 0)

    def delete(self, paths: Sequence[str]) -> None:
        def request(client: ObjectStore) -> None:
            try:
                obstore.delete(client, [*paths])
            except exceptions.GenericError as error:
                if "(code: NoSuchKey)" not in str(error):
                    raise
                raise FileNotFoundError from None

        try:
            self._call("delete", name_some(paths), request, CRAWL, 0)
        except FileNotFoundError:  # Azure, Google and Garage fail a batch at a missing object.
            if len(paths) > 1:
                Bucket.delete(self, paths[: len(paths) // 2])
                Bucket.delete(self, paths[len(paths) // 2 :])

    def checksum(self, found: Object) -> Stated | None:
        """The one that the service has, if it will say."""
        with suppress(StoreRefusedError, RefusedForNowError):
            return self._ask_service("inspect", found.path, lambda own: own.checksum(found))
        return None

    def keeps_deleted(self) -> str:
        with best_effort("reading the bucket's settings", RespotError):
            return self._ask_service("inspect", "", lambda own: own.keeps_deleted()) or ""
        return ""

    def prepare(self) -> None:
        with best_effort("preparing for large uploads", RespotError):
            self._ask_service("inspect", "", bool)

    def _put(self, path: str, data: bytes) -> None:
        self._call("upload", path, lambda c: obstore.put(c, path, data, use_multipart=False), CRAWL)

    def _list(self, prefix: str) -> Any:
        """It takes many requests, so each is resent by itself."""
        return self._call("list", prefix, lambda c: obstore.list_with_delimiter(c, prefix), FAST, 0)

    def _upload_in_parts(
        self, path: str, chunks: Iterable[bytes], size: int, source: Source | None
    ) -> None:
        patience = max(self._patience, _LEAST_PATIENCE)
        judged = partial(self._request, "upload", path)
        if upload := self._ask_service("upload", path, lambda own: own.begin(path)):
            # Large parts would go in bursts, or leave room in memory for only a few.
            due = sum([*self._sending.values()]) if source and not TRAFFIC.rate else 0
            room = part_size(size, due // self._up.lanes)
            Multipart(upload, self._up, judged, patience).send(chunks, size, room, source)
            return
        # Two more parts are being filled and drained. Each waits out an outage for itself.
        part = part_size(size)
        most = min(size, self._up.lanes * part) + 2 * part
        with MEMORY.holding(min(most, 6 * part), most) as memory, judged():
            client, lanes = self._client(CRAWL, patience), max(1, memory // part - 2)
            obstore.put(client, path, TRAFFIC.paced(chunks), chunk_size=part, max_concurrency=lanes)

    def _ask_service(
        self, operation: str, path: str, request: Callable[[Service], _Result]
    ) -> _Result | None:
        """None where only obstore can reach the bucket."""

        def ask(_: Job[_Result]) -> _Result:
            with self._request(operation, path):
                with self._connecting:
                    service = self._renewed().service()
                return request(service)

        try:
            return self._up.run(Job(ask, is_replaceable=False)) if self._has_service else None
        except CannotError:
            self._has_service = False
            return None

    def _ask(self, operation: str, path: str, request: Callable[[ObjectStore], _Result]) -> _Result:
        """A small request. It has lanes of its own, so that it waits behind no transfer."""
        return self._records.run(Job(lambda _: self._call(operation, path, request)))

    def _ask_if_there(
        self, operation: str, path: str, request: Callable[[ObjectStore], _Result]
    ) -> _Result | None:
        def ask(_: Job[_Result | None]) -> _Result | None:
            with suppress(FileNotFoundError):
                return self._call(operation, path, request)
            return None  # Absence is an answer, which a replacement may give too.

        return self._records.run(Job(ask))

    def _call(
        self,
        operation: str,
        path: str,
        request: Callable[[ObjectStore], _Result],
        timeout: timedelta = FAST,
        patience: float | None = None,
    ) -> _Result:
        """It follows the bucket to its region."""
        region = self._region
        try:
            with self._request(operation, path):
                return request(self._client(timeout, patience))
        except RegionError as error:
            with self._connecting, self._request("connect", self.url):
                if not self._region and self.url.startswith("s3:"):
                    found = error.region or self._connection.service().region()
                    if found not in ("", self._connection.region):
                        self._connect(found)
            if self._region == region:
                raise
        return self._call(operation, path, request, timeout, patience)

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

    def _connect(self, region: str = "") -> None:
        self._connected, self._is_refused = time.monotonic(), False
        (connection := connect(self.url, region or self._region)).client(FAST, None)
        self._connection, self._region = connection, region or self._region

    @contextmanager
    def _request(self, operation: str, path: str) -> Iterator[None]:
        absent = None
        with self._requests.judged(operation, path):
            try:
                yield
            except (exceptions.BaseError, ReplyError, ValueError, FileNotFoundError) as error:
                if not self._is_absence(operation, error):
                    problem = explain(error, self._what, operation)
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
