"""Who has submitted which keys, and where. Each record is written once, and so is its end."""

from __future__ import annotations

import re
import time
from collections.abc import Collection

from msgspec import Struct

from respot.base.debug import best_effort
from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.journal.records import About
from respot.store import json_records, paths
from respot.store.api import Store
from respot.store.catalog.last_submission import LastTarget, read_last_target


class SentTask(Struct, frozen=True):
    label: str
    key: str
    needs: tuple[str, ...]  # labels
    optional: tuple[str, ...] = ()  # of those
    is_shared: bool = False


class Sent(Struct, frozen=True):
    id: str
    pipeline: str
    user: str
    time: float
    about: About
    target: LastTarget
    tasks: tuple[SentTask, ...]  # needs come first

    @property
    def path(self) -> str:
        return paths.sent_path_of(self.pipeline, self.id)

    @property
    def where(self) -> str:
        return " ".join(filter(None, [self.target.orchestrator, self.target.namespace]))


class _End(Struct, frozen=True):
    state: str
    time: float


class _Sharers(Struct, frozen=True):
    pipelines: tuple[str, ...]


def write_sent(store: Store, sent: Sent) -> None:
    store.create(sent.path, json_records.encode(sent))
    if not store.is_browsable and any(task.is_shared for task in sent.tasks):
        names = tuple(sorted({*sharers(store), sent.pipeline}))
        json_records.write(store, paths.SHARERS, _Sharers(names))


def sharers(store: Store) -> tuple[str, ...]:
    """In a store that cannot be listed, the pipelines that have submitted a shared task."""
    found = json_records.read(store, paths.SHARERS, _Sharers)
    return found.pipelines if found else ()


def end_of(words: Collection[str]) -> str:
    """How a submission has ended, from where its tasks stand."""
    worst = next((word for word in ("failed", "cancelled") if word in words), None)
    return worst or ("done" if set(words) <= {"done"} else "stopped")


def end_sent(store: Store, sent: Sent, state: str) -> None:
    """Its keys may run again for another submission, and this one is over all the same."""
    with best_effort("recording a submission's end", RespotError, OSError):
        if store.is_browsable:
            store.create(
                paths.end_path_of(sent.path), json_records.encode(_End(state, time.time()))
            )


def read_sent(store: Store, pipeline: str | None, *, ended: bool) -> list[tuple[Sent, str]]:
    """Those of a pipeline, or of all, oldest first. Each has its end, if that is on record."""
    listed = _paths(store, pipeline)

    def read(path: str) -> tuple[Sent | None, str]:
        is_over = paths.end_path_of(path) in listed
        if is_over and not ended:
            return None, ""
        end = json_records.read(store, paths.end_path_of(path), _End) if is_over else None
        return json_records.read_twice(store, path, Sent), end.state if end else ""

    found = in_parallel(read, (p for p in listed if ".end." not in p), store.files_at_once)
    own = [(sent, end) for sent, end in found if sent and pipeline in (None, sent.pipeline)]
    return sorted(own, key=lambda pair: pair[0].time)


def find_sent(store: Store, pipeline: str | None, start: str) -> Sent:
    """By the start of its id. `pipeline` is only for a store that cannot be listed."""
    listed = _paths(store, None if store.is_browsable else pipeline)
    found = {p.split("-")[1][:8]: p for p in listed if f"-{start}" in p and ".end." not in p}
    if len(found) > 1:
        raise UsageError(f'"{start}" is the start of several submissions: {name_some(found)}')
    if not (found and (sent := json_records.read_twice(store, found.popitem()[1], Sent))):
        raise UsageError(f'{store.url} has no submission "{start}". See `respot submissions`.')
    return sent


def _paths(store: Store, pipeline: str | None) -> set[str]:
    if pipeline and not store.is_browsable:
        last = read_last_target(store, pipeline)
        return {paths.sent_path_of(pipeline, id) for id in (last.sent if last else ())}
    start = paths.sent_path_of(pipeline, "").removesuffix(".json") if pipeline else ""
    names = (n for n in store.names(paths.SENT) if re.fullmatch(r"\w{8}-\w{8}(\.end)?\.json", n))
    return {path for name in names if (path := f"{paths.SENT}/{name}").startswith(start)}
