"""Google's and R2's buckets take one write a second to a name."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from respot.base.errors import StoreRefusedError
from respot.store.backends.bucket_errors import ThrottledError
from respot.store.backends.failures import RefusedForNowError

_SPACE = 1.0


class Spacing:
    def __init__(self, *, is_on: bool) -> None:
        """Any other server gets the same once it has refused a second write of one name."""
        self._is_on = is_on
        self._written: dict[str, float] = {}  # within the last second
        self._lock = threading.Lock()

    @contextmanager
    def writing(self, path: str) -> Iterator[None]:
        with self._lock:
            now = time.monotonic()
            self._written = {p: at for p, at in self._written.items() if now - at < _SPACE}
            last = self._written.get(path)
        if last and self._is_on:
            time.sleep(last + _SPACE - now)
        is_counted = True
        try:
            yield
        except ThrottledError:
            self._is_on |= bool(last)
            raise
        except (StoreRefusedError, RefusedForNowError):
            is_counted = False
            raise
        finally:
            with self._lock:
                self._written |= {path: time.monotonic()} if is_counted else {}
