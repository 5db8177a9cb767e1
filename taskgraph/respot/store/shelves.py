"""A record would repeat every checkpoint that is kept. So the old ones lie in objects of their own.

A *shelf* has a few checkpoints, and names the shelves before it. It is named by its content.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from respot.base.parallel import in_parallel
from respot.files.checksums import checksum_of
from respot.journal.records import Checkpoint, Extensible, Record
from respot.store import json_records
from respot.store.api import Store
from respot.store.opening import WITH_SHELVES, require_format
from respot.store.paths import shelf_path
from respot.store.rereading import DamagedError, require

_FIELDS = ("checkpoints", "lent")
_EACH, _LEAST = 8, 32  # on a shelf, and in a record that needs any


@dataclass(frozen=True)
class _Shelf(Extensible):
    earlier: tuple[str, ...]
    checkpoints: tuple[Checkpoint, ...]


class Shelves:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self._known: dict[str, _Shelf] = {}
        self._names: dict[tuple[str, int], str] = {}  # by the one before, and its first checkpoint
        self._is_marked = False

    def put_away(self, record: Record) -> Record:
        """As it is to be stored."""
        state, names = record.state, dict.fromkeys(_FIELDS, "")
        for field in _FIELDS if self._store.is_browsable else ():
            own: tuple[Checkpoint, ...] = getattr(state, field)
            # Those that the next saves will push out would change a shelf each time.
            last = state.keep.last if state.keep and field == "checkpoints" else 0
            count = (len(own) - 2 - last * (len(own) >= last)) // _EACH * _EACH
            if len(own) >= _LEAST and count > 0:
                names[field] = self._put(own[:count])
                state = replace(state, **{field: own[count:]})  # type: ignore[arg-type]
        shelves = tuple(names.values())
        return replace(record, state=state, shelves=shelves) if any(shelves) else record

    def whole(self, record: Record) -> Record:
        state = record.state
        for field, last in zip(_FIELDS, record.shelves, strict=False):
            names = (*self._get(last).earlier, last) if last else ()
            unknown = [name for name in names if name not in self._known]
            in_parallel(self._get, unknown, self._store.files_at_once)
            old = [one for name in names for one in self._get(name).checkpoints]
            state = replace(state, **{field: (*old, *getattr(state, field))})  # type: ignore[arg-type]
        return replace(record, state=state, shelves=())

    def _put(self, checkpoints: Sequence[Checkpoint]) -> str:
        names: list[str] = []
        for start in range(0, len(checkpoints), _EACH):
            own = tuple(checkpoints[start : start + _EACH])
            name = self._names.get(("".join(names[-1:]), id(own[0])), "")
            # Two that are equal may still differ in their metrics.
            if not (name and list(map(id, self._known[name].checkpoints)) == list(map(id, own))):
                name = self._write(_Shelf(tuple(names), own))
            names.append(name)
        return names[-1]

    def _write(self, shelf: _Shelf) -> str:
        data = json_records.encode(shelf, indent=1) + b"\n"
        if (name := checksum_of([data])) not in self._known:
            if not self._is_marked:
                require_format(self._store, WITH_SHELVES)
                self._is_marked = True
            self._store.create(shelf_path(self._key, name), data)
        self._note(name, shelf)
        return name

    def _get(self, name: str) -> _Shelf:
        def decode(data: bytes) -> _Shelf:
            if checksum_of([data]) != name:
                raise DamagedError(f"{self._store.url}/{path} has the wrong checksum")
            return json_records.decode(_Shelf, data)

        if name not in self._known:
            self._note(name, require(self._store, path := shelf_path(self._key, name), decode))
        return self._known[name]

    def _note(self, name: str, shelf: _Shelf) -> None:
        self._known[name] = shelf
        self._names["".join(shelf.earlier[-1:]), id(shelf.checkpoints[0])] = name
