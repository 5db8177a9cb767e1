"""Which of a pipeline's tasks stand on a finished key in place of their own."""

from __future__ import annotations

import re
from collections.abc import Mapping

from msgspec import Struct

from respot.base.parallel import in_parallel
from respot.store import json_records, paths
from respot.store.api import Store


class Reuse(Struct, frozen=True):
    label: str
    key: str
    terms: str  # on which it holds. With none, it holds only while the pipeline file says so.
    time: float  # when a submission last had it


class Reuses(Struct, frozen=True):
    pipeline: str
    tasks: dict[str, Reuse]  # by their own keys


def read_reuses(store: Store, pipeline: str) -> Mapping[str, Reuse]:
    found = json_records.read_twice(store, paths.reuses_path(pipeline), Reuses)
    return found.tasks if found else {}


def write_reuses(store: Store, pipeline: str, tasks: dict[str, Reuse]) -> None:
    json_records.write(store, paths.reuses_path(pipeline), Reuses(pipeline, tasks))


def reused_by(store: Store) -> dict[str, list[str]]:
    """For each key that is reused, the labels of the tasks that stand on it."""
    names = store.names(paths.REUSES) if store.is_browsable else []
    own = [f"{paths.REUSES}/{name}" for name in names if re.fullmatch(r"\w{32}\.json", name)]
    labels: dict[str, dict[str, None]] = {}
    for found in in_parallel(lambda path: json_records.read(store, path, Reuses), own):
        for reuse in found.tasks.values() if found else ():
            labels.setdefault(reuse.key, {})[reuse.label] = None
    return {key: list(found) for key, found in labels.items()}
