"""`check --on kubernetes`: all that the cluster can tell before a Pod is made."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from respot.base.errors import RespotError, name_some
from respot.orchestrators.api import Check
from respot.orchestrators.errors import RequestError
from respot.orchestrators.kubernetes.client import Api
from respot.orchestrators.kubernetes.objects import is_invalid, refusal
from respot.orchestrators.kubernetes.patches import Manifest
from respot.orchestrators.kubernetes.providers import PROVIDERS
from respot.orchestrators.secrets import secrets_by_source
from respot.pipeline.graph import Task
from respot.planning.submitted import Submitted

DRIVER_RIGHTS = {
    "jobs": ("create", "get", "list", "watch", "patch", "delete"),
    "pods": ("list", "watch", "delete"),
    "services": ("create", "get"),
    "events": ("list",),
}
USER_RIGHTS = {
    "jobs": ("create", "list", "delete"),
    "pods": ("list", "delete"),
    "pods/log": ("get",),
    "services": ("list", "delete"),
    "events": ("list",),
}
_DENIED = re.compile(r'User ".*" cannot (\w+) resource "([\w/]+)"')


def check(
    api: Api, tasks: Sequence[Task], submitted: Submitted, driver: Manifest
) -> Iterator[Check]:
    version = api.call("GET", "/version")["gitVersion"]
    yield Check(f"the cluster {api.host}, {version}, namespace {api.namespace}")
    yield _tried("your rights", _lacking, api, USER_RIGHTS, None)
    account = driver["spec"]["template"]["spec"].get("serviceAccountName", "default")
    yield _tried(f"the rights of {account}", _lacking, api, DRIVER_RIGHTS, account)
    for subject, job in jobs_to_try(tasks, submitted, driver).items():
        yield (of_job := _tried(f"the Job of {subject}", _dry_run_job, api, job))
        if not of_job.problem:
            yield _tried(f"the Pod of {subject}", _dry_run_pod, api, job)
    secrets = secrets_by_source(tasks, lambda settings: settings.kubernetes)
    for name, keys in secrets.items():
        yield _tried(f"the secret {name}", _missing_keys, api, name, keys)
    for claim in sorted({c for task in tasks for c in task.settings.kubernetes.volumes.values()}):
        yield _tried(f"the claim {claim}", _missing_claim, api, claim)
    if any(t.settings.spot != "never" and not t.settings.kubernetes.provider for t in tasks):
        advice = f'no "kubernetes.provider" ({", ".join(PROVIDERS)}), so any node will do'
        yield Check("spot nodes", advice, is_fatal=False)


def refuse_the_invalid(
    api: Api, tasks: Sequence[Task], submitted: Submitted, driver: Manifest
) -> None:
    """Raise for a Job that the cluster refuses, or whose Pod it would never take."""
    for subject, job in jobs_to_try(tasks, submitted, driver).items():
        api.create("jobs", job, dry_run=True)
        if is_invalid(problem := _tried(subject, _dry_run_pod, api, job).problem):
            raise RespotError(f"the cluster would refuse the Pod of {subject}: {problem}")


def jobs_to_try(
    tasks: Sequence[Task], submitted: Submitted, driver: Manifest
) -> dict[str, Manifest]:
    """The driver's, and that of one instance of each task."""
    pairs = zip((task for task in tasks if not task.own_key), submitted.steps, strict=True)
    return {"the driver": driver} | {f"task {t.name}": s.definition["job"] for t, s in pairs}


def _tried(subject: str, find_problem: Callable[..., str], *arguments: object) -> Check:
    try:
        return Check(subject, find_problem(*arguments))
    except RequestError as error:
        if denied := error.status == 403 and _DENIED.search(str(error)):
            lacking = f"you lack the right to {denied[1]} {denied[2]}"
            return Check(subject, lacking, is_fatal=False, is_unchecked=True)
        return Check(subject, refusal(str(error)))


def _lacking(api: Api, rights: Mapping[str, Sequence[str]], account: str | None) -> str:
    kind = "LocalSubjectAccessReview" if account else "SelfSubjectAccessReview"
    who: dict[str, Any] = {}
    if account:
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{api.namespace}"]
        who = {"user": f"system:serviceaccount:{api.namespace}:{account}", "groups": groups}

    def is_allowed(name: str, verb: str) -> bool:
        resource, _, subresource = name.partition("/")
        what = {"namespace": api.namespace, "verb": verb, "group": "batch" * (name == "jobs")}
        spec = {"resourceAttributes": what | {"resource": resource, "subresource": subresource}}
        body = {"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec | who}
        place = f"namespaces/{api.namespace}/" if account else ""
        path = f"/apis/authorization.k8s.io/v1/{place}{kind.lower()}s"
        return bool(api.call("POST", path, body)["status"]["allowed"])

    lacking = [
        f"{v} {name}" for name, verbs in rights.items() for v in verbs if not is_allowed(name, v)
    ]
    advice = (
        ". Apply respot's k8s/ folder to the namespace"
        if account
        else ". The Role respot-submitter has them"
    )
    return f"missing: {', '.join(lacking)}{advice}" if lacking else ""


def _dry_run_job(api: Api, job: Manifest) -> str:
    """A namespace that enforces a level of Pod Security warns of a Job that breaks it."""
    api.create("jobs", job, dry_run=True)
    levels = (re.search(r'would violate (PodSecurity \\".*?\\")', said) for said in api.warnings)
    found = next(filter(None, levels), None)
    return refusal(f"it violates {found[1]}: ".replace("\\", "")) if found else ""


def _dry_run_pod(api: Api, job: Manifest) -> str:
    """A Job is accepted though a quota, a LimitRange or a missing account will refuse its Pods."""
    template = job["spec"]["template"]
    metadata = {"generateName": "respot-check-", **template["metadata"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    api.create("pods", pod, dry_run=True)
    return ""


def _missing_claim(api: Api, name: str) -> str:
    return "" if api.get("persistentvolumeclaims", name) else "it does not exist"


def _missing_keys(api: Api, name: str, keys: set[str]) -> str:
    if not (secret := api.get("secrets", name)):
        return "it does not exist"
    missing = sorted(keys - set(secret.get("data", {})))
    return f"it has no {name_some(missing)}" if missing else ""
