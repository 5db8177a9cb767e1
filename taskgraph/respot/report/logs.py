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
        self._readers: dict[tuple[str, int], StreamReader] = {}

    def read(self) -> Iterator[tuple[str, bytes]]:
        """Each attempt's name with the output that is new since the last call."""
        store, own = self.journal.store, self.journal.key
        history = [(key, attempt.number) for key, attempt in self.journal.history()]
        newest = max((at for at, one in enumerate(history) if one in self._readers), default=0)
        for key, number in history[newest:]:
            if self._only is None or (key, number) == (own, self._only):
                new = StreamReader(store, key, number, self._kind)
                name = f"attempt {number}" + f" of {key}" * (key != own)
                reader = self._readers.setdefault((key, number), new)
                yield from ((name, data) for data in reader.read() if data)

    def is_growing(self) -> bool:
        return is_live(self.journal.store, self.journal.state())
