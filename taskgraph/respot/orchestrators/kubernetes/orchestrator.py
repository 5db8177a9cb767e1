"""`submit`, `status`, `logs` and `cancel` on Kubernetes."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.journal import rules
from respot.orchestrators.api import Check, RemoteStatus
from respot.orchestrators.kubernetes import checks, manifests
from respot.orchestrators.kubernetes.client import Api, ClusterError
from respot.orchestrators.kubernetes.objects import Job, describe, job_of, newest, refusals
from respot.orchestrators.kubernetes.watch import Snapshot, look, release_overdue, selector
from respot.orchestrators.reconcile import Journals, Phase, observed
from respot.pipeline.graph import Task
from respot.planning.plan import Plan, PlanKind, Planner
from respot.planning.submitted import Submitted, SubmittedTask, put_submitted
from respot.store.heartbeat import is_live
from respot.store.last_submission import LastTarget, write_last_target

_DRIVER_START = 30.0


class KubernetesOrchestrator:
    _submitted: Submitted
    _driver: manifests.Manifest

    def __init__(self, planner: Planner, context: str | None, last: LastTarget | None) -> None:
        self._planner, self._submission = planner, planner.submission
        self._scope, self._context, self._last = planner.submission.scope, context, last
        self._tasks = list(planner.submission.graph.tasks.values())

    @functools.cached_property
    def _api(self) -> Api:
        blocks = [task.settings.kubernetes for task in self._tasks]
        if len(places := {(block.context, block.namespace) for block in blocks}) > 1:
            raise UsageError(
                "a pipeline has one driver, so its tasks need one namespace and context"
            )
        [(context, namespace)] = places
        last = self._last or LastTarget("kubernetes")
        return Api(namespace or last.namespace, self._context or context, last.context)

    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        self._render(tasks)
        yield from checks.check(self._api, tasks, self._submitted, self._driver)

    @contextmanager
    def submitting(self, tasks: Sequence[Task]) -> Iterator[Callable[[str], bool]]:
        self._render(tasks)
        for _, step in checks.one_of_each(tasks, self._submitted):
            self._api.create("jobs", step.definition["job"], dry_run=True)
        self._api.create("jobs", self._driver, dry_run=True)
        scene, keys = self._look(), {task.key for task in tasks}
        # Their failures are old news, which the driver must not hold against this submission.
        self._remove(lambda job: bool(job.failure) and job.name in keys)
        is_driven = bool(self._own_drivers(scene))

        def is_taken(key: str) -> bool:
            if (job := scene.jobs.get(key)) and job.is_active:
                return True
            state = self._planner.journal(key).state() if is_driven else None
            return bool(state and not (state.failed or state.cancelled or state.output))

        yield is_taken

    def stage(self, plans: Sequence[Plan]) -> None:
        api, store = self._api, self._planner.store
        self._submission.send(store, [p.task for p in plans if p.kind is not PlanKind.CACHED])
        put_submitted(store, self._submitted)
        here = LastTarget("kubernetes", api.context, api.namespace)
        write_last_target(store, self._submission.graph.name, here)

    def start(self, is_changed: bool) -> str:
        api, scene = self._api, self._look()
        running = [d for d in self._own_drivers(scene) if not self._driver_fault(d, scene)]
        if running and not is_changed:
            return f"Attached to the driver {running[-1].name} in {api.namespace}."
        # One that is running may be about to end on what it read a moment ago.
        made = api.create("jobs", self._driver)
        assert made
        for old in scene.drivers:
            if old.submission == self._submitted.digest or not old.is_active:
                api.delete("jobs", old.name, old.uid)
        note = self._await_driver(job_of(made))
        return f"The driver {made['metadata']['name']} in {api.namespace} {note}."

    def follow(self) -> Iterator[Mapping[str, tuple[Phase, str]]]:
        ledger, scene, refused = Journals(self._planner.store), Snapshot({}, {}), dict[str, str]()
        is_driven = is_complete = False

        def look() -> None:
            nonlocal scene, refused, is_driven, is_complete
            scene = self._look()
            drivers, refused = self._own_drivers(scene), self._refusals(scene)
            own = (d for d in scene.drivers if d.submission == self._submitted.digest)
            is_driven, is_complete = bool(drivers), any(driver.is_complete for driver in own)
            if drivers and (fault := self._driver_fault(drivers[-1], scene)):
                raise RespotError(f"the driver cannot run: {fault}")

        def visit(step: SubmittedTask) -> tuple[Phase, str]:
            state, job = ledger.journal(step.key).state(), scene.jobs.get(step.key)
            phase = ledger.ended(step, state)
            if phase and not (job and is_driven):  # Its sender may still be at work.
                return phase, state.reason if phase is Phase.FAILED else ""
            if not is_driven:
                is_done = state.output and is_complete
                return (Phase.DONE, "") if is_done else (Phase.STOPPED, "its driver has gone")
            if phase or is_live(ledger.store, state):
                return Phase.RUNNING, f"attempt {state.next_attempt - 1}" * bool(state.attempt)
            return Phase.WAITING, self._trouble(job, scene, refused) if job else state.note

        return observed(self._submitted.steps, {}, visit, self._submission.say, look)

    def sight(self, tasks: Sequence[Task]) -> Mapping[str, RemoteStatus]:
        scene = self._look()
        refused, found = self._refusals(scene), {}
        driver = next((d for d in reversed(scene.drivers) if d.is_active), None)
        stopped = driver and self._trouble(driver, scene, refused)
        for task in tasks:
            if job := scene.jobs.get(task.key):
                state = "failed" if job.failure else "stopping" if job.is_terminating else "pending"
                found[task.key] = RemoteStatus(state, self._trouble(job, scene, refused))
            elif driver:
                found[task.key] = RemoteStatus(
                    "waiting", f"the driver: {stopped}" if stopped else ""
                )
        return found

    def log(self, task: Task | None) -> bytes:
        scene = self._look()
        job = scene.jobs.get(task.key) if task else next(reversed(scene.drivers), None)
        pods = newest(scene.pods_of(job)) if job else []
        ran = (pod for pod in pods if pod.has_started or pod.container == "install")
        return b"".join(self._api.log(pod.name, pod.container) for pod in ran)

    def cancel(self, tasks: Sequence[Task] | None) -> Mapping[str, str]:
        labels = {task.label for task in tasks or ()}
        if tasks is None:
            self._remove(lambda job: bool(job.submission))

        def is_meant(job: Job) -> bool:
            return bool(job.label) and (tasks is None or job.label in labels)

        scene = self._look()
        meant = {job.name: job.label for job in scene.jobs.values() if is_meant(job)}
        if any(driver.is_active for driver in scene.drivers):
            meant |= {task.key: task.label for task in tasks or ()}

        def mark(key: str) -> bool:
            journal = self._planner.journal(key)
            return not journal.append("cancel", lambda state, _: rules.cancel(state)).output

        marked = {meant[key]: key for key in itertools.compress(meant, in_parallel(mark, meant))}
        for job in self._remove(is_meant):
            journal = self._planner.journal(job.name)
            journal.append("gone", lambda s, _: rules.mark_killed(s, job.uid))  # noqa: B023
        for service in self._api.listing("services", labelSelector=selector(self._scope))[0]:
            if tasks is None or (service["metadata"]["name"] in meant):
                self._api.delete(
                    "services", service["metadata"]["name"], service["metadata"]["uid"]
                )
        return marked

    def _render(self, tasks: Sequence[Task]) -> None:
        self._tasks = list(tasks)
        self._submitted = manifests.submitted(self._submission, tasks, lambda: self._api.namespace)
        self._driver = manifests.driver(self._submission, tasks, self._submitted.digest)

    def _look(self) -> Snapshot:
        return look(self._api, self._scope)

    def _own_drivers(self, scene: Snapshot) -> list[Job]:
        return [d for d in scene.drivers if d.is_active and d.submission == self._submitted.digest]

    def _remove(self, is_meant: Callable[[Job], bool]) -> set[Job]:
        """Delete Jobs, and wait until their Pods have saved and gone."""
        removed: dict[str, Job] = {}
        began, has_spoken = time.monotonic(), False
        while jobs := list(filter(is_meant, (scene := self._look()).jobs.values())):
            fresh = [job for job in jobs if job.uid not in removed]
            in_parallel(lambda job: self._api.delete("jobs", job.name, job.uid), fresh)
            removed |= {job.uid: job for job in fresh}
            release_overdue(self._api, scene)
            if time.monotonic() - began > 5 and not has_spoken:
                has_spoken = True
                self._submission.say(
                    f"waiting for {name_some(j.label or j.name for j in jobs)} to stop"
                )
            time.sleep(0.3)
        return set(removed.values())

    def _await_driver(self, driver: Job) -> str:
        """Stay until it runs, or shows why it cannot: afterwards nobody may be looking."""
        deadline = time.monotonic() + _DRIVER_START
        while time.monotonic() < deadline:
            time.sleep(0.3)
            scene = self._look()
            if fault := self._driver_fault(driver, scene):
                self._api.delete("jobs", driver.name, driver.uid)
                raise RespotError(f"the driver cannot run: {fault}")
            pods = scene.pods_of(driver)
            if any(pod.has_ended for pod in pods) or any(job.label for job in scene.jobs.values()):
                if any(pod.has_started for pod in pods):
                    return "is running"
            elif pods and pods[0].unschedulable_since:
                return f"waits for a node: {pods[0].trouble.partition(': ')[2]}"
        return "is starting; `respot status` shows how it goes"

    def _driver_fault(self, driver: Job, scene: Snapshot) -> str:
        if not (pods := scene.pods_of(driver)):
            refused = self._refusals(scene, driver).get(driver.uid, "")
            return "" if "quota" in refused else refused
        [pod] = newest(pods)
        is_lasting = pod.exit_code in (1, 2, 69, 128) or pod.container == "install"
        return pod.trouble if pod.is_stuck or (is_lasting and not pod.is_disrupted) else ""

    def _refusals(self, scene: Snapshot, *also: Job) -> dict[str, str]:
        jobs = (job for job in (*scene.jobs.values(), *also) if job.is_active)
        if not any(all(pod.has_ended for pod in scene.pods_of(job)) for job in jobs):
            return {}
        try:
            wanted = "involvedObject.kind=Job,reason=FailedCreate"
            return refusals(self._api.listing("events", fieldSelector=wanted)[0])
        except ClusterError as error:
            if error.status != 403:
                raise
        return {}

    def _trouble(self, job: Job, scene: Snapshot, refused: Mapping[str, str]) -> str:
        return describe(job, scene.pods_of(job), refused.get(job.uid, ""))
