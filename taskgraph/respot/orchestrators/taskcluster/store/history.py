"""One key's objects, gathered from every run of every task in its chain. The newest run wins."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator

from respot.base.errors import RespotError
from respot.orchestrators.taskcluster.chain import TaskChain
from respot.orchestrators.taskcluster.client import Client, Status
from respot.orchestrators.taskcluster.ids import GENERATION_VARIABLE, artifact_prefix, read_scope
from respot.orchestrators.taskcluster.store.run_artifacts import InlineObjects, Layer, RunArtifacts
from respot.store.paths import journal_path

_BARE = re.compile(r"taskcluster-([\w-]{8}[Q-T][\w-]{13})")


class History:
    def __init__(self, client: Client, url: str, key: str, own: RunArtifacts | None) -> None:
        """`own` is this process's run, if it is an attempt at this key."""
        self.unsent = InlineObjects({})  # from a submitter, for the next task's definition to carry
        self.unsent_after = 0  # the length of the chain when the first was written
        self._client, self._own, self._key = client, own, key
        self._prefix, self._journal = artifact_prefix(url), f"{journal_path(key)}/"
        self._chain = TaskChain(client, url, key)
        self._known: dict[tuple[str, int], Layer] = {}
        self._layers: list[Layer] | None = None
        self._floors: dict[Layer, str] = {}
        self._lock = threading.RLock()

    def layers(self) -> list[Layer]:
        """Newest first."""
        with self._lock:
            if self._layers is None:
                self._layers = list(self._gather())[::-1]
                if len(self._chain.tasks) > self.unsent_after:  # They are sent, or void.
                    self.unsent = InlineObjects({})
            return [self.unsent, *self._layers]

    def refresh(self) -> None:
        """An attempt keeps the view that it began with."""
        with self._lock:
            if not self._own:
                self._layers = None

    def keep(self, path: str, data: bytes) -> None:
        self.layers()
        self.unsent_after = len(self._chain.tasks)
        self.unsent.objects[path] = data.decode()

    def open(self, path: str, start: int = 0) -> Iterator[bytes] | None:
        for layer in self.layers():
            if self.is_record(path):
                # A dead run may have written on, past its successor's first record.
                if (floor := self._floor(layer)) and floor <= path:
                    return layer.open(path, start)
            elif (chunks := layer.open(path, start)) is not None:
                return chunks
        return None

    def newest_records(self) -> list[str]:
        """The paths of the records in the newest run that has any."""
        for layer in self.layers():
            paths = sorted(path for path in layer.sizes() if self.is_record(path))
            if paths and not _has_content(layer, paths[-1]):
                paths.pop()
            if paths:
                self._floors[layer] = paths[0]
                return paths
        return []

    def is_record(self, path: str) -> bool:
        return path.startswith(self._journal)

    def wrote(self, path: str) -> None:
        if self._own and self.is_record(path):
            self._floors[self._own] = min(path, self._floors.get(self._own, path))

    def _floor(self, layer: Layer) -> str | None:
        if layer not in self._floors:
            first = min((path for path in layer.sizes() if self.is_record(path)), default=None)
            if first is None or not _has_content(layer, first):
                return None
            self._floors[layer] = first
        return self._floors[layer]

    def _gather(self) -> Iterator[Layer]:
        for task in self._tasks():
            if (task.id, -1) not in self._known:
                self._known[task.id, -1] = self._carried(task)
            yield self._known[task.id, -1]
            for number, run in enumerate(task.runs):
                if self._own and (task.id, number) == (self._own.task, self._own.run):
                    yield self._own
                    return
                if run.started:
                    fresh = RunArtifacts(self._client, self._prefix, task.id, number)
                    layer = self._known.setdefault((task.id, number), fresh)
                    assert isinstance(layer, RunArtifacts)
                    may_write = run.state == "running" or run.reason == "canceled"
                    layer.has_ended = bool(self._own) or not may_write
                    yield layer
        if self._own:
            raise RespotError(f"the task {self._own.task} was not made by respot for {self._key}")

    def _tasks(self) -> list[Status]:
        """A bare `exec` has its own task's runs, and no chain."""
        bare = match[1] if (match := _BARE.fullmatch(self._key)) else None
        if self._own and GENERATION_VARIABLE not in os.environ:
            bare = self._own.task
        if bare is None:
            return self._chain.refresh().tasks
        return [task] if (task := self._client.status(bare)) else []

    def _carried(self, task: Status) -> InlineObjects:
        if task not in self._chain.tasks:
            return InlineObjects({})
        definition = self._client.call("queue.task", task.id)
        # Anyone can work out a chain's ids. Only one who has this scope can put it in a task.
        if (scope := read_scope(self._prefix)) not in definition["scopes"]:
            raise RespotError(
                f"the task {task.id} has the id that {self._key} would have, but not the scope "
                f"{scope}. Its artifacts are not trusted. Use another store."
            )
        return InlineObjects(definition["extra"].get("respot", {}).get("objects", {}))


def _has_content(layer: Layer, path: str) -> bool:
    chunks = layer.open(path)
    return chunks is not None and bool(b"".join(chunks))
