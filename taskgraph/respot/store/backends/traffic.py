"""What holds for all transfers of this process, as they share the machine's link."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator

from respot.base.retry import Retry
from respot.store.api import Pieces


class _Traffic:
    def __init__(self) -> None:
        self.rate: float | None = None  # the most bytes a second
        self.is_urgent: Callable[[], bool] = bool  # A notice has come, so training is at its end.
        self.say: Callable[[str], object] = bool  # that a transfer is waiting
        self._free_at = 0.0
        self._turn = threading.Lock()

    def admit(self, size: int, is_unwanted: Callable[[], bool] = bool) -> None:
        """Wait until the rate allows `size` more bytes."""
        if not (self.rate and size):
            return
        with self._turn:
            while not (self.is_urgent() or is_unwanted()):
                if (early := self._free_at - (now := time.monotonic())) <= 0:
                    self._free_at = max(self._free_at, now - 0.05) + size / self.rate
                    return
                time.sleep(min(early, 0.05))

    def paced(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.admit(len(chunk))
            yield chunk


TRAFFIC = _Traffic()


def in_order(read_from: Callable[[int], Iterator[bytes]], retry: Retry) -> Pieces:
    """`fetch`, for a store that reads an object as one stream from any byte."""
    at, chunks = 0, None

    def next_chunk() -> bytes | None:
        nonlocal chunks
        going, chunks = chunks or TRAFFIC.paced(read_from(at)), None
        chunk, chunks = next(going, None), going
        return chunk

    while (chunk := retry(next_chunk)) is not None:
        yield at, chunk
        at += len(chunk)
