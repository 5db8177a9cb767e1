"""Progress lines for a transfer that takes long."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from respot.base.units import duration_text, size_text

_EVERY = 5.0


class Meter:
    """A `sending.Progress` that speaks every few seconds, and stops when `check` raises."""

    def __init__(
        self,
        doing: str,
        total: int,
        say: Callable[[str], None],
        check: Callable[[], None] | None = None,
    ) -> None:
        self._doing, self._total, self.say, self._check = doing, total, say, check
        self._done = 0
        self._began = self._spoke = time.monotonic()
        self._lock = threading.Lock()

    def __call__(self, size: int) -> None:
        if self._check:
            self._check()
        with self._lock:
            self._done += size
            now = time.monotonic()
            # Ever more seldom, so that an hour's transfer does not flood the log.
            if not self._done or now - self._spoke < max(_EVERY, (now - self._began) / 5):
                return
            self._spoke, rate = now, self._done / (now - self._began)
        left = duration_text(max(0, self._total - self._done) / rate)
        self.say(
            f"{self._doing}: {size_text(self._done)} of {size_text(self._total)}, "
            f"{size_text(rate)}/s, {left} to go"
        )
