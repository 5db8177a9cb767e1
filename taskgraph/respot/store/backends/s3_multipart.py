"""S3's multipart upload, part by part.

obstore sends a file's parts only all together: it holds each in memory, fixes how many fly at
once, and can replace none. So these few requests are made here, signed by botocore.
"""

from __future__ import annotations

import hashlib
import html
import re
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import timedelta
from functools import partial
from typing import Any, BinaryIO
from urllib.parse import parse_qs, quote, urlsplit

import certifi
import obstore
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from obstore.store import S3Store

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.reading import Source
from respot.store.backends.bucket_errors import ReplyError
from respot.store.backends.credentials import AwsKeys
from respot.store.backends.lanes import MOST
from respot.store.backends.link import Batch, Job, Link
from respot.store.backends.parts import Part, parts_of

_TIMEOUT = urllib3.Timeout(connect=60, read=300)  # The first is also for each slice that is sent.
Chunks = Callable[[], Iterable[bytes | memoryview]]


class UntrustedError(Exception):
    """Python does not trust the server's certificate, though obstore may."""


class S3Client:
    def __init__(self, current: Callable[[], tuple[S3Store, AwsKeys]]) -> None:
        """`current` gives the bucket and the keys, which may be renewed at any time."""
        self._current = current
        self._pool: urllib3.PoolManager | None = None
        self._has_connected = False

    def locate(self, path: str) -> tuple[str, str]:
        """An object's URL and region, just as obstore has them."""
        signed = obstore.sign(self._current()[0], "PUT", path, timedelta(minutes=1))
        url, _, query = signed.partition("?")
        return url, parse_qs(query)["X-Amz-Credential"][0].split("/")[-3]

    def send(
        self, method: str, url: str, region: str, body: Chunks = tuple
    ) -> tuple[str, str | None]:
        """The reply's text and ETag. The signature covers the body, so the server checks that."""
        digest, size = hashlib.sha256(), 0
        for chunk in body():
            digest.update(chunk)
            size += len(chunk)
        request = AWSRequest(method, url, headers={"X-Amz-Content-SHA256": digest.hexdigest()})
        _Signer(Credentials(*self._current()[1]()), "s3", region).add_auth(request)
        headers = {**dict(request.headers.items()), "Content-Length": str(size)}
        content: Any = body() if size else None
        try:
            reply = self._connections(url).request(method, url, body=content, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            is_untrusted = any(isinstance(c, ssl.SSLCertVerificationError) for c in error.args)
            if is_untrusted and not self._has_connected:
                raise UntrustedError from None
            server = urlsplit(url)
            raise ReplyError("no answer", host=f"{server.scheme}://{server.netloc}") from None
        self._has_connected = True
        text = reply.data.decode(errors="replace")
        if reply.status >= 300 or "<Error>" in text:  # Completing can fail after its 200.
            raise ReplyError(reply.reason or "", reply.status, text)
        return text, reply.headers.get("ETag")

    def _connections(self, url: str) -> urllib3.PoolManager:
        if self._pool is None:
            trust = None
            if url.startswith("https:"):
                (trust := ssl.create_default_context()).load_verify_locations(certifi.where())
            self._pool = urllib3.PoolManager(
                maxsize=MOST, timeout=_TIMEOUT, retries=False, ssl_context=trust
            )
        return self._pool


class _Signer(SigV4Auth):
    def _normalize_url_path(self, path: str) -> str:
        """S3 signs a path as it is. botocore's own signer for S3 would hash the body anew."""
        return path


class Multipart:
    def __init__(
        self,
        client: S3Client,
        link: Link,
        judged: Callable[[], AbstractContextManager[None]],
        patience: float,
    ) -> None:
        """`judged` turns the errors of a request into ours."""
        self._client, self._link, self._judged, self._patience = client, link, judged, patience
        self._tags: dict[int, str] = {}

    def upload(self, path: str, chunks: Iterable[bytes], size: int, source: Source | None) -> None:
        self._id = self._link.run(Job(lambda _: self._begin(path), is_replaceable=False))
        try:
            with _opened(source) as file, closing(parts_of(chunks, size, file)) as parts:
                self._send_parts(parts)
            last = Job(lambda _: self._complete(), patience=self._patience, is_replaceable=False)
            self._link.run(last)
        except BaseException:
            with best_effort("aborting an upload", RespotError), self._judged():
                self._send("DELETE")
            raise

    def _begin(self, path: str) -> str:
        with self._judged():
            self._url, self._region = self._client.locate(path)
            text, _ = self._client.send("POST", f"{self._url}?uploads=", self._region)
            if not (found := _values_of("UploadId", text)):
                raise ReplyError("its reply names no upload")
        return found[0]

    def _send_parts(self, parts: Iterable[Part]) -> None:
        """Reading stays a little ahead of the lanes, so that a second read finds a part cached."""

        def end(number: int, part: Part, job: Job[str]) -> None:
            part.release()
            self._tags[number] = job.value

        with Batch(self._link, ahead=2) as batch:
            for number, part in enumerate(parts, 1):
                job = Job(partial(self._put, number, part), part.size, patience=self._patience)
                batch.add(job, partial(end, number, part))

    def _put(self, number: int, part: Part, job: Job[str]) -> str:
        def chunks() -> Iterator[bytes | memoryview]:
            for chunk in part.chunks():
                job.check()
                yield chunk

        with self._judged():
            if not (tag := self._send("PUT", f"partNumber={number}&", chunks)[1]):
                raise ReplyError("its reply to a part has no ETag")
        return tag

    def _complete(self) -> None:
        rows = (
            f"<Part><ETag>{html.escape(tag, quote=False)}</ETag>"
            f"<PartNumber>{number}</PartNumber></Part>"
            for number, tag in sorted(self._tags.items())
        )
        body = f"<CompleteMultipartUpload>{''.join(rows)}</CompleteMultipartUpload>".encode()
        with self._judged():
            try:
                text, _ = self._send("POST", body=lambda: [body])
            except ReplyError as error:
                if error.code != "InvalidPart":
                    raise
                self._list_parts()
                raise ReplyError("a part that was sent twice has another ETag") from None
            if "</CompleteMultipartUploadResult>" not in text:
                raise ReplyError("its reply to the end of an upload is cut short")

    def _list_parts(self) -> None:
        """With a KMS key each try of a part gets another ETag, and the slower may land last."""
        after: list[str] = ["0"]
        while after:
            text, _ = self._send("GET", f"part-number-marker={quote(after[0])}&")
            for row in re.findall(r"<Part>(.*?)</Part>", text, re.DOTALL):
                numbers, tags = _values_of("PartNumber", row), _values_of("ETag", row)
                self._tags.update(zip(map(int, numbers), tags, strict=False))
            has_more = _values_of("IsTruncated", text) == ["true"]
            after = _values_of("NextPartNumberMarker", text) if has_more else []

    def _send(self, method: str, query: str = "", body: Chunks = tuple) -> tuple[str, str | None]:
        url = f"{self._url}?{query}uploadId={quote(self._id, safe='')}"
        return self._client.send(method, url, self._region, body)


def _opened(source: Source | None) -> AbstractContextManager[BinaryIO | None]:
    with best_effort("opening a file for its parts", OSError):  # Its chunks will say why.
        if source:
            return open(source.path, "rb", buffering=0)
    return nullcontext()


def _values_of(name: str, text: str) -> list[str]:
    return [html.unescape(value) for value in re.findall(f"<{name}>([^<]*)</{name}>", text)]
