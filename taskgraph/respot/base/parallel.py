"""Doing many small things that each wait for a server."""

from __future__ import annotations

import functools
import operator
import queue
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
WORKERS = 8
_LINGER = 5.0


def in_parallel(
    work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int = WORKERS
) -> list[_Result]:
    """Map in daemon threads: a pool's would keep the process alive while a store hangs."""
    results: list[Any] = list(items)
    errors: list[BaseException] = []
    due = iter(list(enumerate(results)))

    def drain() -> None:
        for index, item in due:
            if errors:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                # Its frames hold half-read transfers, and with them memory that others wait for.
                errors.append(error)
                traceback.clear_frames(error.__traceback__)

    threads: list[threading.Thread] = []
    while len(threads) < workers and operator.length_hint(due):
        threads.append(threading.Thread(target=drain, daemon=True))
        threads[-1].start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results


def few_or_parallel(
    work: Callable[[_Item], _Result], items: Sequence[_Item], workers: int
) -> list[_Result]:
    """For what is itself done for many tasks at once, and is mostly of one or two items."""
    return in_parallel(work, items, min(workers, 64)) if items[2:] else list(map(work, items))


class _Background:
    """Daemon threads, as many as there is work for. One that has none waits a while for more."""

    def __init__(self) -> None:
        self._due: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._idle = 0  # threads that no work is queued for
        self._lock = threading.Lock()
        self.was_used = False

    def __call__(self, work: Callable[..., object], *arguments: object) -> None:
        with self._lock:
            has_thread, self._idle = self._idle > 0, max(0, self._idle - 1)
        self.was_used = True
        self._due.put(functools.partial(work, *arguments))
        if not has_thread:
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                work = self._due.get(timeout=_LINGER)
            except queue.Empty:
                with self._lock:
                    if self._idle:
                        self._idle -= 1
                        return
                continue
            work()
            del work  # It may hold much memory.
            with self._lock:
                self._idle += 1


in_background = _Background()
