"""One direction of the link to a bucket. It keeps that full, and replaces requests that straggle.

A request may be made several times, even at once, so it must do the same each time.
"""

from __future__ import annotations

import itertools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from respot.base.errors import RespotError, StoreUnavailableError
from respot.base.parallel import in_background
from respot.base.retry import Backoff, Retry, once
from respot.store.backends.bucket_errors import ThrottledError, UploadLostError
from respot.store.backends.lanes import Durations, Lanes
from respot.store.backends.traffic import TRAFFIC

_Result = TypeVar("_Result")
_BRIEF_TRIES, _BRIEF_SECONDS = 5, 25.0  # Enough to ride out one bad reply.
_MOST_REPLACEMENTS = 2  # of one request
_LOOK_EVERY = 0.05
_log = logging.getLogger(__name__)


class UnwantedError(RespotError):
    """Another try has done the job, or nobody waits for it any more."""


class Job(Generic[_Result]):
    """A request, with all its tries."""

    def __init__(
        self,
        request: Callable[[Job[_Result]], _Result],
        size: int = 0,
        retry: Retry = once,
        patience: float = 0,
        on_end: Callable[[Job[_Result]], object] = bool,
        *,
        is_replaceable: bool = True,
    ) -> None:
        """It is tried for `patience` seconds, or briefly, and all that as often as `retry` says."""
        self.request, self.size, self.retry, self.patience = request, size, retry, patience
        self.on_end, self.is_replaceable = on_end, is_replaceable
        self.is_over = False
        self.error: BaseException | None = None
        self.value: _Result
        self.began = 0.0  # the newest try
        self.replacements = 0
        self.queued = threading.Lock()  # held until it leaves the queue
        self.thread = 0
        self.successor: Job[Any] | None = None  # in that thread, which saves waking another

    def check(self) -> None:
        """A request calls it between its chunks."""
        if self.is_over:
            raise UnwantedError


class Link:
    def __init__(self, records: Link | None = None) -> None:
        """`records` carries small requests to the same server, which tell how far that is."""
        self._records, self._quickest = records, math.inf
        self._lanes, self._durations = Lanes(), Durations()
        self._waiting: deque[Job[Any]] = deque()
        self._open: set[Job[Any]] = set()  # These have a thread, and may be between two tries.
        self._flying: set[Job[Any]] = set()
        self._is_watched = False
        self._went_on = -math.inf  # when bytes last got through
        self._lock = threading.RLock()
        self._lane_freed = threading.Condition(self._lock)

    @property
    def lanes(self) -> int:
        return self._lanes.limit

    def run(self, job: Job[_Result]) -> _Result:
        (ended := threading.Lock()).acquire()
        job.on_end = lambda _: ended.release()
        self.start(job)
        ended.acquire()
        if job.error:
            raise job.error
        return job.value

    def start(self, job: Job[Any]) -> None:
        """Queue a job. Its `on_end` is called once, in any thread."""
        with self._lock:
            if not self._open:
                round_trip = self._records._quickest if self._records else math.inf
                self._lanes.wake(time.monotonic(), round_trip)
            job.queued.acquire()
            self._waiting.append(job)
            self._dispatch()
            if not self._is_watched:
                self._is_watched = True
                in_background(self._watch)

    def cancel(self, job: Job[Any]) -> None:
        self._end(job, error=UnwantedError())

    def _dispatch(self, ended: Job[Any] | None = None) -> None:
        while self._waiting and len(self._open) < self._lanes.limit:
            (job := self._waiting.popleft()).queued.release()
            if job.is_over:
                continue
            self._open.add(job)
            if ended and ended.thread == threading.get_ident():
                ended.successor, ended = job, None
            else:
                in_background(self._pursue, job)

    def _pursue(self, job: Job[Any] | None) -> None:
        while job:
            job.thread = threading.get_ident()
            try:
                job.retry(partial(self._persist, job))
            except BaseException as error:
                self._end(job, error=error)
            job.successor, job = None, job.successor

    def _persist(self, job: Job[Any]) -> None:
        backoff, began = Backoff(0.05, 1), None
        for tries in itertools.count(1):
            try:
                self._try(job)
                return
            except UploadLostError:
                raise
            except StoreUnavailableError as error:
                began, error.went_on = began or job.began, self._went_on
                seconds = time.monotonic() - max(began, self._went_on if job.patience else 0)
                if tries >= _BRIEF_TRIES or seconds > _BRIEF_SECONDS:
                    if seconds >= job.patience:
                        raise
                    TRAFFIC.say(f"warning: {error}; trying again")
            time.sleep(backoff.failed())

    def _try(self, job: Job[Any]) -> None:
        TRAFFIC.admit(job.size, lambda: job.is_over)
        with self._lock:
            while len(self._flying) >= self._lanes.limit and not job.is_over:
                self._lane_freed.wait(1)
            job.check()
            self._flying.add(job)
            job.began = time.monotonic()
        try:
            self._request(job)
        except BaseException:
            with self._lock:
                self._flying.discard(job)
                self._lane_freed.notify()
            raise

    def _request(self, job: Job[Any]) -> None:
        began = time.monotonic()
        try:
            value = job.request(job)
        except ThrottledError:
            with self._lock:
                self._lanes.throttled(began, time.monotonic(), len(self._open))
            raise
        self._end(job, value, seconds=time.monotonic() - began)

    def _end(
        self,
        job: Job[Any],
        value: object = None,
        error: BaseException | None = None,
        seconds: float = 0,
    ) -> None:
        with self._lock:
            if job.is_over:
                return
            job.is_over, job.value, job.error = True, value, error
            if not error:
                self._went_on = time.monotonic() if job.size else self._went_on
                self._durations.add(job.size, seconds)
                self._quickest = min(self._quickest, seconds)
                self._lanes.ended(time.monotonic() - seconds, time.monotonic())
            self._open.discard(job)
            self._flying.discard(job)
            self._lane_freed.notify()
            self._dispatch(job)
        job.on_end(job)

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY)
            with self._lock:
                if not self._open:
                    self._is_watched = False
                    return
                for job in self._stragglers():
                    job.replacements, job.began = job.replacements + 1, time.monotonic()
                    in_background(self._replace, job)

    def _stragglers(self) -> list[Job[Any]]:
        """When all requests are slow, doubling them would not help. So only a few are replaced."""
        now, is_urgent = time.monotonic(), TRAFFIC.is_urgent()
        sizes = {job.size for job in self._flying}
        limits = {size: self._durations.overdue_after(size, is_urgent=is_urgent) for size in sizes}
        # While the link is busy a straggler costs only its own lane, and may just be queueing.
        leeway = 4 if self._waiting or len(self._flying) > self._lanes.limit // 4 else 1
        overdue = (job for job in self._flying if now - job.began > leeway * limits[job.size])
        late = [job for job in overdue if job.is_replaceable]
        again = [job for job in late if 0 < job.replacements < _MOST_REPLACEMENTS]
        room = max(2, self._lanes.limit // 8) - sum(bool(job.replacements) for job in self._flying)
        first = sorted((job for job in late if not job.replacements), key=lambda job: job.began)
        return again + first[: max(0, room)]

    def _replace(self, job: Job[Any]) -> None:
        _log.debug("a request of %d bytes straggles, and is made again", job.size)
        with suppress(RespotError, OSError):  # The first try answers for the job.
            TRAFFIC.admit(job.size, lambda: job.is_over)
            job.check()
            self._request(job)


class Batch:
    """Jobs that are waited for together. The first error ends them all, and is raised."""

    def __init__(self, link: Link, ahead: int) -> None:
        """`add` waits rather than leave more than `ahead` of them without a lane."""
        self._link, self._ahead = link, ahead
        self._newest: list[Job[Any]] = []
        self._open: set[Job[Any]] = set()
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    def add(self, job: Job[_Result], on_end: Callable[[Job[_Result]], object]) -> None:
        job.on_end = partial(self._end, on_end)
        with self._changed:
            self._open.add(job)
        self._link.start(job)
        self._newest.append(job)
        if len(self._newest) > self._ahead:
            with self._newest[self._ahead // 2].queued:
                del self._newest[: self._ahead // 2 + 1]
        if self._error:
            raise self._error

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        with self._changed:
            self._changed.wait_for(lambda: error or self._error or not self._open)
            left = list(self._open)
        for job in left:
            self._link.cancel(job)
        with self._changed:
            self._changed.wait_for(lambda: not self._open)  # No `on_end` may come later.
        if self._error and not error:
            raise self._error

    def _end(self, on_end: Callable[[Job[Any]], object], job: Job[Any]) -> None:
        error = job.error
        try:
            on_end(job)
        except BaseException as raised:
            error = error or raised
        with self._changed:
            self._open.discard(job)
            self._error = self._error or error
            if self._error or not self._open:
                self._changed.notify()
