"""What a whole store holds, and what in it needs what. It only reads."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from respot.base.parallel import in_parallel
from respot.journal.records import Record, State
from respot.store import json_records, paths
from respot.store.api import Object, Store
from respot.store.briefs import Brief
from respot.store.heartbeat import is_live, last_seen
from respot.store.journal import Journal
from respot.store.last_submission import LastRun, LastTarget
from respot.store.leases import Lease, read_leases

_Record = TypeVar("_Record")
SHARED = ("code", "data", "inputs", "submissions", "runs", "labels", "pipelines", paths.CARDS)


@dataclass(frozen=True)
class Key:
    journal: Journal
    record: Record
    states: Sequence[State]  # its own, and those that it has set aside
    brief: Brief | None
    active: float  # when it was last written to
    is_live: bool

    @property
    def state(self) -> State:
        return self.record.state

    @property
    def is_finished(self) -> bool:
        """One whose inputs have changed has its output until it runs again."""
        return bool(self.state.output) and not self.state.may_reset


@dataclass(frozen=True)
class _Step:
    key: str


@dataclass(frozen=True)
class _Submitted:
    steps: list[_Step]


@dataclass(frozen=True)
class Census:
    time: float
    shared: dict[str, list[Object]]  # by top folder
    leases: dict[str, Lease]  # by path, like the three below
    labels: dict[str, LastRun]
    pipelines: dict[str, LastTarget]
    submissions: dict[str, list[str]]  # their keys
    keys: dict[str, Key]


def take_census(store: Store) -> Census:
    """What may be deleted is listed before what may need it is read, so no new need is missed."""
    now = time.time()
    shared = dict(zip(SHARED, in_parallel(store.walk, SHARED), strict=True))

    def read_all(folder: str, kind: type[_Record]) -> dict[str, _Record]:
        names = [one.path for one in shared[folder] if one.path.endswith(".json")]
        records = in_parallel(
            lambda path: json_records.read_twice(store, path, kind), names, store.files_at_once
        )
        return {path: record for path, record in zip(names, records, strict=True) if record}

    leases, names = read_leases(store, paths.LEASES), store.folders(paths.TASKS)
    keys = in_parallel(lambda name: _read_key(store, name), names, store.files_at_once)
    submitted = read_all("submissions", _Submitted)
    return Census(
        now,
        shared,
        leases,
        read_all("labels", LastRun),
        read_all("pipelines", LastTarget),
        {path: [step.key for step in one.steps] for path, one in submitted.items()},
        dict(zip(names, keys, strict=True)),
    )


def _read_key(store: Store, name: str) -> Key:
    record = (journal := Journal(store, name)).newest(confirmed=True)
    states = [record.state]
    while (at := states[-1].earlier_record) is not None and at >= 0:
        states.append(journal.at(at))
    active = max(record.time, last_seen(store, record.state))
    if record.number < 0:
        active = max((one.modified for one in store.walk(paths.task_path(name))), default=0)
    brief = json_records.read_twice(store, paths.brief_path(name), Brief)
    return Key(journal, record, states, brief, active, is_live(store, record.state))
