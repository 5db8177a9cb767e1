"""A store in a bucket. It also works with credentials that may not replace an object.

On Google that takes the right to delete, and a retention policy forbids it too. From the first such
refusal, the store keeps each later content of a record as a further object, and reads the newest.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreRefusedError
from respot.base.parallel import in_parallel
from respot.files.reading import Source
from respot.store.api import Object
from respot.store.backends.bucket import Bucket
from respot.store.backends.failures import RefusedForNowError
from respot.store.backends.parts import SMALLEST_PART

_VERSIONS, _MARKER = "versions", "versions/in-use"
_LAST = 10**12  # Their names count down, so that the newest is listed first.
_LOOK_EVERY = 20.0
_NEVER_REPLACED = re.compile(
    r"(?s)respot\.json|tasks/[^/]+/journal/.*|.*/(listing\.jsonl|files/.*)"
)
_REFUSED = (StoreRefusedError, RefusedForNowError)


class StoreBucket(Bucket):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._has_versions, self._looked = False, -math.inf
        self._written: dict[str, int] = {}  # the newest version of each path

    def read(self, path: str) -> bytes | None:
        plain = super().read
        if _NEVER_REPLACED.fullmatch(path):
            return plain(path)
        found: bytes | None = self._unless_versioned(lambda: plain(path))
        return plain(_version(path, self._newest(path))) if self._has_versions else found

    def write(self, path: str, data: bytes) -> None:
        plain = super().write
        try:
            self._unless_versioned(lambda: plain(path, data))
        except _REFUSED:
            if not self.find(path):
                raise
            self._add(path, data)
            with suppress(*_REFUSED):  # It was only a bad moment.
                plain(path, data)
                super().delete([_version(path, self._written.pop(path))])
                return
            self.create(_MARKER, b"")
            self._has_versions = True
        else:
            if self._has_versions:
                self._add(path, data)

    def upload(
        self,
        path: str,
        chunks: Iterable[bytes],
        size: int,
        source: Source | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        """An earlier try may have landed, and only its reply been lost."""
        try:
            super().upload(path, chunks := iter(chunks), size, source)
        except _REFUSED:
            if size <= SMALLEST_PART or not (found := self.find(path)) or found.size != size:
                raise
            deque(chunks, maxlen=0)  # They raise if the file has changed since.

    def walk(self, prefix: str) -> list[Object]:
        return [one for one in super().walk(prefix) if prefix or not _is_version(one.path)]

    def delete(self, paths: Sequence[str]) -> None:
        if own := {path for path in paths if not _NEVER_REPLACED.fullmatch(path)}:
            self._unless_versioned(bool)
        if own and self._has_versions:
            folder = os.path.commonpath([f"{_VERSIONS}/{path}" for path in own])
            found = (one.path for one in super().walk(folder))
            super().delete([p for p in found if os.path.dirname(p).partition("/")[2] in own])
            self._written = {path: n for path, n in self._written.items() if path not in own}
        super().delete(paths)

    def _put(self, path: str, data: bytes) -> None:
        try:
            super()._put(path, data)
        except _REFUSED:
            if super().read(path) != data:
                raise

    def _unless_versioned(self, action: Callable[[], Any]) -> Any:
        """Now and then it looks whether another process has begun versions, at no cost in time."""

        def look() -> None:
            with best_effort("looking for versions", RespotError):
                self._has_versions |= Bucket.read(self, _MARKER) is not None
                self._looked = time.monotonic()

        if self._has_versions:
            return None
        if time.monotonic() - self._looked < _LOOK_EVERY:
            return action()
        return in_parallel(lambda call: call(), [action, look])[0]

    def _add(self, path: str, data: bytes) -> None:
        number = self._written.get(path, -1) + 1
        while not self.create(_version(path, number), data):
            number = max(number, self._newest(path)) + 1
        self._written[path] = number

    def _newest(self, path: str) -> int:
        name = (self.first(f"{_VERSIONS}/{path}") or "").rpartition("/")[2]
        return _LAST - int(name) if name.isdigit() else 0


def _version(path: str, number: int) -> str:
    return f"{_VERSIONS}/{path}/{_LAST - number:012}" if number else path


def _is_version(path: str) -> bool:
    return path == _MARKER or bool(re.fullmatch(rf"(?s){_VERSIONS}/.+/9\d{{11}}", path))
