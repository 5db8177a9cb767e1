"""How `gc` and what submits work keep out of each other's way.

Each writes its own mark, and only then looks for the other's. So `gc` sees the lease and spares
what it names, or else its holder sees `gc`'s mark and waits before it reads anything.
"""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.parallel import in_parallel
from respot.journal.records import Claimant
from respot.store import json_records, paths
from respot.store.api import Store
from respot.store.catalog.descriptions import Uses
from respot.store.heartbeat import is_running, this_process
from respot.store.journal import Journal

_RENEW, FRESH = 10.0, 60.0


@dataclass(frozen=True)
class Lease:
    holder: Claimant
    time: float
    keys: tuple[str, ...] = ()  # that may run
    uses: Uses = field(default_factory=Uses)
    is_submitted: bool = False  # Its holder has left, and the work goes on.

    @property
    def is_held(self) -> bool:
        is_alive = is_running(self.holder)
        is_alive = time.time() - self.time < FRESH if is_alive is None else is_alive
        return is_alive and not self.is_submitted


class Holding:
    """A lease that is renewed until it ends."""

    def __init__(self, store: Store, path: str, lease: Lease) -> None:
        self._store, self._path, self._lease = store, path, lease
        self._ended, self._lock = threading.Event(), threading.Lock()
        self._has_lapsed = False
        json_records.write(store, path, lease)
        threading.Thread(target=self._renew, daemon=True).start()

    def check(self) -> None:
        """Raise if others may have taken it for dead."""
        if self._has_lapsed or time.time() - self._lease.time > FRESH / 2:
            raise RespotError(f"{self._store.url} was out of reach for too long. Run it again")

    def submit(self) -> None:
        with self._lock:
            self._ended.set()
            lease = replace(self._lease, time=time.time(), is_submitted=True)
            json_records.write(self._store, self._path, lease)

    def close(self) -> None:
        with self._lock, best_effort("ending a lease, which will lapse", RespotError, OSError):
            if not self._ended.is_set():
                self._ended.set()
                self._store.delete([self._path])

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW):
            with self._lock, best_effort("renewing a lease", RespotError, OSError):
                if not self._ended.is_set():
                    lease = replace(self._lease, time=time.time())
                    json_records.write(self._store, self._path, lease)
                    self._has_lapsed |= time.time() - self._lease.time > FRESH
                    self._lease = lease


@contextmanager
def leased(
    store: Store, keys: Sequence[str], uses: Uses, say: Callable[[str], None]
) -> Iterator[Callable[[], None]]:
    """Keep `gc` from these. Call what it gives once the work will go on without this process."""
    if not store.is_collected:
        yield lambda: None
        return
    lease = Lease(this_process("", ""), time.time(), tuple(keys), uses)
    with closing(Holding(store, paths.lease_path(os.urandom(8).hex()), lease)) as holding:
        await_gc(store, say)
        yield holding.submit


def end_submitted(store: Store, stopped: Collection[str]) -> None:
    """For keys that are cancelled. Those that never began may have no record of that."""

    def is_over(lease: Lease) -> bool:
        rest = [key for key in lease.keys if key not in stopped]
        return len(rest) < len(lease.keys) and all(Journal(store, k).state().output for k in rest)

    with best_effort("ending leases, which will lapse", RespotError):
        found = read_leases(store, paths.LEASES)
        if over := [path for path, one in found.items() if one.is_submitted and is_over(one)]:
            store.delete(over)


@contextmanager
def collecting(store: Store) -> Iterator[Holding]:
    """`gc`'s own mark. Several may run at once."""
    path = f"{paths.COLLECTING}/{os.urandom(8).hex()}.json"
    with closing(Holding(store, path, Lease(this_process("", ""), time.time()))) as holding:
        yield holding


def await_gc(store: Store, say: Callable[[str], None]) -> None:
    def is_collecting() -> bool:
        return any(mark.is_held for mark in read_leases(store, paths.COLLECTING).values())

    if is_collecting():
        say("waiting for `respot gc`")
        while is_collecting():
            time.sleep(0.5)


def read_leases(store: Store, folder: str) -> dict[str, Lease]:
    """By path."""
    names = store.names(folder) if store.is_collected else []
    found = [f"{folder}/{n}" for n in names if re.fullmatch(r"[0-9a-f]{16}\.json", n)]
    leases = in_parallel(lambda path: json_records.read_twice(store, path, Lease), found)
    return {path: lease for path, lease in zip(found, leases, strict=True) if lease}
