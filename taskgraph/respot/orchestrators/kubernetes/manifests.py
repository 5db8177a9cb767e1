"""Tasks as Jobs, and the driver's Job."""

from __future__ import annotations

import functools
import hashlib
import json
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
from respot.files.checksums import digest
from respot.journal.retries import Exit
from respot.orchestrators.installing import APART
from respot.orchestrators.kubernetes import merging
from respot.orchestrators.kubernetes.patches import Manifest, whole_job
from respot.orchestrators.kubernetes.providers import PROVIDERS
from respot.orchestrators.secrets import reconciles_secrets
from respot.pipeline.graph import Task
from respot.pipeline.keys import slug
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted
from respot.rendering.templates import CachedTemplate, render_template
from respot.settings.task import Resources, TaskSettings

_WORKDIR = "/respot"
_RENDERED = "0respot0name0"  # stands for a Job's name until the rest of the Job is known
_SMALL_GRAPH = 1000
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def render(submission: Submission, tasks: Sequence[Task]) -> Iterator[str]:
    """One YAML document a task, and before it a Service for one of several nodes.

    A Job cannot change, so an edit that keeps the key must still give it another name.
    """
    for task in tasks:
        settings, block = task.settings, task.settings.kubernetes
        if settings.resources.memories[1:]:  # With no driver, nothing would give it more.
            task = replace(task, settings=_with_memory(settings, settings.resources.memories[-1]))
        text = _job(submission, task, settings.spot != "never", _RENDERED)
        if block.template or block.patch:
            text = as_yaml(whole_job(submission, task, text, block.patch))
        name = f"{task.key}-{hashlib.sha256(text.encode()).hexdigest()[:4]}"
        if settings.nodes > 1:
            yield _service(submission, task, name)
        yield text.replace(_RENDERED, name)


def as_yaml(manifest: Manifest) -> str:
    unshared = json.loads(json.dumps(manifest))  # or the dumper would write anchors
    return str(yaml.dump(unshared, Dumper=_Dumper, sort_keys=False, width=1 << 20))


def define(
    submission: Submission, tasks: Sequence[Task], namespace: Callable[[], str | None]
) -> Submitted:
    """`namespace` is asked last, so that a fault in the file shows with no cluster at hand."""

    def definition_of(task: Task) -> dict[str, Any]:
        settings, jobs = task.settings, _jobs(submission, task)
        _require_store(submission, task, jobs["job"])
        definition: dict[str, Any] = {**jobs, "nodes": settings.nodes}
        if settings.nodes > 1:
            definition["service"] = merging.load(_service(submission, task, task.key))
        if "on_demand" in jobs:
            definition["spot_wait"] = settings.kubernetes.spot_wait
        if len(sizes := settings.resources.memories) > 1:
            larger = (replace(task, settings=_with_memory(settings, size)) for size in sizes[1:])
            definition["larger"] = [_jobs(submission, one) for one in larger]
            definition["memory"] = list(sizes)
        return definition

    defined = submission.steps(tasks, definition_of)
    return Submitted("kubernetes", defined, {"namespace": namespace(), "scope": submission.scope})


def _jobs(submission: Submission, task: Task) -> dict[str, Manifest]:
    settings, block = task.settings, task.settings.kubernetes
    kinds = {"job": settings.spot != "never"}
    if settings.spot == "prefer" and (block.provider or block.template):
        kinds["on_demand"] = False
    texts = {kind: _job(submission, task, spot, task.key) for kind, spot in kinds.items()}
    return {k: whole_job(submission, task, text, block.patch) for k, text in texts.items()}


@functools.lru_cache(maxsize=256)
def _with_memory(settings: TaskSettings, size: str) -> TaskSettings:
    return replace(settings, resources=replace(settings.resources, memories=(size,)))


def driver(submission: Submission, tasks: Sequence[Task], submitted: Submitted) -> Manifest:
    """It reaches the store as the first task does, with the secrets that all tasks have."""
    task, own = tasks[0], tasks[0].settings.kubernetes.driver
    store = submission.graph.store
    arguments = ["reconcile", f"--store={store}", f"--submission={submitted.digest}"]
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
    differences = {
        "secrets": reconciles_secrets(tasks, lambda settings: settings.kubernetes.secret),
        "kubernetes": replace(block, volumes=volumes),
        "runtime_image": own.image and block.runtime_image,  # By default it runs in that image.
    }
    text = render_template(
        "kubernetes/driver.yaml.j2",
        submission.own_template(task, own.template),
        **_shared(submission, task.settings) | differences,
        task=task,
        image=own.image or block.runtime_image or task.settings.image,
        is_small=len(tasks) <= _SMALL_GRAPH,
        submission=submitted.digest,
        arguments=[_literal(argument) for argument in arguments],
    )
    return whole_job(submission, task, text, own.patch, is_driver=True)


def named(driver: Manifest, schedule: str | None) -> Manifest:
    """A driver for `kubectl apply`: a Job whose name changes with it, or else a CronJob."""
    metadata = dict(driver["metadata"])
    start = metadata.pop("generateName")
    if not schedule:
        return driver | {"metadata": {"name": start + digest(driver)[:8], **metadata}}
    job = {"metadata": {name: metadata[name] for name in ("labels", "annotations")}}
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": start + metadata["labels"]["respot/scope"][:6], **metadata},
        "spec": {
            "schedule": schedule,
            "concurrencyPolicy": "Forbid",
            "jobTemplate": job | {"spec": driver["spec"]},
        },
    }


def _job(submission: Submission, task: Task, spot: bool, name: str) -> str:
    settings, block = task.settings, task.settings.kubernetes
    if not task.image_name:
        raise task.place.error(
            f'task "{task.name}" needs an "image" to run on Kubernetes. Set one under "defaults".'
        )
    if settings.secrets and not block.secret:
        raise task.place.error(
            f'task "{task.name}" has secrets, so "kubernetes.secret" must name the Secret with them'
        )
    is_placed = block.template or block.patch or block.node_selector
    if settings.spot == "require" and not (block.provider or is_placed):
        raise task.place.error(
            f'task "{task.name}" requires spot nodes, so "kubernetes.provider" must name the cloud'
        )
    grace = _grace(settings)
    arguments = [_literal(a) for a in submission.exec_arguments(task, _WORKDIR, grace=grace)]
    if settings.nodes > 1:
        arguments.insert(1, "--node-rank=$(NODE_RANK)")
    needs = tuple(dict.fromkeys(need.path.partition("/")[0] for need in task.needs if need.path))
    if own := submission.own_template(task, block.template):
        return _render_job(submission, settings, needs, spot, own, task, name, arguments)
    template = _template(submission, settings, needs, spot)
    return template.fill(name=name, key=task.key, label=task.label, arguments=arguments)


@functools.lru_cache(maxsize=256)
def _template(
    submission: Submission, settings: TaskSettings, needs: tuple[str, ...], spot: bool
) -> CachedTemplate:
    def render(hole: Callable[[str], str]) -> str:
        task = SimpleNamespace(key=hole("key"), label=hole("label"))
        name, arguments = hole("name"), [hole("arguments")]
        return _render_job(submission, settings, needs, spot, None, task, name, arguments)

    return CachedTemplate(render)


def _render_job(
    submission: Submission,
    settings: TaskSettings,
    needs: Sequence[str],
    spot: bool,
    own: Path | None,
    task: object,
    name: str,
    arguments: Sequence[str],
) -> str:
    return render_template(
        "kubernetes/job.yaml.j2",
        own,
        **_shared(submission, settings),
        task=task,
        name=name,
        image=settings.image,
        placement=_placement(settings, spot),
        holds=submission.hold_on_failure or settings.hold_on_failure,
        needs=needs,
        arguments=arguments,
        spot=spot,
        grace=math.ceil(_grace(settings)),
        resources=_resources(settings.resources),
        exit=Exit,
    )


def _placement(settings: TaskSettings, spot: bool) -> Manifest:
    """A list in `node_selector` allows any of its values, and prefers the earlier ones."""
    block, provider = settings.kubernetes, PROVIDERS.get(settings.kubernetes.provider or "")
    lists = {label: v for label, v in block.node_selector.items() if isinstance(v, list)}
    selector = {label: v for label, v in block.node_selector.items() if label not in lists}
    required = [{"key": label, "operator": "In", "values": v} for label, v in lists.items()]
    preferred = [
        {
            "weight": max(1, 100 >> at),
            "preference": {"matchExpressions": [term | {"values": [value]}]},
        }
        for term in required
        for at, value in enumerate(term["values"][:-1])
    ]
    if provider and spot:
        selector[provider.label] = provider.value
    elif provider:  # On-demand nodes may lack the label altogether.
        required.append({"key": provider.label, "operator": "NotIn", "values": [provider.value]})
    terms = {"nodeSelectorTerms": [{"matchExpressions": required}]}
    nodes: Manifest = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    nodes |= {"preferredDuringSchedulingIgnoredDuringExecution": preferred} if preferred else {}
    found = {"nodeSelector": selector, "affinity": required and {"nodeAffinity": nodes}}
    return {field: value for field, value in found.items() if value}


def _grace(settings: TaskSettings) -> float:
    provider = settings.kubernetes.provider
    return PROVIDERS[provider].grace if provider and settings.own_grace is None else settings.grace


def _service(submission: Submission, task: Task, name: str) -> str:
    shared = _shared(submission, task.settings)
    return render_template("kubernetes/service.yaml.j2", task=task, name=name, **shared)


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
        "runtime_image": block.runtime_image,
        "install_script": _literal(f'tools=$0; {APART} "$@"'),
        "install": [_literal(requirement) for requirement in block.install],
    }


def _literal(text: str) -> str:
    """The kubelet expands $(NAME), and turns $$ into $."""
    return text.replace("$", "$$")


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
