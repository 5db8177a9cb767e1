"""A task's stored logs, attempt after attempt."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from respot.base.parallel import few_or_parallel
from respot.store.heartbeat import is_live
from respot.store.journal import Journal
from respot.store.paths import role_log
from respot.store.streams import StreamReader

_AT_ONCE = 32  # attempts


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
        due = [one for one in history[newest:] if self._only is None or one == (own, self._only)]
        for at in range(0, len(due), _AT_ONCE):
            some = due[at : at + _AT_ONCE]
            new = ((one, StreamReader(store, *one, self._kind)) for one in some)
            parts = [self._readers.setdefault(one, reader).read() for one, reader in new]
            firsts = few_or_parallel(lambda own: next(own, b""), parts, store.files_at_once)
            for (key, number), first, rest in zip(some, firsts, parts, strict=True):
                name = f"attempt {number}" + f" of {key}" * (key != own)
                yield from ((name, data) for data in itertools.chain([first], rest) if data)

    def is_growing(self) -> bool:
        return is_live(self.journal.store, self.journal.state())
