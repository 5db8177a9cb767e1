"""Doing many small things that each wait for a server."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_WORKERS = 8


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Map in daemon threads: a pool's would keep the process alive while a store hangs."""
    results: list[Any] = list(items)
    errors: list[BaseException] = []
    queue = iter(list(enumerate(results)))

    def drain() -> None:
        for index, item in queue:
            if errors:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                # Its frames hold half-read transfers, and with them memory that others wait for.
                errors.append(error)
                import traceback

                traceback.clear_frames(error.__traceback__)

    threads = [threading.Thread(target=drain, daemon=True) for _ in results[:_WORKERS]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results
