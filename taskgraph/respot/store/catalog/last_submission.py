"""What a pipeline did last: which key each label ran under, and where it was submitted."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from respot.store import json_records, paths
from respot.store.api import Store


class LastRun(Struct, frozen=True):
    label: str
    key: str
    before: str | None  # the key before that one
    recipe: dict[str, Any]
    variables: dict[str, str]
    pipeline: str = ""  # where its recipe does not say
    finished: LastRun | None = None  # the last one before it that did

    def key_before(self, key: str) -> str | None:
        return self.before if self.key == key else self.key


class LastTarget(Struct, frozen=True):
    orchestrator: str
    context: str | None = None
    namespace: str | None = None
    submission: str | None = None
    earlier: tuple[str, ...] = ()  # other submissions that were still at work
    account: int | None = None  # the user id that has the jobs, on Slurm
    sent: tuple[str, ...] = ()  # the ids of the last submissions, in a store that cannot be listed

    @property
    def submissions(self) -> list[str]:
        return [*self.earlier, *filter(None, [self.submission])]


def write_last_target(store: Store, pipeline: str, target: LastTarget) -> None:
    json_records.write(store, paths.pipeline_path(pipeline), target)


def read_last_target(store: Store, pipeline: str) -> LastTarget | None:
    return json_records.read(store, paths.pipeline_path(pipeline), LastTarget)


def write_last_run(store: Store, pipeline: str, last: LastRun) -> None:
    json_records.write(store, paths.label_path(pipeline, last.label), last)


def read_last_run(store: Store, pipeline: str, label: str) -> LastRun | None:
    return json_records.read(store, paths.label_path(pipeline, label), LastRun)
