"""Tasks as Taskcluster task definitions."""

from __future__ import annotations

import base64
import json
import math
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone

from respot.files import digest
from respot.journal.verdict import Exit
from respot.orchestrators.submission import Submission
from respot.pipeline.graph import Task
from respot.rendering import render_template

# The queue allows five days by its own clock.
_DEADLINE = timedelta(days=4, hours=20)
_MOST_DEPENDENCIES = 10_000


def render(submission: Submission, tasks: Sequence[Task]) -> str:
    """A JSON object of definitions by task id, with dependencies first."""
    graph, now = submission.graph, datetime.now(timezone.utc)
    ids = {task.label: task_id(graph.store, task.key) for task in tasks}
    shared = {
        "pipeline": graph.name,
        "group": task_id(graph.store, *ids.values()),
        "created": _timestamp(now),
        "deadline": _timestamp(now + _DEADLINE),
        "exit": Exit,
    }
    definitions = {ids[task.label]: _definition(submission, task, ids, shared) for task in tasks}
    return json.dumps(definitions, indent=2) + "\n"


def task_id(*parts: str) -> str:
    """A repeatable version 4 UUID, as the queue wants. A clear top bit keeps "-" off the front."""
    number = int(digest(parts), 16) & ~(1 << 127)
    return base64.urlsafe_b64encode(uuid.UUID(int=number, version=4).bytes).decode().rstrip("=")


def _definition(
    submission: Submission, task: Task, ids: Mapping[str, str], shared: Mapping[str, object]
) -> object:
    block = task.settings.taskcluster
    dependencies = [ids[need.label] for need in task.needs if need.label in ids]
    if not block.queue:
        raise task.place.error(
            f'task "{task.name}" needs "taskcluster.queue" to run on Taskcluster'
        )
    if block.max_run_time <= 2 * task.settings.grace:
        raise task.place.error(
            f'task "{task.name}": "taskcluster.max_run_time" must be over twice its "grace"'
        )
    if len(dependencies) > _MOST_DEPENDENCIES:
        raise task.place.error(
            f'task "{task.label}" has {len(dependencies):,} needs; the queue allows 10,000'
        )
    # The worker's task folder has a new name on each run, and trainers remember their paths.
    workdir = f"/tmp/respot-{task.key}"
    # The worker kills a task at maxRunTime with no warning, and never reruns it.
    time_limit = block.max_run_time - task.settings.grace
    text = render_template(
        "taskcluster/task.json.j2",
        **shared,
        task=task,
        settings=task.settings,
        dependencies=dependencies,
        command=["respot", *submission.exec_arguments(task, workdir, time_limit=time_limit)],
        max_run_time=math.ceil(block.max_run_time),
    )
    return json.loads(text)


def _timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
