"""A store made of Taskcluster's artifacts.

An attempt writes to its own run. A submitter writes the code and data to an upload run, which the
index points to, and its journal records travel in the definition of the key's next task.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from respot.base.errors import FencedError, RespotError, StoreUnavailableError
from respot.base.parallel import WORKERS, in_parallel
from respot.base.retry import Retry, once
from respot.base.units import parse_time
from respot.files.reading import Source
from respot.orchestrators.errors import RequestError
from respot.orchestrators.taskcluster.client import Client
from respot.orchestrators.taskcluster.ids import (
    artifact_prefix,
    index_namespace,
    own_run,
    timestamp,
)
from respot.orchestrators.taskcluster.store.history import History
from respot.orchestrators.taskcluster.store.run_artifacts import InlineObjects, Layer, RunArtifacts
from respot.store.api import Object, Pieces, Store
from respot.store.backends.traffic import TRAFFIC, in_order

_SUBMITTED = ("code", "data", "inputs", "submissions", "labels", "pipelines", "sent", "reuses")
_DAY = 86400
# Nothing can be deleted, so `keep` frees nothing.
_CHECKPOINT_LIFE = 30 * _DAY
_LEAST_LIFE = 180 * _DAY  # of what a new submission builds on


class Artifacts(Store):
    shares_objects = is_collected = is_browsable = False
    files_at_once = WORKERS

    def __init__(self, url: str, holder: str | None, patience: float = 0) -> None:
        """`holder` is the key that this process makes an attempt at, if it does."""
        if holder and "TASKCLUSTER_PROXY_URL" not in os.environ:
            raise RespotError(
                "the store taskcluster works only in a task with the taskclusterProxy"
            )
        self.url, self._prefix, self._holder = url, artifact_prefix(url), holder
        self._client, run = Client(), own_run()
        self._own = RunArtifacts(self._client, self._prefix, *run) if holder and run else None
        self._histories: dict[str, History] = {}
        self._pointers: dict[str, RunArtifacts | None] = {}
        self._unindexed: dict[str, RunArtifacts] = {}
        self._loose = InlineObjects({})
        self._open_run: Callable[[], RunArtifacts] | None = None
        self._expiry = functools.cache(self._expiry_of)
        self._has_written = False  # to its own run. A denial is then an outage.
        self._lock = threading.RLock()
        if holder and self._own:
            self._history(holder)

    def read(self, path: str) -> bytes | None:
        with self._errors():
            chunks = self._open(path)
            return None if chunks is None else b"".join(chunks)

    def peek(self, path: str, size: int) -> bytes:
        return next(self._read_from(path, 0), b"")[:size]

    def fetch(self, wanted: Object, retry: Retry = once) -> Pieces:
        return in_order(functools.partial(self._read_from, wanted.path), retry)

    def _read_from(self, path: str, start: int) -> Iterator[bytes]:
        with self._errors():
            if (chunks := self._open(path, start)) is None:
                raise FileNotFoundError(path)
            yield from chunks

    def names(self, prefix: str) -> list[str]:
        with self._errors():
            if (history := self._history_of(prefix)) and history.is_record(f"{prefix}/"):
                history.refresh()
                return [path.rpartition("/")[2] for path in history.newest_records()]
        folders = (found.path.rpartition("/") for found in self.walk(prefix))
        return sorted(name for folder, _, name in folders if folder == prefix)

    def folders(self, prefix: str) -> list[str]:
        raise RespotError(f"the keys in {self.url} cannot be listed, as each has tasks of its own")

    def walk(self, prefix: str) -> list[Object]:
        sizes: dict[str, int] = {}
        with self._errors():
            for layer in reversed(self._layers(prefix)):
                sizes |= {
                    p: size for p, size in layer.sizes().items() if p.startswith(f"{prefix}/")
                }
        return [Object(path, size) for path, size in sizes.items()]

    def write(self, path: str, data: bytes) -> None:
        if not _root(path) or self.read(path) != data:  # Submitting twice needs no upload run.
            self._put(path, [data], len(data))

    def create(self, path: str, data: bytes) -> bool:
        with self._lock:
            if self.read(path) is not None:
                return False
            self.write(path, data)
        return True

    def upload(
        self,
        path: str,
        chunks: Iterable[bytes],
        size: int,
        source: Source | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        self._put(path, TRAFFIC.paced(chunks), size)

    def _put(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        history = self._history_of(path)
        with self._errors():
            if root := _root(path):
                with self._lock:
                    if not self._open_run:
                        raise RespotError(f"only `submit` can store {path} in {self.url}")
                    layer = self._open_run()
                layer.put(path, chunks, size, self._expiry(layer.task, False))
                self._pointers[root] = self._unindexed[root] = layer
            elif self._own:
                is_checkpoint = path.split("/")[4:5] == ["checkpoints"]
                self._own.put(path, chunks, size, self._expiry(self._own.task, is_checkpoint))
                self._has_written = True
                if history:
                    history.wrote(path)
            elif history:
                history.keep(path, b"".join(chunks))
            else:
                self._loose.objects[path] = b"".join(chunks).decode()

    def delete(self, paths: Sequence[str]) -> None:
        """Artifacts only expire."""

    def upload_with(self, open_run: Callable[[], RunArtifacts]) -> None:
        """Become a submitter. `open_run` gives a run to write to, when one is first needed."""
        self._open_run = functools.cache(open_run)

    def publish(self) -> None:
        """Let others find what was written to the upload run, now that all of it is there."""

        def point(root: str) -> None:
            layer = self._unindexed[root]
            entry = {"taskId": layer.task, "rank": 0, "data": {"run": layer.run}}
            entry["expires"] = self._expiry(layer.task, False)
            self._client.call("index.insertTask", self._index_path(root), entry)

        in_parallel(point, list(self._unindexed))
        self._unindexed.clear()

    def unsent(self, key: str, generation: int) -> Mapping[str, str]:
        """The records for a new task of a key. They are void once another has come between."""
        history = self._histories.get(key)
        return history.unsent.objects if history and history.unsent_after == generation else {}

    def _open(self, path: str, start: int = 0) -> Iterator[bytes] | None:
        if not (history := self._history_of(path)):
            found = (layer.open(path, start) for layer in self._layers(path))
            return next((chunks for chunks in found if chunks is not None), None)
        chunks = history.open(path, start)
        if chunks is None and history.is_record(path):
            self._fence()
            history.refresh()
            return None if self._own else history.open(path)
        return chunks

    def _fence(self) -> None:
        """The queue lets a dead run write on. A cancelled one has no successor, and may save."""
        if self._own and (task := self._client.status(self._own.task)):
            run = task.runs[self._own.run]
            if run.state != "running" and run.reason != "canceled":
                raise FencedError(f"the queue has ended this run ({run.reason})")

    def _layers(self, path: str) -> Sequence[Layer]:
        if history := self._history_of(path):
            return history.layers()
        if root := _root(path):
            return [layer] if (layer := self._pointer(root)) else []
        # Notes on W&B runs belong to no key, and lie with the attempts that wrote them.
        histories = list(self._histories.values())
        return [self._loose, *(layer for history in histories for layer in history.layers())]

    def _history_of(self, path: str) -> History | None:
        top, key, *_ = [*path.split("/", 2), ""]
        return self._history(key) if top == "tasks" and key else None

    def _history(self, key: str) -> History:
        own = self._own if key == self._holder else None
        return self._histories.get(key) or self._histories.setdefault(
            key, History(self._client, self.url, key, own)
        )

    def _pointer(self, root: str) -> RunArtifacts | None:
        if root not in self._pointers:
            entry = self._client.find("index.findTask", self._index_path(root))
            needed_until = time.time() + _LEAST_LIFE
            if entry and self._open_run and parse_time(entry["expires"]) < needed_until:
                entry = None
            run = (entry["taskId"], entry["data"]["run"]) if entry else None
            self._pointers[root] = RunArtifacts(self._client, self._prefix, *run) if run else None
        return self._pointers[root]

    def _index_path(self, root: str) -> str:
        return f"{index_namespace(self.url)}.{root.replace('/', '.')}"

    def _expiry_of(self, task: str, is_checkpoint: bool) -> str:
        """The same for each write: an artifact's may be extended, but never shortened."""
        status = self._client.status(task)
        assert status
        soon = timestamp(status.deadline + _CHECKPOINT_LIFE)
        return min(status.expires, soon) if is_checkpoint else status.expires

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except RequestError as error:
            if error.may_pass or (self._has_written and error.status in (401, 403)):
                raise StoreUnavailableError(str(error)) from None
            raise


def _root(path: str) -> str:
    """For what a submitter writes, the part of its path that the index knows."""
    top, name, *_ = [*path.split("/", 2), ""]
    return f"{top}/{name.partition('.')[0]}" if top in _SUBMITTED and name else ""
