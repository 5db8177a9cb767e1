"""What holds for all transfers of this process, as they share the machine's link."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator


class _Traffic:
    def __init__(self) -> None:
        self.rate: float | None = None  # the most bytes a second
        self.is_urgent: Callable[[], bool] = bool  # A notice has come, so training is at its end.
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
