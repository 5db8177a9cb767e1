"""A submitted graph as reconcile reads it from the store, with no pipeline file at hand."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from json import JSONDecodeError
from typing import Any

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.version import VERSION
from respot.files.checksums import digest
from respot.store import json_records
from respot.store.api import Store
from respot.store.inputs import Input


class VersionError(RespotError):
    """A submission that this release cannot follow."""

    def __init__(self, reason: str, version: str | None) -> None:
        origin = f" from respot {version}" if version else ""
        self.version = version  # the submitter's
        self.problem = f"respot {VERSION} cannot follow a submission{origin}: {reason}"
        super().__init__(f"{self.problem}. Upgrade respot.")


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

    @property
    def version(self) -> str | None:
        """That of the submitter, for one that was read. Not every release has recorded it."""
        return self.shared.get("version")

    @functools.cached_property
    def identity(self) -> str:
        """The same whichever release submits this graph, so that a second `submit` attaches."""
        return digest(self._plain)

    @functools.cached_property
    def digest(self) -> str:
        """Its name in the store."""
        return digest(self.stored)

    @property
    def stored(self) -> dict[str, Any]:
        """An older reader digests these three fields anew, and takes more only inside `shared`."""
        more = {"version": VERSION, "identity": self.identity}
        return self._plain | {"shared": {**self.shared, **more}}

    @functools.cached_property
    def _plain(self) -> dict[str, Any]:
        tasks = [vars(task) | {"inputs": list(map(vars, task.inputs))} for task in self.steps]
        return {"orchestrator": self.orchestrator, "steps": tasks, "shared": self.shared}


@dataclass(frozen=True)
class _Header:
    shared: Mapping[str, Any]


def put_submitted(store: Store, submitted: Submitted) -> None:
    data = json_records.encode(submitted.stored)
    if store.read(path := _path(submitted.digest)) != data:
        store.upload(path, [data], len(data))


def get_submitted(store: Store, name: str) -> Submitted:
    """Reconcile creates what this says, so it must be what its own command line names."""
    data = store.read(_path(name)) or b""
    try:
        submitted = json_records.decode(Submitted, data, named=name)
    except (json_records.DigestError, JSONDecodeError, UnicodeError):
        raise RespotError(
            f"{store.url}/{_path(name)} is missing or damaged. Submit again."
        ) from None
    except ValueError as error:
        version = None
        with best_effort("reading the submitter's version", ValueError):
            version = json_records.decode(_Header, data).shared.get("version")
        raise VersionError(f"its shape has changed ({error})", version) from None
    # Worked out anew, these would miss the fields that are not known here.
    vars(submitted).update(digest=name, identity=submitted.shared.get("identity", name))
    return submitted


def _path(name: str) -> str:
    return f"submissions/{name}.json"
