"""An attempt's log and rows: bytes that only grow, kept in the store as numbered segments."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from respot.base.debug import best_effort
from respot.store.api import Store
from respot.store.paths import stream_path
from respot.store.rereading import read_listed

# The open segment is written again as it grows, so weeks of short lines stay few objects.
_SEGMENT = 256 << 10
_LONGEST_LINE = 500  # that is shown
_USUAL_MEMORY, _MOST_MEMORY = 2 << 20, 32 << 20


class StreamWriter:
    """Holds what the store has yet to get. In a long outage that goes to disk, if it fits."""

    def __init__(self, store: Store, key: str, attempt: int, kind: str, spool: Path) -> None:
        self.lost_lines = 0  # for which neither the store, memory nor the disk had room
        self._store = store
        self._prefix = stream_path(key, attempt, kind)
        self._suffix = (
            ".jsonl" if kind.endswith("rows") and not kind.startswith("roles/") else ".txt"
        )
        self._spool = spool
        self._file: IO[bytes] | None = None  # It has no name, so nothing can clean it away.
        self._full: deque[bytes | range] = deque()  # each segment, or its place in that file
        self._in_memory = self._file_size = 0
        self._open = bytearray()
        self._number = self._sent = 0  # of the next segment to send, and how much of it has gone
        self._appending = threading.Lock()
        self._sending = threading.Lock()

    def append(self, data: bytes) -> None:
        """Add bytes, which stay together in one segment. It never raises."""
        with self._appending:
            if len(self._open) < _SEGMENT or self._close_segment():
                self._open += data
            else:
                self.lost_lines += data.count(b"\n")

    def flush(self) -> None:
        """Return once all that was appended is in the store."""
        with self._sending:
            with self._appending:
                last = self._number + len(self._full)
            is_full = True
            while is_full and self._number <= last:
                with self._appending:
                    is_full = bool(self._full)
                    data = self._load(self._full[0]) if is_full else bytes(self._open)
                if len(data) > self._sent:
                    self._store.write(f"{self._prefix}/{self._name(self._number)}", data)
                self._sent = len(data)
                if is_full:
                    self._stored_in_full(self._name(self._number), data)
                    self._forget_oldest()

    def unsent(self) -> Iterator[tuple[str, bytes]]:
        """The segments that the store may lack, by their names."""
        with self._appending:
            numbers = range(self._number, self._number + len(self._full) + 1)
        for number in numbers:
            with self._appending:
                if (place := number - self._number) < 0:
                    continue
                is_full = place < len(self._full)
                data = self._load(self._full[place]) if is_full else bytes(self._open)
            yield self._name(number), data

    def _stored_in_full(self, name: str, data: bytes) -> None:
        """For a stream that has an index."""

    def _name(self, number: int) -> str:
        return f"{number:08}{self._suffix}"

    def _close_segment(self) -> bool:
        segment: bytes | range = bytes(self._open)
        if self._in_memory >= _USUAL_MEMORY:
            with best_effort("putting a segment on disk", OSError):
                segment = self._put_aside(bytes(self._open))
        if isinstance(segment, bytes):
            if self._in_memory >= _MOST_MEMORY:
                return False
            self._in_memory += len(segment)
        self._full.append(segment)
        self._open.clear()
        return True

    def _put_aside(self, data: bytes) -> range:
        self._file = self._file or tempfile.TemporaryFile(dir=self._spool)  # noqa: SIM115
        if os.pwrite(self._file.fileno(), data, self._file_size) < len(data):
            raise OSError("the disk is full")
        self._file_size += len(data)
        return range(self._file_size - len(data), self._file_size)

    def _load(self, segment: bytes | range) -> bytes:
        if isinstance(segment, bytes):
            return segment
        assert self._file
        return os.pread(self._file.fileno(), len(segment), segment.start)

    def _forget_oldest(self) -> None:
        with self._appending:
            if isinstance(segment := self._full.popleft(), bytes):
                self._in_memory -= len(segment)
            self._number, self._sent = self._number + 1, 0
            if self._file and not self._full:
                self._file.close()
                self._file, self._file_size = None, 0


class StreamReader:
    def __init__(self, store: Store, key: str, attempt: int, kind: str) -> None:
        self._store = store
        self._prefix = stream_path(key, attempt, kind)
        self._segment, self._offset = "", 0

    def read(self) -> Iterator[bytes]:
        """What has reached the store since the last call."""
        for name in self._store.names(self._prefix):
            if name >= self._segment:
                path = f"{self._prefix}/{name}"
                data = read_listed(self._store, path)
                start = self._offset if name == self._segment else 0
                self._segment, self._offset = name, len(data)
                yield data[start:]


def last_lines(store: Store, key: str, attempt: int, count: int) -> list[str]:
    """The end of an attempt's log."""
    prefix = stream_path(key, attempt, "log")
    parts = [store.read(f"{prefix}/{name}") or b"" for name in store.names(prefix)[-2:]]
    return as_lines(b"".join(parts))[-count:]


def as_lines(log: bytes) -> list[str]:
    """As a terminal would leave them, with no colours and no earlier states of a progress bar."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", log.decode(errors="replace"))
    lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    return [line[:_LONGEST_LINE] for line in lines if line]
