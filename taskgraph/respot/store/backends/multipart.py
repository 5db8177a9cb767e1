"""A large upload, part by part, so that each part can be sent again by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import BinaryIO

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.reading import Source
from respot.store.backends.bucket_errors import ReplyError, UploadLostError
from respot.store.backends.link import Batch, Job, Link
from respot.store.backends.parts import Part, Plan, parts_of
from respot.store.backends.service import Body, Upload


class Multipart:
    def __init__(
        self,
        upload: Upload,
        link: Link,
        judged: Callable[[], AbstractContextManager[None]],
        patience: float,
    ) -> None:
        """`judged` turns the errors of a request into ours."""
        self._upload, self._link, self._judged, self._patience = upload, link, judged, patience
        self._parts: dict[int, Part] = {}
        self._tags: dict[int, str] = {}

    def send(self, chunks: Iterable[bytes], size: int, room: int, source: Source | None) -> None:
        try:
            with _opened(source) as file:
                plan = Plan(size, room, file, self._upload.needs_crc)
                with closing(parts_of(chunks, plan)) as parts:
                    self._send_parts(enumerate(parts, 1))
                last = partial(Job, self._complete, patience=self._patience, is_replaceable=False)
                while lost := self._link.run(last()):
                    if not file:
                        raise UploadLostError("the bucket has lost a part of an upload")
                    self._send_parts((number, self._parts[number]) for number in lost)
        except BaseException:
            with best_effort("aborting an upload", RespotError), self._judged():
                self._upload.abort()
            raise

    def _send_parts(self, parts: Iterable[tuple[int, Part]]) -> None:
        """Reading stays a little ahead of the lanes, so that a second read finds a part cached."""

        def end(number: int, job: Job[str]) -> None:
            self._parts[number].release()
            self._tags[number] = job.value

        with Batch(self._link, ahead=2) as batch:
            for number, part in parts:
                self._parts[number] = part
                job = Job(partial(self._put, number), part.size, patience=self._patience)
                batch.add(job, partial(end, number))

    def _put(self, number: int, job: Job[str]) -> str:
        def chunks() -> Iterator[bytes | memoryview]:
            for chunk in part.chunks():
                job.check()
                yield chunk

        part = self._parts[number]
        with self._judged():
            return self._upload.put(number, Body(chunks, part.size, part.crc32))

    def _complete(self, _: Job[list[int]]) -> list[int]:
        """Gives the parts that have to be sent again.

        Of a part that was sent twice, the slower copy may land last, and with a KMS key it has
        another tag. R2 forgets the part if that copy is cut off.
        """
        with self._judged():
            try:
                self._upload.complete(self._tags)
                return []
            except ReplyError as error:
                if error.code != "InvalidPart":
                    raise
            found = self._upload.tags()
            self._tags |= {number: tag for number, tag in found.items() if number in self._parts}
            if lost := sorted(self._parts.keys() - found.keys()):
                return lost
            raise ReplyError("a part that was sent twice has another ETag")


def _opened(source: Source | None) -> AbstractContextManager[BinaryIO | None]:
    with best_effort("opening a file for its parts", OSError):  # Its chunks will say why.
        if source:
            return open(source.path, "rb", buffering=0)
    return nullcontext()
