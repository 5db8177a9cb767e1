"""A submitted graph as reconcile reads it from the store, with no pipeline file at hand."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from json import JSONDecodeError
from typing import Any

from msgspec import Struct

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.version import VERSION
from respot.files.checksums import digest
from respot.journal.retries import Policy
from respot.store import json_records
from respot.store.api import Store
from respot.store.inputs.sources import Input
from respot.store.paths import submission_path
from respot.store.rereading import agreed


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

    @property
    def optional(self) -> Sequence[str]:
        """Of its needs."""
        return list(self.definition.get("optional", ()))

    @property
    def limits(self) -> Mapping[str, int]:
        return dict(self.definition.get("limits", {}))

    @property
    def policy(self) -> Policy:
        return Policy(self.retries, retry_on=self.definition.get("retry_on", ()))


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
    def digest(self) -> str:
        return digest(self.plain)

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        """An older reader digests these three fields anew, and takes more only inside `shared`."""
        tasks = [
            vars(task) | {"inputs": [item.plain for item in task.inputs]} for task in self.steps
        ]
        shared = {"version": VERSION, **self.shared}
        return {"orchestrator": self.orchestrator, "steps": tasks, "shared": shared}


class _Header(Struct, frozen=True):
    shared: Mapping[str, Any]


def put_submitted(store: Store, submitted: Submitted) -> None:
    data = json_records.encode(submitted.plain)
    if store.read(path := submission_path(submitted.digest)) != data:
        store.upload(path, [data], len(data))


def get_submitted(store: Store, name: str) -> Submitted:
    """Reconcile creates what this says, so it must be what its own command line names."""
    path = submission_path(name)
    data = agreed(lambda: store.read(path), store.read(path)) or b""
    try:
        submitted = json_records.decode(Submitted, data, named=name)
    except (json_records.DigestError, JSONDecodeError, UnicodeError):
        raise RespotError(f"{store.url}/{path} is missing or damaged. Submit again.") from None
    except ValueError as error:
        version = None
        with best_effort("reading the submitter's version", ValueError):
            version = json_records.decode(_Header, data).shared.get("version")
        raise VersionError(f"its shape has changed ({error})", version) from None
    vars(submitted)["digest"] = name  # Worked out anew, it would miss the unknown fields.
    return submitted
