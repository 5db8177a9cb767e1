"""An attempt's log and rows: bytes that only grow, kept in the store as numbered segments."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from pathlib import Path

from respot.store.api import Store
from respot.store.paths import stream_path

# The open segment is written again as it grows, so weeks of short lines stay few objects.
_SEGMENT = 256 << 10


class StreamWriter:
    """Appends to local segments, so that a store outage costs disk and not memory."""

    def __init__(self, store: Store, key: str, attempt: int, kind: str, spool: Path) -> None:
        self._store = store
        self._prefix = stream_path(key, attempt, kind)
        self._suffix = (
            ".jsonl" if kind.endswith("rows") and not kind.startswith("roles/") else ".txt"
        )
        self._spool = spool / kind
        self._spool.mkdir(parents=True)
        self._written = (0, 0)  # segment, bytes in it
        self._sent = (0, 0)
        self._appending = threading.Lock()
        self._sending = threading.Lock()

    def append(self, data: bytes) -> None:
        """Add bytes, which stay together in one segment."""
        with self._appending:
            segment, size = self._written
            if size >= _SEGMENT:
                segment, size = segment + 1, 0
            with open(self._spool / self._name(segment), "ab") as file:
                file.truncate(size)  # A full disk may have left half an append.
                file.write(data)
            self._written = (segment, size + len(data))

    def flush(self) -> None:
        """Return once all that was appended is in the store."""
        with self._sending:
            last, size = self._written
            while self._sent != (last, size):
                segment, sent = self._sent
                local = self._spool / self._name(segment)
                data = local.read_bytes()[: size if segment == last else None]
                if len(data) > sent:
                    self._store.write(f"{self._prefix}/{local.name}", data)
                self._sent = (last, size) if segment == last else (segment + 1, 0)
                if segment != last:
                    local.unlink()

    def _name(self, segment: int) -> str:
        return f"{segment:08}{self._suffix}"


class StreamReader:
    def __init__(self, store: Store, key: str, attempt: int, kind: str) -> None:
        self._store = store
        self._prefix = stream_path(key, attempt, kind)
        self._segment, self._offset = "", 0

    def read(self) -> Iterator[bytes]:
        """What has reached the store since the last call."""
        for name in self._store.names(self._prefix):
            if name >= self._segment:
                data = self._store.read(f"{self._prefix}/{name}") or b""
                start = self._offset if name == self._segment else 0
                self._segment, self._offset = name, len(data)
                yield data[start:]
