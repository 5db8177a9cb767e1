"""What a whole store holds, and what in it needs what. It only reads."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec import Struct

from respot.base.parallel import in_parallel
from respot.files.checksums import digest
from respot.journal.records import Record, State
from respot.settings.values import KEY
from respot.store import json_records, paths
from respot.store.api import Object, Store
from respot.store.catalog.descriptions import Description, Uses
from respot.store.catalog.last_submission import LastRun, LastTarget
from respot.store.catalog.reuses import Reuses
from respot.store.catalog.submissions import Sent
from respot.store.gc import ownership
from respot.store.gc.leases import Lease, read_leases
from respot.store.heartbeat import is_live, last_seen
from respot.store.journal import Journal

_Record = TypeVar("_Record")
SHARED = (
    "code",
    "data",
    "inputs",
    "submissions",
    "runs",
    "labels",
    "pipelines",
    paths.INDEX,
    paths.SENT,
    paths.REUSES,
)
_OTHER_FOLDERS = (paths.TASKS, paths.LEASES, paths.COLLECTING, paths.PROBES, "addresses", "locks")


@dataclass(frozen=True)
class Key:
    journal: Journal
    record: Record
    states: Sequence[State]  # its own, and those that it has set aside
    description: Description | None
    active: float  # when it was last written to
    is_live: bool
    is_behind_link: bool

    @property
    def state(self) -> State:
        return self.record.state

    @property
    def is_finished(self) -> bool:
        """One whose inputs have changed has its output until it runs again."""
        return bool(self.state.output) and not self.state.may_reset


class _Step(Struct, frozen=True):
    key: str


class _Rendered(Struct, frozen=True):
    uses: Uses


class _Shared(Struct, frozen=True):
    rendered: _Rendered | None = None


class _Submitted(Struct, frozen=True):
    steps: list[_Step]
    shared: _Shared = _Shared()


@dataclass(frozen=True)
class Inventory:
    time: float
    shared: dict[str, list[Object]]  # by top folder, those that are respot's
    leases: dict[str, Lease]  # by path, like the three below
    labels: dict[str, LastRun]
    pipelines: dict[str, LastTarget]
    submissions: dict[str, list[str]]  # their keys
    rendered: dict[str, Uses]  # of those, the ones whose driver may be started at any time
    sent: dict[str, list[str]]  # their keys
    reuses: dict[str, Reuses]
    keys: dict[str, Key]
    foreign: list[str]  # what is not respot's: files, and folders with a "/" at their end


def take_inventory(store: Store) -> Inventory:
    """What may be deleted is listed before what may need it is read, so no new need is missed."""
    now = time.time()
    listed = dict(zip(SHARED, in_parallel(store.walk, SHARED), strict=True))
    shared = {top: ownership.own_shared(store, objects) for top, objects in listed.items()}

    def read_all(folder: str, kind: type[_Record]) -> dict[str, _Record]:
        names = [o.path for o in listed[folder] if re.fullmatch(r"\w+/[\w-]{17,32}\.json", o.path)]
        records = in_parallel(
            lambda path: json_records.read_twice(store, path, kind), names, store.files_at_once
        )
        return {path: record for path, record in zip(names, records, strict=True) if record}

    leases, names = read_leases(store, paths.LEASES), store.folders(paths.TASKS)
    keys = in_parallel(lambda name: _read_key(store, name), names, store.files_at_once)
    submitted = read_all("submissions", _Submitted)
    own = {one.path for objects in shared.values() for one in objects}
    foreign = [
        *(name for name in store.names("") if name != paths.MARKER),
        *(f"{name}/" for name in store.folders("") if name not in (*SHARED, *_OTHER_FOLDERS)),
        *(f"{paths.TASKS}/{name}" for name in store.names(paths.TASKS)),
        *(f"{paths.task_path(name)}/" for name, key in zip(names, keys, strict=True) if not key),
        *(one.path for objects in listed.values() for one in objects if one.path not in own),
    ]
    return Inventory(
        now,
        shared,
        leases,
        read_all("labels", LastRun),
        read_all("pipelines", LastTarget),
        {path: [step.key for step in one.steps] for path, one in submitted.items()},
        {path: one.shared.rendered.uses for path, one in submitted.items() if one.shared.rendered},
        {
            path: [task.key for task in one.tasks]
            for path, one in read_all(paths.SENT, Sent).items()
        },
        read_all(paths.REUSES, Reuses),
        {name: key for name, key in zip(names, keys, strict=True) if key},
        foreign,
    )


def _read_key(store: Store, name: str) -> Key | None:
    """None unless the folder's journal is of that key or, before it has one, its description."""
    if not re.fullmatch(KEY, name):
        return None
    record = (journal := Journal(store, name)).newest(confirmed=True)
    description = json_records.read_twice(store, paths.description_path(name), Description)
    is_begun = record.number >= 0 or (
        description and name.endswith(digest(description.recipe)[:16])
    )
    if record.state.key != name or not is_begun:
        return None
    states = [record.state]
    while (at := states[-1].earlier_record) is not None and at >= 0:
        states.append(journal.at(at))
    active = max(record.time, last_seen(store, record.state))
    if record.number < 0:
        active = max((one.modified for one in store.walk(paths.task_path(name))), default=0)
    is_linked = ownership.is_behind_link(store, paths.journal_path(name))
    return Key(
        journal, record, states, description, active, is_live(store, record.state), is_linked
    )
