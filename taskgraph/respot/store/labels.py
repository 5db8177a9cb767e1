"""Which key a label last ran under, and what that key was made from."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from respot.files import digest
from respot.store.objects import Store


@dataclass(frozen=True)
class LastRun:
    label: str
    key: str
    before: str | None  # the key before that one
    recipe: dict[str, Any]
    variables: dict[str, str]

    def key_before(self, key: str) -> str | None:
        return self.before if self.key == key else self.key


def write_last_run(store: Store, pipeline: str, last: LastRun) -> None:
    store.write(_path(pipeline, last.label), json.dumps(asdict(last), indent=1).encode())


def read_last_run(store: Store, pipeline: str, label: str) -> LastRun | None:
    try:
        return LastRun(**json.loads(store.read(_path(pipeline, label)) or b""))
    except (ValueError, TypeError):
        return None


def _path(pipeline: str, label: str) -> str:
    return f"labels/{digest([pipeline, label])}.json"
