"""A task's stored logs, attempt after attempt."""

from __future__ import annotations

from collections.abc import Iterator

from respot.store.heartbeat import is_live
from respot.store.journal import Journal
from respot.store.paths import role_log
from respot.store.streams import StreamReader


class Logs:
    def __init__(self, journal: Journal, only_attempt: int | None, role: str | None) -> None:
        self.journal = journal
        self._only = only_attempt
        self._kind = role_log(role) if role else "log"
        self._readers: dict[int, StreamReader] = {}

    def read(self) -> Iterator[tuple[int, bytes]]:
        """Each attempt's number with the output that is new since the last call."""
        store, key = self.journal.store, self.journal.key
        newest = max(self._readers, default=-1)
        for attempt in self.journal.attempts():
            number = attempt.number
            if number >= newest and self._only in (None, number):
                reader = self._readers.setdefault(
                    number, StreamReader(store, key, number, self._kind)
                )
                yield from ((number, data) for data in reader.read() if data)

    def is_growing(self) -> bool:
        return is_live(self.journal.store, self.journal.state())
