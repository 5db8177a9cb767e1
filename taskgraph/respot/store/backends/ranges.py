"""Fetching one object as several ranges at once. Their chunks are passed on as they arrive."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from respot.base.errors import StoreUnavailableError
from respot.base.retry import Retry
from respot.store.api import Pieces
from respot.store.backends.lanes import WIDEST
from respot.store.backends.link import Job, Link

SMALLEST_RANGE, _LARGEST_RANGE = 4 << 20, 16 << 20
_UNWRITTEN = 4  # chunks of one object that may wait for the disk
# Called with the first byte and the end of a range. With no end, it is the rest of the object.
Get = Callable[[int, int | None], Iterable[bytes]]


@dataclass
class _Range:
    reached: int
    end: int | None


class Ranges:
    def __init__(self, link: Link, get: Get, size: int, retry: Retry) -> None:
        """One range takes the object as it is. For more, `size` must be its true size."""
        self._link, self._get = link, get
        step = min(max(size // WIDEST, SMALLEST_RANGE), _LARGEST_RANGE)
        starts = range(0, size, step)
        ranges = [_Range(at, min(at + step, size)) for at in starts] if starts[1:] else []
        self._jobs = [
            Job(partial(self._fetch, one), (one.end or size) - one.reached, retry, on_end=self._end)
            for one in ranges or [_Range(0, None)]
        ]
        self._left = len(self._jobs)
        self._arrived: deque[tuple[int, bytes]] = deque()
        self._error: BaseException | None = None
        lock = threading.Lock()
        self._has_news, self._has_room = threading.Condition(lock), threading.Condition(lock)

    def pieces(self) -> Pieces:
        try:
            for job in self._jobs:
                self._link.start(job)
            while piece := self._next():
                yield piece
        finally:
            for job in reversed(self._jobs) if self._left else ():
                self._link.cancel(job)
            with self._has_room:
                self._has_room.notify_all()
            self._jobs.clear()  # They refer to this object, which would wait for the collector.

    def _next(self) -> tuple[int, bytes] | None:
        with self._has_news:
            while not (self._arrived or self._error or not self._left):
                self._has_news.wait()
            if self._error:
                raise self._error
            self._has_room.notify()
            return self._arrived.popleft() if self._arrived else None

    def _fetch(self, wanted: _Range, job: Job[None]) -> None:
        """A further try goes on from where the others are, and adds only what they have not."""
        if (at := wanted.reached) == wanted.end:
            return
        for chunk in self._get(at, wanted.end):
            with self._has_room:
                while len(self._arrived) >= _UNWRITTEN and not job.is_over:
                    self._has_room.wait()
                if is_new := not job.is_over and at + len(chunk) > wanted.reached:
                    self._arrived.append((wanted.reached, chunk[wanted.reached - at :]))
                    wanted.reached = at + len(chunk)
                (self._has_news if is_new else self._has_room).notify()
            job.check()
            at += len(chunk)
        if at < (wanted.end or 0):
            raise StoreUnavailableError("a reply from the bucket was cut short")

    def _end(self, job: Job[None]) -> None:
        with self._has_news:
            self._left, self._error = self._left - 1, self._error or job.error
            self._has_news.notify()
