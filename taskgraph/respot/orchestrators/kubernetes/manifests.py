"""Tasks as Jobs, and the driver's Job."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from respot.base.addresses import is_artifacts, is_bucket
from respot.base.errors import UsageError
from respot.journal.retries import Exit
from respot.orchestrators.installing import APART
from respot.orchestrators.kubernetes.providers import PROVIDERS
from respot.orchestrators.secrets import shared_secrets
from respot.pipeline.graph import Task
from respot.pipeline.keys import slug
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted
from respot.rendering.templates import CachedTemplate, render_template
from respot.settings.task import Resources, TaskSettings

Manifest = dict[str, Any]

_WORKDIR = "/respot"
_MOST_NODES = 100_000
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def render(submission: Submission, tasks: Sequence[Task]) -> Iterator[str]:
    """One YAML document a task, and before it a Service for one of several nodes."""
    for task in tasks:
        if task.settings.nodes > 1:
            yield _service(submission, task)
        if task.settings.resources.memories[1:]:  # With no driver, nothing would give it more.
            settings = task.settings
            task = replace(task, settings=_with_memory(settings, settings.resources.memories[-1]))
        text = _job(submission, task, task.settings.spot != "never")
        if task.settings.kubernetes.template:
            _parsed(task, text)
        yield text


def define(
    submission: Submission, tasks: Sequence[Task], namespace: Callable[[], str]
) -> Submitted:
    """`namespace` is asked last, so that a fault in the file shows with no cluster at hand."""
    defined = []
    for task in tasks:
        settings, jobs = task.settings, _jobs(submission, task)
        _require_store(submission, task, jobs["job"])
        definition: dict[str, Any] = {**jobs, "nodes": settings.nodes}
        if settings.nodes > 1:
            definition["service"] = _parsed(task, _service(submission, task))
        if "on_demand" in jobs:
            definition["spot_wait"] = settings.kubernetes.spot_wait
        if len(sizes := settings.resources.memories) > 1:
            larger = (replace(task, settings=_with_memory(settings, size)) for size in sizes[1:])
            definition["larger"] = [_jobs(submission, one) for one in larger]
            definition["memory"] = list(sizes)
        defined.append(submission.submitted_task(task, definition))
    return Submitted("kubernetes", defined, {"namespace": namespace(), "scope": submission.scope})


def _jobs(submission: Submission, task: Task) -> dict[str, Manifest]:
    settings, block = task.settings, task.settings.kubernetes
    jobs = {"job": _parsed(task, _job(submission, task, settings.spot != "never"))}
    if settings.spot == "prefer" and (block.provider or block.template):
        jobs["on_demand"] = _parsed(task, _job(submission, task, False))
    return jobs


@functools.lru_cache(maxsize=256)
def _with_memory(settings: TaskSettings, size: str) -> TaskSettings:
    return replace(settings, resources=replace(settings.resources, memories=(size,)))


def driver(submission: Submission, tasks: Sequence[Task], submitted: Submitted) -> Manifest:
    """It reaches the store as the first task does, with the secrets that all tasks have."""
    task, own = tasks[0], tasks[0].settings.kubernetes.driver
    store, digest = submission.graph.store, submitted.digest
    arguments = ["reconcile", f"--store={store}", f"--submission={digest}"]
    # A claim may allow one node only, and the task must be free to take it.
    block = task.settings.kubernetes
    read = (store, *block.install, *block.env.values())
    volumes = {
        path: claim
        for path, claim in block.volumes.items()
        if any(
            re.search(rf"(^|[\s=]|file://){re.escape(path.rstrip('/'))}(/|$)", text)
            for text in read
        )
    }
    differences = {"secrets": shared_secrets(tasks), "kubernetes": replace(block, volumes=volumes)}
    text = render_template(
        "kubernetes/driver.yaml.j2",
        submission.own_template(task, own.template),
        **_shared(submission, task.settings) | differences,
        task=task,
        image=own.image or task.settings.image,
        submission=submitted.digest,
        arguments=[_literal(argument) for argument in arguments],
    )
    return _parsed(task, text)


def _job(submission: Submission, task: Task, spot: bool) -> str:
    settings, block = task.settings, task.settings.kubernetes
    if not settings.image:
        raise task.place.error(
            f'task "{task.name}" needs an "image" to run on Kubernetes. Set one under "defaults".'
        )
    if settings.secrets and not block.secret:
        raise task.place.error(
            f'task "{task.name}" has secrets, so "kubernetes.secret" must name the Secret with them'
        )
    if settings.spot == "require" and not (block.provider or block.template or block.node_selector):
        raise task.place.error(
            f'task "{task.name}" requires spot nodes, so "kubernetes.provider" must name the cloud'
        )
    if settings.nodes > _MOST_NODES:
        raise task.place.error(f'task "{task.name}": a Job has at most {_MOST_NODES:,} nodes')
    grace = _grace(settings)
    arguments = [_literal(a) for a in submission.exec_arguments(task, _WORKDIR, grace=grace)]
    if settings.nodes > 1:
        arguments.insert(1, "--node-rank=$(NODE_RANK)")
    needs = tuple(dict.fromkeys(need.path.partition("/")[0] for need in task.needs if need.path))
    if own := submission.own_template(task, block.template):
        return _render_job(submission, settings, needs, spot, own, task, arguments)
    template = _template(submission, settings, needs, spot)
    return template.fill(key=task.key, label=task.label, arguments=arguments)


@functools.lru_cache(maxsize=256)
def _template(
    submission: Submission, settings: TaskSettings, needs: tuple[str, ...], spot: bool
) -> CachedTemplate:
    def render(hole: Callable[[str], str]) -> str:
        task = SimpleNamespace(key=hole("key"), label=hole("label"))
        return _render_job(submission, settings, needs, spot, None, task, [hole("arguments")])

    return CachedTemplate(render)


def _render_job(
    submission: Submission,
    settings: TaskSettings,
    needs: Sequence[str],
    spot: bool,
    own: Path | None,
    task: object,
    arguments: Sequence[str],
) -> str:
    return render_template(
        "kubernetes/job.yaml.j2",
        own,
        **_shared(submission, settings),
        task=task,
        image=settings.image,
        needs=needs,
        arguments=arguments,
        spot=spot,
        grace=math.ceil(_grace(settings)),
        resources=_resources(settings.resources),
        exit=Exit,
    )


def _grace(settings: TaskSettings) -> float:
    provider = settings.kubernetes.provider
    return PROVIDERS[provider].grace if provider and settings.own_grace is None else settings.grace


def _service(submission: Submission, task: Task) -> str:
    shared = _shared(submission, task.settings)
    return render_template("kubernetes/service.yaml.j2", task=task, **shared)


def _shared(submission: Submission, settings: TaskSettings) -> dict[str, Any]:
    block = settings.kubernetes
    return {
        "settings": settings,
        "kubernetes": block,
        "provider": PROVIDERS.get(block.provider or ""),
        "pipeline": submission.graph.name,
        "pipeline_slug": slug(submission.graph.name),
        "scope": submission.scope,
        "workdir": _WORKDIR,
        "secrets": settings.secrets,
        "env": {name: _literal(value) for name, value in block.env.items()},
        "install_script": _literal(f'tools=$0; {APART} "$@"'),
        "install": [_literal(requirement) for requirement in block.install],
    }


def _literal(text: str) -> str:
    """The kubelet expands $(NAME), and turns $$ into $."""
    return text.replace("$", "$$")


def _parsed(task: Task, text: str) -> Manifest:
    try:
        manifest = yaml.load(text, _Loader)
        manifest["metadata"]["labels"], manifest["spec"]
    except yaml.MarkedYAMLError as error:
        line = text.splitlines()[error.problem_mark.line :][:1] if error.problem_mark else []
        problem = f"{error.problem}, at {''.join(line).strip()!r}"
    except (yaml.YAMLError, LookupError, TypeError):
        problem = "it needs `metadata.labels` and a `spec`"
    else:
        return dict(manifest)
    raise task.place.error(f'the template of task "{task.name}" gives no manifest: {problem}')


def _require_store(submission: Submission, task: Task, job: Manifest) -> None:
    store = submission.graph.store
    if is_artifacts(store):
        raise UsageError("the store taskcluster works only on Taskcluster. Give --store.")
    containers = job["spec"].get("template", {}).get("spec", {}).get("containers", [])
    mounts = [mount["mountPath"] for c in containers for mount in c.get("volumeMounts", [])]
    shared = [path for path in mounts if path not in (_WORKDIR, "/tmp", "/dev/shm")]
    if not is_bucket(store) and not any(Path(store).is_relative_to(path) for path in shared):
        raise UsageError(
            f'the store is the folder {store}, which the Pods of "{task.name}" would not have. '
            'Use a bucket, or mount a claim at that path with "kubernetes.volumes".'
        )


def _resources(wanted: Resources) -> Mapping[str, Mapping[str, str | int]]:
    """Devices are granted only as limits. Without one on memory, a leak is a free eviction."""
    shares = {"cpu": wanted.cpu, "memory": wanted.memory, "ephemeral-storage": wanted.disk}
    limits = {"memory": wanted.memory, "nvidia.com/gpu": wanted.gpu, "google.com/tpu": wanted.tpu}
    return {
        "requests": {name: amount for name, amount in shares.items() if amount},
        "limits": {name: amount for name, amount in limits.items() if amount},
    }
