"""The objects of one run, as its artifacts, and those that a task's definition carries."""

from __future__ import annotations

import logging
import os
import string
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote, unquote

from respot.base.errors import RespotError, StoreUnavailableError
from respot.files.checksums import digest
from respot.files.reading import CHUNK
from respot.orchestrators.taskcluster.client import Client
from respot.store import json_records

if TYPE_CHECKING:
    from requests import Response

PIECE = 4 << 30  # An artifact is one PUT, and S3 takes 5 GB in one.
_PLAIN = "application/octet-stream"
_OF_PIECES = "application/vnd.respot.pieces+json"
_PIECES = "pieces"
_SAFE = string.punctuation.replace("%", "") + " "  # Names are printable ASCII.
_LONGEST_NAME = 800
_TIMEOUT = (30, 300)
_sessions = threading.local()
_log = logging.getLogger(__name__)


class Layer(Protocol):
    def sizes(self) -> Mapping[str, int]:
        """By path. One that is listed may yet have no content."""

    def open(self, path: str, start: int = 0) -> Iterator[bytes] | None: ...


class InlineObjects:
    def __init__(self, objects: dict[str, str]) -> None:
        self.objects = objects

    def sizes(self) -> Mapping[str, int]:
        return {path: len(text) for path, text in list(self.objects.items())}

    def open(self, path: str, start: int = 0) -> Iterator[bytes] | None:
        return iter([self.objects[path].encode()[start:]]) if path in self.objects else None


class RunArtifacts:
    def __init__(self, client: Client, prefix: str, task: str, run: int) -> None:
        self.task, self.run = task, run
        self.reader = self.writer = client
        self.has_ended = False  # What it writes after that is best not seen.
        self._prefix = f"{prefix}/"
        self._final: Mapping[str, int] | None = None

    def sizes(self) -> Mapping[str, int]:
        if self._final is not None:
            return self._final
        has_ended = self.has_ended
        listed = self.reader.pages("queue.listArtifacts", "artifacts", self.task, self.run)
        sizes = {
            unquote(item["name"].removeprefix(self._prefix)): item.get("contentLength") or 0
            for item in listed
            if item["name"].startswith(self._prefix)
        }
        self._final = sizes if has_ended else None
        return sizes

    def open(self, path: str, start: int = 0) -> Iterator[bytes] | None:
        if self.has_ended and _stored(path) not in self.sizes():
            return None
        found = self.reader.find("queue.artifact", self.task, self.run, self._name(path))
        if not found or "url" not in found:
            return None
        reply = _request("GET", found["url"], path, stream=True)
        if reply.status_code == 404:  # It is listed from before its first byte is sent.
            reply.close()
            return None
        _require_success(reply)
        if reply.headers.get("Content-Type") == _OF_PIECES:
            return self._pieces(b"".join(_body(reply, path)), start)
        if not start:
            return _body(reply, path)
        reply.close()
        return rest_of(found["url"], path, start)

    def put(self, path: str, chunks: Iterable[bytes], size: int, expires: str) -> None:
        source = _Source(chunks, size)
        if size <= PIECE:
            self._put(path, source.take(size), expires, _PLAIN)
            return
        folder = f"{_PIECES}/{os.urandom(8).hex()}"
        names = {f"{folder}/{n:04}": start for n, start in enumerate(range(0, size, PIECE))}
        for name, start in names.items():
            self._put(name, source.take(min(PIECE, size - start)), expires, _PLAIN)
        self._put(path, json_records.encode(list(names)), expires, _OF_PIECES)

    def _put(self, path: str, body: bytes | _Body, expires: str, kind: str) -> None:
        request = {"storageType": "s3", "contentType": kind, "contentLength": len(body)}
        arguments = (self.task, self.run, self._name(path), request | {"expires": expires})
        url = self.writer.call("queue.createArtifact", *arguments)["putUrl"]
        # The bytes go straight there: the proxy would hold them all in memory.
        _require_success(_request("PUT", url, path, data=body, headers={"Content-Type": kind}))

    def _pieces(self, names: bytes, start: int) -> Iterator[bytes]:
        for number, name in enumerate(json_records.decode(list[str], names)[start // PIECE :]):
            if (chunks := self.open(name, 0 if number else start % PIECE)) is None:
                raise FileNotFoundError(name)
            yield from chunks

    def _name(self, path: str) -> str:
        return self._prefix + quote(_stored(path), _SAFE)


class _Source:
    """Cuts chunks into bodies. The last byte waits until the chunks have ended without an error."""

    def __init__(self, chunks: Iterable[bytes], size: int) -> None:
        self._chunks, self._left, self._held = iter(chunks), size, b""

    def take(self, size: int) -> bytes | _Body:
        return b"".join(self._next(size)) if size <= CHUNK else _Body(self._next(size), size)

    def _next(self, size: int) -> Iterator[bytes]:
        while True:
            data = self._held or (next(self._chunks, None) if size else b"")
            if data is None:
                raise RespotError("a file is shorter than it was listed")
            data, self._held = data[:size], data[size:]
            size, self._left = size - len(data), self._left - len(data)
            if not self._left:
                for _ in self._chunks:
                    pass
            yield data
            if not size:
                return


class _Body:
    """A stream with a length, as S3 takes no chunked body."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self._chunks, self._size = chunks, size

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def __len__(self) -> int:
        return self._size


def _stored(path: str) -> str:
    return path if len(quote(path, _SAFE)) <= _LONGEST_NAME else f"renamed/{digest(path)}"


def rest_of(url: str, path: str, start: int) -> Iterator[bytes]:
    reply = _request("GET", url, path, stream=True, headers={"Range": f"bytes={start}-"})
    if reply.status_code == 416:  # Nothing is left.
        reply.close()
        return
    _require_success(reply)
    skipped = 0 if reply.status_code == 206 else start  # A server may ignore the range.
    for chunk in _body(reply, path):
        yield chunk[skipped:]
        skipped = max(0, skipped - len(chunk))


def _body(reply: Response, path: str) -> Iterator[bytes]:
    with _errors("GET", path), reply:
        yield from reply.iter_content(1 << 20)


def _request(method: str, url: str, path: str, **options: Any) -> Response:
    """No message may show the URL, whose query holds a signature."""
    import requests  # Slow to import, and `render` does without.

    if not hasattr(_sessions, "own"):
        _sessions.own = requests.Session()
    with _errors(method, path):
        reply: Response = _sessions.own.request(method, url, timeout=_TIMEOUT, **options)
    if not reply.ok:
        _log.debug("%s %s fails: %s", method, path, reply.status_code)
    return reply


def _require_success(reply: Response) -> None:
    if not reply.ok:
        raise StoreUnavailableError(f"the artifacts' storage answers {reply.status_code}")


@contextmanager
def _errors(method: str, path: str) -> Iterator[None]:
    from requests import RequestException

    try:
        yield
    except RequestException as error:
        kind = type(error).__name__
        _log.debug("%s %s fails: %s", method, path, kind)
        raise StoreUnavailableError(f"cannot reach the artifacts' storage ({kind})") from None
