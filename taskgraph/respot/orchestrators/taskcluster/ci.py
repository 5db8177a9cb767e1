"""A `.taskcluster.yml` whose decision task submits the pipeline."""

from __future__ import annotations

import shlex

from respot.base.addresses import ARTIFACTS, is_bucket
from respot.orchestrators.api import CiFile
from respot.orchestrators.taskcluster.definitions import respot_command
from respot.pipeline.graph import Graph
from respot.rendering.templates import render_template


def _render(graph: Graph, pipeline_file: str) -> str:
    task = next(iter(graph.tasks.values()))
    block = task.settings.taskcluster
    if not (queue := block.control_queue or block.queue):
        raise task.place.error('a decision task needs "taskcluster.control_queue" to run on')
    store = graph.store if is_bucket(graph.store) else ARTIFACTS
    arguments = ["submit", pipeline_file, "--to=taskcluster"]
    return render_template(
        "taskcluster/decision.yml.j2",
        taskcluster=block,
        queue=queue,
        image=block.control_image or task.settings.image,
        store=store,
        submit=shlex.join(respot_command(block.install, arguments)),
    )


_QUEUES = "taskcluster: {queue: proj-example/spot, control_queue: proj-example/ci}"
decision_file = CiFile(".taskcluster.yml", _QUEUES, _render)
