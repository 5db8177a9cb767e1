"""A pipeline's Jobs and Pods: listed once, or kept up to date by watches."""

from __future__ import annotations

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from respot.base.retry import Backoff
from respot.orchestrators.errors import RequestError, tolerating
from respot.orchestrators.kubernetes.client import Api
from respot.orchestrators.kubernetes.objects import Job, Pod, job_of, pod_of, refusals


@dataclass(frozen=True)
class Snapshot:
    jobs: Mapping[str, Job]  # by name
    pods: Mapping[str, list[Pod]]  # by their Job's UID

    def pods_of(self, job: Job) -> list[Pod]:
        return self.pods.get(job.uid, [])

    @functools.cached_property
    def of_tasks(self) -> dict[str, Job]:
        """By key. Where rendered ones have several, an active one, or else the newest."""
        ordered = sorted(self.jobs.values(), key=lambda job: (job.is_active, job.created))
        return {job.key: job for job in ordered if job.key}

    @property
    def drivers(self) -> list[Job]:
        """Oldest first."""
        return sorted((j for j in self.jobs.values() if j.submission), key=lambda j: j.created)


def selector(scope: str) -> str:
    return f"respot/scope={scope}"


def look(api: Api, scope: str) -> Snapshot:
    jobs, pods = (api.listing(kind, labelSelector=selector(scope))[0] for kind in ("jobs", "pods"))
    return _snapshot(map(job_of, jobs), map(pod_of, pods))


def read_refusals(api: Api) -> dict[str, str]:
    """By a Job's UID. Events only explain, so one can do without the right to list them."""
    with tolerating(403):
        wanted = "involvedObject.kind=Job,reason=FailedCreate"
        return refusals(api.listing("events", fieldSelector=wanted)[0])
    return {}


def release_overdue(api: Api, snapshot: Snapshot) -> None:
    """A Pod on a vanished node never ends, and would hold its deleted Job's name for good."""
    for job in snapshot.jobs.values():
        for pod in snapshot.pods_of(job) if job.is_terminating else ():
            if pod.is_overdue(time.time()):
                api.delete("pods", pod.name, pod.uid, force=True)


class WatchCache:
    def __init__(self, api: Api, scope: str, complain: Callable[[str], None]) -> None:
        self.changed = threading.Event()
        self._api, self._selector, self._complain = api, selector(scope), complain
        self._objects: dict[str, dict[str, Any]] = {}  # by kind and UID; absent while out of date
        self._seen: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()
        for kind, parse in (("jobs", job_of), ("pods", pod_of)):
            threading.Thread(target=self._follow, args=(kind, parse), daemon=True).start()

    def snapshot(self) -> Snapshot | None:
        """None while the cluster cannot be heard."""
        with self._lock:
            if len(self._objects) < 2:
                return None
            snapshot = _snapshot(self._objects["jobs"].values(), self._objects["pods"].values())
            # A queue takes a Job's Pods away by suspending it, which is no loss.
            wanted = {job.uid for job in snapshot.jobs.values() if not job.is_suspended}
            for uid in set(self._seen).difference(wanted, snapshot.pods):
                del self._seen[uid]
            return snapshot

    def pods_seen(self, job: Job) -> int:
        with self._lock:
            return len(self._seen.get(job.uid, ()))

    def _follow(self, kind: str, parse: Callable[[Any], Job | Pod]) -> None:
        backoff = Backoff(0.1, 1)
        while True:
            try:
                items, version = self._api.listing(kind, labelSelector=self._selector)
                self._update(kind, {item["metadata"]["uid"]: parse(item) for item in items}, True)
                while True:
                    for event in self._api.watch(kind, self._selector, version):
                        meta = event["object"]["metadata"]
                        version = meta["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            now = None if event["type"] == "DELETED" else parse(event["object"])
                            self._update(kind, {meta["uid"]: now}, False)
                    backoff.succeeded()
            except RequestError as error:
                with self._lock:
                    self._objects.pop(kind, None)
                if error.status != 410:  # An expired watch only needs a new listing.
                    self._complain(str(error))
                time.sleep(backoff.failed())

    def _update(self, kind: str, changes: Mapping[str, Job | Pod | None], is_all: bool) -> None:
        with self._lock:
            known = self._objects[kind] = {} if is_all else self._objects[kind]
            for uid, item in changes.items():
                if item is None:
                    known.pop(uid, None)
                    continue
                known[uid] = item
                if isinstance(item, Pod):
                    self._seen[item.job].add(uid)
        self.changed.set()


def _snapshot(jobs: Iterable[Job], pods: Iterable[Pod]) -> Snapshot:
    by_job = defaultdict(list)
    for pod in pods:
        by_job[pod.job].append(pod)
    found = {}
    for job in jobs:  # A driver that has died beside a sidecar is never replaced.
        is_dead = (
            job.submission and job.is_active and any(p.lingers for p in by_job.get(job.uid, ()))
        )
        found[job.name] = replace(job, failure="its container has ended") if is_dead else job
    return Snapshot(found, dict(by_job))
