"""What a pipeline did last: which key each label ran under, and where it was submitted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from respot.files.checksums import digest
from respot.store import json_records
from respot.store.api import Store


@dataclass(frozen=True)
class LastRun:
    label: str
    key: str
    before: str | None  # the key before that one
    recipe: dict[str, Any]
    variables: dict[str, str]

    def key_before(self, key: str) -> str | None:
        return self.before if self.key == key else self.key


@dataclass(frozen=True)
class LastTarget:
    orchestrator: str
    context: str | None = None
    namespace: str | None = None
    submission: str | None = None


def write_last_target(store: Store, pipeline: str, target: LastTarget) -> None:
    json_records.write(store, f"pipelines/{digest(pipeline)}.json", target)


def read_last_target(store: Store, pipeline: str) -> LastTarget | None:
    return json_records.read(store, f"pipelines/{digest(pipeline)}.json", LastTarget)


def write_last_run(store: Store, pipeline: str, last: LastRun) -> None:
    json_records.write(store, _path(pipeline, last.label), last)


def read_last_run(store: Store, pipeline: str, label: str) -> LastRun | None:
    return json_records.read(store, _path(pipeline, label), LastRun)


def _path(pipeline: str, label: str) -> str:
    return f"labels/{digest([pipeline, label])}.json"
