"""What a pipeline did last: which key each label ran under, and where it was submitted."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from respot.files.checksums import digest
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


def write_last_target(store: Store, pipeline: str, where: LastTarget) -> None:
    store.write(f"pipelines/{digest(pipeline)}.json", json.dumps(asdict(where)).encode())


def read_last_target(store: Store, pipeline: str) -> LastTarget | None:
    try:
        return LastTarget(**json.loads(store.read(f"pipelines/{digest(pipeline)}.json") or b""))
    except (ValueError, TypeError):
        return None


def write_last_run(store: Store, pipeline: str, last: LastRun) -> None:
    store.write(_path(pipeline, last.label), json.dumps(asdict(last), indent=1).encode())


def read_last_run(store: Store, pipeline: str, label: str) -> LastRun | None:
    try:
        return LastRun(**json.loads(store.read(_path(pipeline, label)) or b""))
    except (ValueError, TypeError):
        return None


def _path(pipeline: str, label: str) -> str:
    return f"labels/{digest([pipeline, label])}.json"
