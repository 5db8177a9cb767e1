"""An `image` that is an artifact: of an indexed task, or of a need.

A worker fetches it by a task's id and a name. So the need puts that file of its output among the
artifacts of the run that completes it.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from respot.base.errors import RespotError
from respot.base.retry import Retry
from respot.files.reading import read_chunks
from respot.orchestrators.taskcluster.client import Client, Status
from respot.orchestrators.taskcluster.ids import image_prefix, own_run
from respot.orchestrators.taskcluster.store.run_artifacts import PIECE, RunArtifacts
from respot.store.inputs.sources import Input, resolve
from respot.store.journal import Journal


def publish(journal: Journal, path: str, retry: Retry) -> None:
    store, client, run = journal.store, Client(), own_run()
    if not (run and (status := retry(lambda: client.status(run[0])))):
        raise RespotError("--publish works only in a Taskcluster task with the taskclusterProxy")
    wanted = Input("image", journal.key, [path])
    source = retry(lambda: resolve(store, wanted, lambda _: journal.state()))
    with tempfile.TemporaryDirectory(prefix="respot-") as folder:
        source.fetch(Path(folder), lambda _: None, retry)
        if not (file := Path(folder, path)).is_file() or (size := file.stat().st_size) > PIECE:
            raise RespotError(f"the image {path} must be one file, of at most {PIECE >> 30} GiB")
        artifacts = RunArtifacts(client, image_prefix(store.url), *run)
        retry(lambda: artifacts.put(path, read_chunks(file), size, status.expires))


def has_published(client: Client, store: str, task: Status | None, path: str) -> bool:
    if not task or task.state != "completed":
        return False
    return path in RunArtifacts(client, image_prefix(store), task.id, len(task.runs) - 1).sizes()
