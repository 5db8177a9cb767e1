"""A `.taskcluster.yml` whose decision task submits the pipeline."""

from __future__ import annotations

import shlex

from respot.base.addresses import ARTIFACTS, is_bucket
from respot.orchestrators.api import CiFile
from respot.orchestrators.taskcluster.definitions import image_of, respot_command
from respot.pipeline.graph import Graph
from respot.rendering.templates import render_template


def _render(graph: Graph, pipeline_file: str, orchestrator: str) -> str:
    task = next(iter(graph.tasks.values()))
    block = task.settings.taskcluster
    if not (queue := block.control_queue or block.queue):
        raise task.place.error('a decision task needs "taskcluster.control_queue" to run on')
    store = graph.store if is_bucket(graph.store) else ARTIFACTS
    arguments = ["submit", pipeline_file, f"--to={orchestrator}"]
    image = block.control_image or image_of(task, store)
    return render_template(
        "taskcluster/decision.yml.j2",
        taskcluster=block,
        queue=queue,
        image=image,
        store=store,
        # It leaves its own folder, so it fetches a bundle as a container does.
        submit=shlex.join(respot_command(block, True, arguments)),
    )


_NEXT = "`respot check{file} --on taskcluster` names the scopes that it takes."
decision_file = CiFile(".taskcluster.yml", _render, ["taskcluster"], _NEXT)
