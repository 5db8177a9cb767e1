"""Deleting whole keys, in an order that leaves the store sound wherever it is killed.

A record marks a key as deleted, and only then do its files go. A later `gc` finishes that.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from respot.base.errors import RespotError
from respot.base.parallel import in_parallel
from respot.journal import lines
from respot.journal.records import State
from respot.store import garbage, paths
from respot.store.api import Object, Store
from respot.store.census import Census, Key, take_census
from respot.store.leases import collecting, read_leases

# A process that still follows a journal would take a missing record for its end.
_JOURNALS_STAY = 86400.0
_BATCH = 1000


@dataclass(frozen=True)
class Doomed:
    key: Key
    objects: Sequence[Object]


@dataclass(frozen=True)
class Sweep:
    keys: Sequence[Doomed]
    spared: dict[str, str]
    shared: dict[str, list[Object]]

    @property
    def size(self) -> int:
        parts = (*(one.objects for one in self.keys), *self.shared.values())
        return sum(one.size for part in parts for one in part)


def preview(store: Store, wanted: garbage.Wanted) -> Sweep:
    if store.objects_expire:
        raise RespotError(f"nothing can be deleted from {store.url}. Its artifacts expire.")
    return _sweep(store, take_census(store), wanted, ())


def collect(store: Store, wanted: garbage.Wanted, shown: Sweep) -> Sweep:
    """Delete what was shown, unless it has come into use since. Gives what went."""
    agreed = {one.key.state.key for one in shown.keys}
    with collecting(store) as mark:

        def delete(names: Sequence[str]) -> None:
            for start in range(0, len(names), _BATCH):
                mark.check()
                store.delete(names[start : start + _BATCH])

        census = take_census(store)
        stay = {name for name, key in census.keys.items() if not key.state.is_deleted} - agreed
        stay |= _mark_deleted(census, garbage.choose_keys(census, wanted, stay).doomed, mark.check)
        sweep = _sweep(store, census, wanted, stay)
        shared = [one.path for objects in sweep.shared.values() for one in objects]
        # A listing says that its files are there.
        delete([path for path in shared if _is_listing(path)])
        delete([path for path in shared if not _is_listing(path)])
        own = [one.path for doomed in sweep.keys for one in doomed.objects]
        # The newest record of a journal goes last, and with it the mark that the key is deleted.
        last = {paths.record_path(d.key.state.key, d.key.record.number) for d in sweep.keys}
        delete([path for path in own if not _is_bulk(path) and path not in last])
        delete([path for path in own if path in last])
        marks = read_leases(store, paths.COLLECTING)
        lapsed = set(census.leases) - set(garbage.in_force(census))
        delete([*lapsed, *(path for path, other in marks.items() if not other.is_held)])
    # No later attempt has one of these numbers, so nobody needs to wait for this.
    if bulk := [path for path in own if _is_bulk(path)]:
        store.delete(bulk)
    return replace(sweep, spared=shown.spared | sweep.spared)


def _sweep(store: Store, census: Census, wanted: garbage.Wanted, stay: Collection[str]) -> Sweep:
    choice = garbage.choose_keys(census, wanted, stay)
    keys = in_parallel(
        lambda n: _doomed(store, census, census.keys[n]), choice.doomed, store.files_at_once
    )
    shared = garbage.unneeded(census, set(choice.doomed))
    return Sweep([one for one in keys if one.objects or one.key.state.label], choice.spared, shared)


def _doomed(store: Store, census: Census, key: Key) -> Doomed:
    name, state = key.state.key, key.state
    objects, journal = store.walk(paths.task_path(name)), f"{paths.journal_path(name)}/"

    def is_later(path: str) -> bool:
        number = path.split("/")[3] if _is_bulk(path) else ""
        return number.isdecimal() and int(number) >= state.next_attempt

    others = [one for one in objects if not one.path.startswith(journal)]
    others = [one for one in others if not is_later(one.path)]
    if others or not state.is_deleted or census.time - key.active < _JOURNALS_STAY:
        return Doomed(key, others)
    last = paths.record_path(name, key.record.number)
    return Doomed(key, [one for one in objects if one.path <= last])


def _mark_deleted(census: Census, doomed: Sequence[str], check: Callable[[], None]) -> set[str]:
    """A key goes before those that it needs. Gives the keys that something has written to since."""
    needs, left, changed = garbage.needs_of(census), set(doomed), set[str]()

    def mark(name: str) -> bool:
        key = census.keys[name]

        def change(state: State, record: int) -> State:
            return lines.delete(state) if record == key.record.number >= 0 else state

        check()
        return key.journal.append("delete", change).is_deleted or key.journal.newest().number < 0

    while left:
        needed = {other for name in left for other in needs[name]}
        due = sorted(left - needed or left)  # Two may have continued one another.
        left -= set(due)
        stay = [
            name for name, is_gone in zip(due, in_parallel(mark, due), strict=True) if not is_gone
        ]
        while stay:
            changed.add(name := stay.pop())
            stay += left.intersection(needs[name])
            left -= set(needs[name])
    return changed


def _is_bulk(path: str) -> bool:
    return path.split("/")[2] == "attempts"


def _is_listing(path: str) -> bool:
    return path.endswith(".jsonl") and path.count("/") <= 2
