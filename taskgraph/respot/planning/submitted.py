"""A submitted graph as reconcile reads it from the store, with no pipeline file at hand."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from respot.base.errors import RespotError
from respot.files.checksums import digest
from respot.store.api import Store
from respot.store.inputs import Input


@dataclass(frozen=True)
class SubmittedTask:
    """A task, with all that its orchestrator needs to start it."""

    label: str
    key: str
    needs: Sequence[str]  # labels
    inputs: Sequence[Input]
    retries: int
    definition: Mapping[str, Any]


@dataclass(frozen=True)
class Submitted:
    orchestrator: str
    steps: Sequence[SubmittedTask]  # needs come first
    shared: Mapping[str, Any]  # the orchestrator's own settings

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        steps = [vars(step) | {"inputs": list(map(vars, step.inputs))} for step in self.steps]
        return {"orchestrator": self.orchestrator, "steps": steps, "shared": self.shared}

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.plain)


def put_submitted(store: Store, submitted: Submitted) -> None:
    data = json.dumps(submitted.plain, separators=(",", ":")).encode()
    if store.read(path := _path(submitted.digest)) != data:
        store.upload(path, [data], len(data))


def get_submitted(store: Store, name: str) -> Submitted:
    """Reconcile creates what this says, so it must be what its own command line names."""
    try:
        values = json.loads(store.read(_path(name)) or b"")
    except ValueError:
        values = None
    if digest(values) != name:
        raise RespotError(f"{store.url}/{_path(name)} is missing or damaged. Submit again.")
    steps = [
        SubmittedTask(**s | {"inputs": [Input(**i) for i in s["inputs"]]}) for s in values["steps"]
    ]
    return Submitted(values["orchestrator"], steps, values["shared"])


def _path(name: str) -> str:
    return f"submissions/{name}.json"
