"""A run for a submitter's artifacts. Only a claimed run takes any, so a laptop claims one."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.orchestrators.errors import RequestError
from respot.orchestrators.taskcluster.client import Client
from respot.orchestrators.taskcluster.definitions import HOUR, KEPT, Definition
from respot.orchestrators.taskcluster.ids import (
    artifact_prefix,
    index_namespace,
    own_run,
    task_id,
    timestamp,
)
from respot.orchestrators.taskcluster.scopes import scopes_to_create
from respot.orchestrators.taskcluster.store.artifacts import Artifacts
from respot.orchestrators.taskcluster.store.run_artifacts import RunArtifacts
from respot.settings.taskcluster import Taskcluster

_WORKER = {"workerGroup": "respot", "workerId": "upload"}
_RECLAIM = 300


@contextmanager
def uploading(store: Artifacts, client: Client, block: Taskcluster) -> Iterator[None]:
    """Let the store take a submitter's writes. They can be found once the block has ended."""
    prefix = artifact_prefix(store.url)
    with ExitStack() as stack:
        if run := own_run():  # A decision task has one already.
            store.upload_with(lambda: RunArtifacts(client, prefix, *run))
        else:
            store.upload_with(lambda: stack.enter_context(_claimed(client, prefix, block)))
        yield
        store.publish()


def scopes_to_upload(store: str, block: Taskcluster) -> set[str]:
    scopes = {f"index:insert-task:{index_namespace(store)}.*"}
    if not own_run():
        scopes |= scopes_to_create(_definition(block))
        scopes |= {f"queue:claim-work:{_queue(block)}", "queue:worker-id:respot/upload"}
    return scopes


@contextmanager
def _claimed(client: Client, prefix: str, block: Taskcluster) -> Iterator[RunArtifacts]:
    client.call("queue.createTask", task_id(os.urandom(16).hex()), _definition(block))
    # It may be another submitter's, which serves as well.
    claims = (
        client.call("queue.claimWork", _queue(block), _WORKER | {"tasks": 1}) for _ in range(3)
    )
    if not (claim := next((task for reply in claims for task in reply["tasks"]), None)):
        raise RespotError(f"cannot claim a task of {_queue(block)}. It must have no workers.")
    layer = RunArtifacts(
        Client(claim["credentials"]), prefix, claim["status"]["taskId"], claim["runId"]
    )
    layer.reader, done = client, threading.Event()

    def reclaim() -> None:
        while not done.wait(_RECLAIM):
            with best_effort("renewing the claim of the upload task", RequestError):
                renewed = layer.writer.call("queue.reclaimTask", layer.task, layer.run)
                layer.writer = Client(renewed["credentials"])

    threading.Thread(target=reclaim, daemon=True).start()
    try:
        yield layer
    finally:
        done.set()
        with best_effort("ending the upload task, which is readable anyway", RequestError):
            layer.writer.call("queue.reportCompleted", layer.task, layer.run)


def _queue(block: Taskcluster) -> str:
    return f"{str(block.control_queue or block.queue).partition('/')[0]}/respot-upload"


def _definition(block: Taskcluster) -> Definition:
    now = time.time()
    about = {"name": "respot upload", "description": "Holds a pipeline's code and data."}
    return {
        "taskQueueId": _queue(block),
        "schedulerId": block.scheduler_id,
        "created": timestamp(now),
        "deadline": timestamp(now + 24 * HOUR),
        "expires": timestamp(now + KEPT),
        "retries": 0,
        "scopes": [],
        "payload": {},
        "metadata": about | {"owner": block.owner, "source": block.source},
    }
