"""From a template's text to a Job, with the user's patch, checked for what respot relies on."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import yaml

from respot.base.errors import name_some
from respot.orchestrators.kubernetes import merging
from respot.orchestrators.kubernetes.objects import CONTAINER, INSTALLER
from respot.pipeline.graph import Task
from respot.planning.submission import Submission

Manifest = dict[str, Any]
_SHARED = ("resources", "securityContext", "env", "envFrom", "volumeMounts")


def whole_job(
    submission: Submission,
    task: Task,
    text: str,
    patch: Mapping[str, Any],
    *,
    is_driver: bool = False,
) -> Manifest:
    """A rendered Job with its patch."""
    job = _parsed(task, text)
    subject = '"kubernetes.driver.patch"' if is_driver else f'the patch of task "{task.name}"'
    try:
        whole = merging.patched(job, patch)
        own, pod = _marks(job), whole["spec"]["template"]["spec"]
        if _marks(whole) | own != _marks(whole):
            raise ValueError("respot finds its Jobs by their names, namespace and labels")
        containers = {one["name"]: one for one in pod["containers"]}
        container = containers[CONTAINER] if patch else containers.get(CONTAINER, {})
    except ValueError as error:
        raise task.place.error(f"{subject} cannot be used: {error}") from None
    except (LookupError, TypeError, AttributeError):
        problem = f'removes the labels, the Pod or the container "{CONTAINER}" from its Job'
        raise task.place.error(f"{subject} {problem}") from None
    if lacking := [name for name, one in containers.items() if "image" not in one]:
        raise task.place.error(
            f'{subject} adds the container "{lacking[0]}", which has no image. '
            f'The container that runs respot is "{CONTAINER}"'
        )
    if before := _installer(job["spec"]["template"]["spec"]):
        # What a cluster demands of each container, it demands of the one that brings respot.
        first = _installer(pod)
        first |= {
            n: container[n] for n in _SHARED if n in container and first.get(n) == before.get(n)
        }
    _warn_of_losses(submission, subject, job["spec"]["template"]["spec"], pod)
    return whole


def _installer(pod: Manifest) -> Manifest:
    return next((one for one in pod.get("initContainers", ()) if one["name"] == INSTALLER), {})


def _marks(job: Manifest) -> dict[object, object]:
    """What respot finds a Job and its Pods by."""
    places = job["metadata"], job["spec"]["template"]["metadata"]
    found: dict[object, object] = {
        (at, label): value
        for at, metadata in enumerate(places)
        for label, value in metadata["labels"].items()
        if label.startswith("respot/")
    }
    return found | {name: job["metadata"].get(name) for name in ("name", "namespace")}


def _warn_of_losses(submission: Submission, subject: str, before: Manifest, now: Manifest) -> None:
    """As in kubectl, these lists of a patch replace ours."""

    def demands(pod: Manifest) -> list[Manifest]:
        nodes = pod.get("affinity", {}).get("nodeAffinity", {})
        terms = nodes.get("requiredDuringSchedulingIgnoredDuringExecution", {})
        each = (term.get("matchExpressions", ()) for term in terms.get("nodeSelectorTerms", ()))
        return [*pod.get("tolerations", ()), *itertools.chain.from_iterable(each)]

    kept = [one.get("key") for one in demands(now)]
    if lost := [one["key"] for one in demands(before) if "key" in one and one["key"] not in kept]:
        submission.warn(
            f"{subject} replaces respot's tolerations or node terms for {name_some(lost)}. "
            "Repeat them there, or add yours in a template's block"
        )


def _parsed(task: Task, text: str) -> Manifest:
    try:
        manifest = merging.load(text)
        _marks(manifest), manifest["spec"]["template"]["spec"]["containers"]
    except yaml.MarkedYAMLError as error:
        line = text.splitlines()[error.problem_mark.line :][:1] if error.problem_mark else []
        problem = f"{error.problem}, at {''.join(line).strip()!r}"
    except ValueError as error:
        problem = str(error)
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        problem = "it needs `metadata.labels` and a `spec`, with a Pod that has labels too"
    else:
        return dict(manifest)
    raise task.place.error(f'the template of task "{task.name}" gives no manifest: {problem}')
