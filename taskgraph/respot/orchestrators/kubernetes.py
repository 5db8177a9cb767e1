"""Tasks as Kubernetes Jobs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from respot.journal.verdict import Exit
from respot.orchestrators.submission import Submission
from respot.pipeline.graph import Task
from respot.pipeline.keys import slug
from respot.pipeline.schema import Resources
from respot.rendering import render_template

_WORKDIR = "/respot"


def render(submission: Submission, tasks: Sequence[Task]) -> str:
    """One YAML document a task."""
    return "".join(f"---\n{_job(submission, task)}" for task in tasks)


def _job(submission: Submission, task: Task) -> str:
    settings = task.settings
    if not settings.image:
        raise task.place.error(
            f'task "{task.name}" needs an "image" to run on Kubernetes. Set one under "defaults".'
        )
    if settings.secrets and not settings.kubernetes.secret:
        raise task.place.error(
            f'task "{task.name}" has secrets, so "kubernetes.secret" must name the Secret with them'
        )
    arguments = submission.exec_arguments(task, _WORKDIR)
    return render_template(
        "kubernetes/job.yaml.j2",
        task=task,
        settings=settings,
        pipeline=submission.graph.name,
        pipeline_slug=slug(submission.graph.name),
        needs=list(dict.fromkeys(need.path.partition("/")[0] for need in task.needs)),
        # The kubelet expands $(NAME), and turns $$ into $.
        arguments=[argument.replace("$", "$$") for argument in arguments],
        workdir=_WORKDIR,
        grace=math.ceil(settings.grace),
        resources=_resources(settings.resources),
        exit=Exit,
    )


def _resources(wanted: Resources) -> dict[str, dict[str, str | int]]:
    """Requests, and limits for devices, which Kubernetes grants no other way."""
    shares = {"cpu": wanted.cpu, "memory": wanted.memory, "ephemeral-storage": wanted.disk}
    devices = {"nvidia.com/gpu": wanted.gpu, "google.com/tpu": wanted.tpu}
    return {
        "requests": {name: amount for name, amount in shares.items() if amount},
        "limits": {name: count for name, count in devices.items() if count},
    }
