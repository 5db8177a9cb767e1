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
from respot.store import paths
from respot.store.api import Object, Store
from respot.store.gc import ownership
from respot.store.gc.choosing import Wanted, choose_keys, in_force, needs_of, unneeded
from respot.store.gc.dropped_files import delete_proofs_last
from respot.store.gc.inventory import Inventory, Key, take_inventory
from respot.store.gc.leases import collecting, read_leases
from respot.store.opening import require_store

# A process that still follows a journal would take a missing record for its end.
_JOURNALS_STAY = 86400.0
_BATCH = 1000


@dataclass(frozen=True)
class Doomed:
    key: Key
    objects: Sequence[Object]
    foreign: Sequence[str]  # what lies in its folder, and stays


@dataclass(frozen=True)
class Sweep:
    keys: Sequence[Doomed]
    spared: dict[str, str]
    shared: dict[str, list[Object]]
    foreign: Sequence[str]

    @property
    def size(self) -> int:
        parts = (*(one.objects for one in self.keys), *self.shared.values())
        return sum(one.size for part in parts for one in part)


def preview(store: Store, wanted: Wanted) -> Sweep:
    if not store.is_collected:
        raise RespotError(f"nothing can be deleted from {store.url}. Its artifacts expire.")
    require_store(store)
    return _sweep(store, take_inventory(store), wanted, ())


def collect(store: Store, wanted: Wanted, shown: Sweep) -> Sweep:
    """Delete what was shown, unless it has come into use since. Gives what went."""
    agreed = {one.key.state.key for one in shown.keys}
    with collecting(store) as mark:

        def delete(names: Sequence[str]) -> None:
            for start in range(0, len(names), _BATCH):
                mark.check()
                store.delete(names[start : start + _BATCH])

        inventory = take_inventory(store)
        stay = {name for name, key in inventory.keys.items() if not key.state.is_deleted} - agreed
        stay |= _mark_deleted(inventory, choose_keys(inventory, wanted, stay).doomed, mark.check)
        sweep = _sweep(store, inventory, wanted, stay)
        seen = {one.path for objects in shown.shared.values() for one in objects}
        parts = {top: [o for o in found if o.path in seen] for top, found in sweep.shared.items()}
        sweep = replace(sweep, shared={top: found for top, found in parts.items() if found})
        _delete_shared(store, [one.path for found in parts.values() for one in found], delete)
        own = [one.path for doomed in sweep.keys for one in doomed.objects]
        # The newest record of a journal goes last, and with it the mark that the key is deleted.
        last = {paths.record_path(d.key.state.key, d.key.record.number) for d in sweep.keys}
        delete_proofs_last(delete, [p for p in own if not _is_bulk(p) and p not in last])
        delete([path for path in own if path in last])
        marks = read_leases(store, paths.COLLECTING)
        lapsed = {*inventory.leases} - {*in_force(inventory)}
        lapsed |= {path for path, other in marks.items() if not other.is_held}
        delete([path for path in lapsed if not ownership.is_behind_link(store, path)])
    # No later attempt has one of these numbers, so nobody needs to wait for this.
    delete_proofs_last(store.delete, [path for path in own if _is_bulk(path)])
    return replace(sweep, spared=shown.spared | sweep.spared)


def _delete_shared(
    store: Store, doomed: Sequence[str], delete: Callable[[Sequence[str]], None]
) -> None:
    """A listing says that its files are there, so it goes first. Its draft still names them."""
    listings = {path for path in doomed if path.endswith(".jsonl") and path.count("/") <= 2}
    drafts = {path for path in doomed if path.endswith(".draft") and path.count("/") <= 2}
    for listing in listings:
        if (data := store.read(listing)) is not None:
            store.write(draft := paths.draft_path(listing), data)
            drafts.add(draft)
    for part in (listings, {*doomed} - listings - drafts, drafts):
        delete(sorted(part))


def _sweep(store: Store, inventory: Inventory, wanted: Wanted, stay: Collection[str]) -> Sweep:
    choice = choose_keys(inventory, wanted, stay)
    keys = in_parallel(
        lambda n: _doomed(store, inventory, inventory.keys[n]), choice.doomed, store.files_at_once
    )
    shared = unneeded(inventory, set(choice.doomed))
    foreign = sorted([*inventory.foreign, *(path for one in keys for path in one.foreign)])
    keys = [one for one in keys if one.objects or one.key.state.label]
    return Sweep(keys, choice.spared, shared, foreign)


def _doomed(store: Store, inventory: Inventory, key: Key) -> Doomed:
    name, state = key.state.key, key.state
    listed, journal = store.walk(paths.task_path(name)), f"{paths.journal_path(name)}/"
    objects = ownership.own_in_key(key.journal, key.record, listed)
    foreign = [one.path for one in {*listed} - {*objects}]
    others = [one for one in objects if not one.path.startswith(journal)]
    if others or not state.is_deleted or inventory.time - key.active < _JOURNALS_STAY:
        return Doomed(key, others, foreign)
    last = paths.record_path(name, key.record.number)
    return Doomed(
        key, [one for one in objects if one.path <= last or "/shelves/" in one.path], foreign
    )


def _mark_deleted(
    inventory: Inventory, doomed: Sequence[str], check: Callable[[], None]
) -> set[str]:
    """A key goes before those that it needs. Gives the keys that something has written to since."""
    needs, left, changed = needs_of(inventory), set(doomed), set[str]()

    def mark(name: str) -> bool:
        key = inventory.keys[name]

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
