"""Tasks as Taskcluster definitions. They get their ids and dates only when they are made."""

from __future__ import annotations

import functools
import json
import math
import shlex
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from respot.base.addresses import is_artifacts
from respot.base.errors import UsageError
from respot.journal.retries import MOVE_AFTER, Exit
from respot.orchestrators.installing import APART
from respot.orchestrators.limits import lanes_of
from respot.orchestrators.secrets import reconciles_secrets
from respot.orchestrators.taskcluster.ids import (
    GENERATION_VARIABLE,
    chain_id,
    image_prefix,
    task_id,
    timestamp,
)
from respot.orchestrators.taskcluster.scopes import held_form, scopes_to_create, store_scopes
from respot.pipeline.graph import Task
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted, SubmittedTask
from respot.rendering.templates import render_template
from respot.settings.taskcluster import Taskcluster

Definition = dict[str, Any]

HOUR = 3600
# The queue allows five days by its own clock, and a follow-up has to outlive its task.
LIFE, FOLLOW_UP_LIFE = 116 * HOUR, 119 * HOUR
KEPT = 365 * 24 * HOUR
_MOST_DEPENDENCIES = 10_000
_LARGEST_BODY = 9_000_000
BUNDLE = "respot-bundle"  # in a task's folder
_FETCH = (
    'tools=$(mktemp -d); { curl -fsSL "$0" || wget -qO- "$0"; } | tar -xzC "$tools" || exit 69; '
    'exec "$tools/respot/bin/respot" "$@"'
)
_INSTALL = 'tools=$(mktemp -d); {} {} || exit 69; exec "$tools/bin/python" -I -m respot "$@"'


def render(submission: Submission, tasks: Sequence[Task]) -> tuple[Submitted, str]:
    """A JSON object of first tasks by id, with dependencies first."""
    submitted, now = define(submission, tasks), time.time()
    store, shared = submission.graph.store, submitted.shared
    ids = {task.label: chain_id(store, task.key, 0) for task in submitted.steps}
    made, ahead = {}, ahead_in_lanes(submitted.steps)
    for task in submitted.steps:
        own, after = ids[task.label], [ids[label] for label in ahead[task.label].values()]
        needs = [ids[need] for need in task.needs if need in ids]
        definition = task.definition["task"]
        if key := task.definition.get("image_of"):
            definition = with_image(definition, chain_id(store, key, 0))
        definition = stamped(definition, own, 0, [*needs, *after], shared["group"], now)
        made[own] = with_extra(definition, {"after": after}) if after else definition
        if shared["follow_up"]:
            made[follow_up_id(submitted, own)] = follow_up(
                submitted, task.key, own, now + LIFE, now
            )
    indent = 2 if len(made) <= 1000 else None  # Indenting is done in Python, and slowly.
    lines = (f"{json.dumps(name)}: {json.dumps(made[name], indent=indent)}" for name in made)
    return submitted, "{\n" + ",\n".join(lines) + "\n}\n"


def define(
    submission: Submission,
    tasks: Sequence[Task],
    group: str | None = None,
    scheduler: str | None = None,
    held: Callable[[], Sequence[str]] = tuple,
) -> Submitted:
    """A decision task passes its own group, and that group's scheduler id.

    `held` gives its scopes. It is asked last, so that a fault in the file shows with no deployment.
    """
    for task in tasks:
        _check(task)
    if not scheduler:
        if len(schedulers := {task.settings.taskcluster.scheduler_id for task in tasks}) > 1:
            raise UsageError('the tasks of one group must have one "taskcluster.scheduler_id"')
        [scheduler] = schedulers
    group = group or task_id(submission.graph.store, *(task.key for task in tasks))
    graph, images = submission.graph, images_built(submission.graph.tasks.values())
    lanes = lanes_of(graph, (task for task in tasks if not task.own_key))

    def definition_of(task: Task) -> Definition:
        settings, block = task.settings, task.settings.taskcluster
        can_move = bool(settings.spot == "prefer" and block.on_demand_queue)
        make = functools.partial(_task, submission, task, scheduler, images.get(task.label, ()))
        own = {
            "task": make(settings.spot != "never", can_move),
            "on_demand": can_move and make(False, False),
            "lanes": lanes.get(task.label),
            "image_of": task.image and task.image.need and graph.tasks[task.image.need].key,
            "publishes": task.label in images,
        }
        return {name: value for name, value in own.items() if value} | {"grace": settings.grace}

    defined = submission.steps(tasks, definition_of)
    after = _follow_up(submission, tasks, variants(defined), scheduler, group, held())
    return Submitted("taskcluster", defined, {"group": group, "follow_up": after})


def images_built(tasks: Iterable[Task]) -> dict[str, tuple[str, ...]]:
    """By label, the files of its output that are these tasks' images."""
    found: dict[str, tuple[str, ...]] = {}
    for image in dict.fromkeys(task.image for task in tasks):
        if image and image.need:
            found[image.need] = (*found.get(image.need, ()), image.path)
    return found


def image_of(task: Task, store: str) -> str | Definition | None:
    """As a payload has it. One that a need builds lacks the id of that task."""
    if not (image := task.image):
        return task.settings.image
    if image.namespace:
        return {"type": "indexed-image", "namespace": image.namespace, "path": image.path}
    return {"type": "task-image", "path": f"{image_prefix(store)}/{image.path}"}


def with_image(definition: Definition, builder: str) -> Definition:
    """A worker takes an artifact only from one of the task's dependencies."""
    payload, needs = definition["payload"], [*definition.get("dependencies", ()), builder]
    payload = payload | {"image": payload["image"] | {"taskId": builder}}
    return definition | {"payload": payload, "dependencies": needs}


def with_extra(definition: Definition, own: Definition) -> Definition:
    return definition | {"extra": definition.get("extra", {}) | {"respot": own}}


def ahead_in_lanes(tasks: Sequence[SubmittedTask]) -> dict[str, dict[str, str]]:
    """By label and lane, the label of the task just ahead of it."""
    ahead, last = {}, dict[str, str]()
    for task in tasks:
        lanes = task.definition.get("lanes", ())
        ahead[task.label] = {lane: last[lane] for lane in lanes if lane in last}
        last |= dict.fromkeys(lanes, task.label)
    return ahead


def secrets_of(block: Taskcluster, names: Iterable[str]) -> tuple[str, ...]:
    """As `--secret` takes them."""
    fields = block.secret_fields
    return tuple(f"{name}={fields[name]}" if name in fields else name for name in names)


def variants(tasks: Sequence[SubmittedTask]) -> list[Definition]:
    """Each task's definition, and that for on-demand machines where it has one."""
    return [t.definition[n] for t in tasks for n in ("task", "on_demand") if n in t.definition]


def stamped(
    definition: Definition, own: str, generation: int, needs: Sequence[str], group: str, now: float
) -> Definition:
    payload = definition["payload"]
    scopes = definition["scopes"]
    return definition | {
        "taskGroupId": group,
        "dependencies": list(dict.fromkeys([*definition.get("dependencies", ()), *needs])),
        "created": timestamp(now),
        "deadline": timestamp(now + LIFE),
        "expires": timestamp(now + KEPT),
        "scopes": scopes if "queue:status:*" in scopes else [*scopes, f"queue:status:{own}"],
        "payload": payload | {"env": payload["env"] | {GENERATION_VARIABLE: str(generation)}},
    }


def follow_up_id(submitted: Submitted, task: str) -> str:
    """Each graph has its own, as another may have other dependants of the same task."""
    return task_id("follow-up", submitted.digest, task)


def follow_up(submitted: Submitted, key: str, task: str, deadline: float, now: float) -> Definition:
    definition: Definition = submitted.shared["follow_up"]
    payload, words = definition["payload"], [f"--submission={submitted.digest}", f"--after={key}"]
    is_docker = "image" in payload
    command = [*payload["command"], *words] if is_docker else [[*payload["command"][0], *words]]
    return definition | {
        "taskGroupId": submitted.shared["group"],
        "dependencies": [task],
        "created": timestamp(now),
        "deadline": timestamp(max(deadline, now) + FOLLOW_UP_LIFE - LIFE),
        "metadata": definition["metadata"] | {"name": f"follow-up of {key}"},
        "payload": payload | {"command": command},
    }


def respot_command(block: Taskcluster, has_image: bool, arguments: Sequence[str]) -> list[str]:
    """With no image, the worker itself fetches a bundle, and keeps it for the next task."""
    if block.runtime and not has_image:
        return [f"{BUNDLE}/respot/bin/respot", *arguments]
    if block.runtime:
        return ["sh", "-ec", _FETCH, block.runtime, *arguments]
    if block.install:
        return [
            "sh",
            "-ec",
            _INSTALL.format(APART, shlex.join(block.install)),
            "respot",
            *arguments,
        ]
    return ["respot", *arguments]


def _check(task: Task) -> None:
    settings, block = task.settings, task.settings.taskcluster
    problem = ""
    if not block.queue:
        problem = 'needs "taskcluster.queue" to run on Taskcluster'
    elif block.max_run_time <= 2 * settings.grace:
        problem = 'needs a "taskcluster.max_run_time" of over twice its "grace"'
    elif settings.secrets and not block.secret:
        problem = 'has secrets, so "taskcluster.secret" must name the secret with them'
    elif settings.nodes > 1:
        problem = 'has several "nodes", which Taskcluster cannot start together'
    elif len(task.needs) > _MOST_DEPENDENCIES:
        problem = f"has {len(task.needs):,} needs, and the queue allows 10,000. Join them in stages"
    elif len(block.routes) + bool(block.index) > 64:
        problem = "has over 64 routes, which is all that the queue allows"
    if problem:
        raise task.place.error(f'task "{task.name}" {problem}')


def _task(
    submission: Submission,
    task: Task,
    scheduler: str,
    images: tuple[str, ...],
    spot: bool,
    can_move: bool,
) -> Definition:
    settings, block = task.settings, task.settings.taskcluster
    # The worker kills a task at maxRunTime with no warning. Its clock starts before ours.
    is_fetched = block.install or block.runtime
    head_start = settings.grace + (min(300, block.max_run_time / 10) if is_fetched else 0)
    queue = block.queue if spot else block.on_demand_queue or block.queue
    secret = block.secret if settings.secrets else None
    arguments = submission.exec_arguments(
        task,
        f"/tmp/respot-{task.key}",  # The worker's own folder has a new name on each run.
        time_limit=block.max_run_time - head_start,
        taskcluster_secret=secret,
        secrets=secrets_of(block, settings.secrets),
        publish=images,
        move_after=MOVE_AFTER if can_move else None,
    )
    scopes = [*store_scopes(submission.graph.store), *[f"secrets:get:{secret}"] * bool(secret)]
    routes = [*block.routes, *[f"index.{block.index}.{task.key}"] * bool(block.index)]
    image = image_of(task, submission.graph.store)
    scopes += _scopes_for(image)
    if image and settings.resources.shm:
        scopes.append(f"docker-worker:capability:device:hostSharedMemory:{queue}")
    return _rendered(
        "taskcluster/task.json.j2",
        submission.own_template(task, block.template),
        task,
        pipeline=submission.graph.name,
        scheduler=scheduler,
        spot=spot,
        queue=queue,
        image=image,
        scopes=list(dict.fromkeys([*scopes, *block.scopes])),
        routes=list(dict.fromkeys(routes)),
        command=respot_command(block, bool(image), arguments),
        holds=submission.hold_on_failure or settings.hold_on_failure,
        max_run_time=math.ceil(block.max_run_time),
    )


def _follow_up(
    submission: Submission,
    tasks: Sequence[Task],
    made: Sequence[Definition],
    scheduler: str,
    group: str,
    held: Sequence[str],
) -> Definition | None:
    """It reaches the store as the first task does. It may create all that a submitter does."""
    task, store = tasks[0], submission.graph.store
    block = task.settings.taskcluster
    if not block.control_queue:
        return None
    shared = reconciles_secrets(tasks, lambda settings: settings.taskcluster.secret)
    if is_artifacts(store):  # It takes no secret to reach those.
        shared = [name for name in shared if any(name in t.settings.notify.to for t in tasks)]
    arguments = ["reconcile", f"--store={store}"]
    if shared:
        arguments += [f"--taskcluster-secret={block.secret}"]
        arguments += (f"--secret={name}" for name in secrets_of(block, shared))
    image = block.control_image or image_of(task, store)
    own = {
        "taskQueueId": block.control_queue,
        "schedulerId": scheduler,
        "scopes": _scopes_for(image),
    }
    scopes = {scope for definition in (*made, own) for scope in scopes_to_create(definition)}
    for index in {t.settings.taskcluster.index for t in tasks} - {None}:
        routes = f"queue:route:index.{index}."
        scopes = {scope for scope in scopes if not scope.startswith(routes)} | {f"{routes}*"}
    scopes |= {"queue:status:*", "queue:get-task:*", f"queue:cancel-task:{scheduler}/{group}/*"}
    return _rendered(
        "taskcluster/follow-up.json.j2",
        None,
        task,
        pipeline=submission.graph.name,
        scheduler=scheduler,
        queue=block.control_queue,
        image=image,
        scopes=sorted({held_form(scope, held) or scope for scope in scopes}),
        routes=[],
        command=respot_command(block, bool(image), arguments),
        holds=False,
        max_run_time=HOUR,
    )


def _scopes_for(image: str | Definition | None) -> list[str]:
    path = image["path"] if isinstance(image, dict) else "public/"
    return [] if path.startswith("public/") else [f"queue:get-artifact:{path}"]


def _rendered(name: str, own: Path | None, task: Task, **context: object) -> Definition:
    settings = task.settings
    context |= {"task": task, "settings": settings, "taskcluster": settings.taskcluster}
    text = render_template(name, own, exit=Exit, bundle=BUNDLE, **context)
    if len(text) > _LARGEST_BODY:
        raise task.place.error(f'task "{task.label}" is {len(text):,} bytes; the queue takes 9 MB')
    try:
        definition: Definition = json.loads(text)
        if isinstance(definition["payload"]["env"], Mapping) and scopes_to_create(definition):
            return definition
    except (ValueError, LookupError, TypeError):
        pass
    raise task.place.error(
        f'the template of task "{task.name}" gives no task. Have it extend "{name}".'
    )
