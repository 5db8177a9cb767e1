"""The rows of one node in one attempt. An index says what each full segment of them has."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from respot.base.debug import best_effort
from respot.base.errors import StoreUnavailableError
from respot.base.parallel import few_or_parallel
from respot.files.checksums import checksum_of
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import row_index_of, rows_of, stream_path
from respot.store.rereading import DamagedError, read_listed, reread
from respot.store.streams import StreamReader, StreamWriter

_REMEMBERED = 1600 << 10  # bytes


class _FromScript(Struct, frozen=True):
    """What a copy of a `wandb.log` has beside its numbers. `trainer/wandb/lines.py` explains it."""

    line: int
    axis: str = ""
    rest: dict[str, Any] = {}  # media, and nested values as they were
    is_open: bool = False
    is_repeat: bool = False


class StoredRow(Struct, frozen=True):
    step: int
    time: float
    metrics: dict[str, Any]
    role: str = ""
    script: _FromScript | None = None


class Span(Struct, frozen=True):
    """A segment's rows of one role: its own, or the copies of what its script logged to W&B."""

    role: str
    is_copy: bool
    first: int  # These four are steps.
    last: int
    low: int
    high: int
    goes_back: bool
    begin: float
    end: float


class Summary(Struct, frozen=True):
    name: str
    size: int
    spans: tuple[Span, ...]


def _decode(data: bytes) -> list[StoredRow]:
    rows = json_records.decode(list[StoredRow], b"[%s]" % b",".join(data.splitlines()))
    return [row for row in rows if row.metrics or not row.script]


def _summarise(name: str, size: int, rows: Sequence[StoredRow]) -> Summary:
    groups: dict[tuple[str, bool], list[StoredRow]] = {}
    for row in rows:
        groups.setdefault((row.role, bool(row.script)), []).append(row)
    spans = []
    for (role, is_copy), own in groups.items():
        steps, times = [row.step for row in own], [row.time for row in own]
        ordered = sorted(steps)
        ends = (steps[0], steps[-1], ordered[0], ordered[-1])
        spans.append(Span(role, is_copy, *ends, steps != ordered, min(times), max(times)))
    return Summary(name, size, tuple(spans))


class RowWriter(StreamWriter):
    def __init__(self, store: Store, key: str, attempt: int, node: int, spool: Path) -> None:
        super().__init__(store, key, attempt, rows_of(node), spool)
        self._index = StreamWriter(store, key, attempt, row_index_of(node), spool)

    def flush(self) -> None:
        super().flush()
        self._index.flush()

    def _stored_in_full(self, name: str, data: bytes) -> None:
        with best_effort(f"indexing the rows in {name}", ValueError):
            summary = _summarise(name, len(data), _decode(data))
            self._index.append(json_records.encode(summary) + b"\n")


class RecentSegments:
    """The last few that were read. A live curve is asked for the same ones again and again."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._recent: OrderedDict[str, tuple[int, list[StoredRow]]] = OrderedDict()
        self._ahead: dict[str, bytes] = {}
        self._size, self._lock = 0, threading.Lock()

    def rows(self, path: str, size: int | None = None) -> tuple[int, list[StoredRow]]:
        """Those in its first `size` bytes, or in all that it has now, after that size."""
        with self._lock:
            known, rows = self._recent.pop(path, (0, []))
            self._size -= known
        if known != size:
            known, rows = reread(self.store, partial(self._read, path, size, known, rows))
        with self._lock:
            self._recent[path], self._size = (known, rows), self._size + known
            while self._size > _REMEMBERED and len(self._recent) > 1:
                self._size -= self._recent.popitem(last=False)[1][0]
        return known, rows

    def read_ahead(self, sizes: Mapping[str, int]) -> None:
        """These are about to be asked for."""

        def read(path: str) -> bytes:
            data = self._ahead.get(path) or read_listed(self.store, path)
            return data if len(data) >= sizes[path] else b""

        due = [path for path, size in sizes.items() if self._recent.get(path, [0])[0] != size]
        found = few_or_parallel(read, due, self.store.files_at_once)
        self._ahead = dict(zip(due, found, strict=True))

    def _read(
        self, path: str, size: int | None, known: int, rows: list[StoredRow]
    ) -> tuple[int, list[StoredRow]]:
        data = ((size and self._ahead.pop(path, b"")) or read_listed(self.store, path))[:size]
        if size and len(data) < size:
            raise StoreUnavailableError(f"{self.store.url}/{path} is shorter than it was")
        known, rows = (known, rows) if known <= len(data) else (0, [])
        try:
            return len(data), rows + _decode(data[known:])
        except ValueError as error:
            problem = f"{self.store.url}/{path} is damaged: {error}"
            raise DamagedError(problem, size=len(data), checksum=checksum_of([data])) from None


class RowSegments:
    def __init__(self, recent: RecentSegments, key: str, attempt: int, node: int) -> None:
        self.summaries: list[Summary] = []
        self._recent, self._prefix = recent, stream_path(key, attempt, rows_of(node))
        self._index = StreamReader(recent.store, key, attempt, row_index_of(node))

    def refresh(self) -> None:
        """A segment that the index lacks is read: the open one, and those of older releases."""
        newest = self.summaries[-1].name if self.summaries else ""
        names = [name for name in self._recent.store.names(self._prefix) if name >= newest]
        indexed: dict[str, Summary] = {}
        for part in self._index.read() if names[1:] else ():
            with best_effort("reading the index of rows", ValueError):
                found = (json_records.decode(Summary, line) for line in part.splitlines())
                indexed |= {summary.name: summary for summary in found}
        for name in names:
            if not (summary := indexed.get(name)):
                summary = _summarise(name, *self._recent.rows(f"{self._prefix}/{name}"))
            if name == newest:
                self.summaries.pop()
            self.summaries.append(summary)

    def rows(self, summary: Summary) -> list[StoredRow]:
        return self._recent.rows(self.path_of(summary), summary.size)[1]

    def path_of(self, summary: Summary) -> str:
        return f"{self._prefix}/{summary.name}"
