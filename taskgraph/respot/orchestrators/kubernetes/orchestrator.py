"""Kubernetes, as the commands see it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.journal import rules
from respot.orchestrators.api import Check, IsTaken, Orchestrator, Planned, RemoteStatus
from respot.orchestrators.errors import tolerating
from respot.orchestrators.kubernetes import checks, manifests
from respot.orchestrators.kubernetes.client import Api
from respot.orchestrators.kubernetes.driver import Driver
from respot.orchestrators.kubernetes.objects import INSTALLER, Job, job_of, newest, why_not_running
from respot.orchestrators.kubernetes.patches import Manifest
from respot.orchestrators.kubernetes.rendered import with_origin
from respot.orchestrators.kubernetes.watch import (
    Snapshot,
    look,
    read_refusals,
    release_overdue,
    selector,
)
from respot.orchestrators.limits import Limits, has_room
from respot.orchestrators.reconcile import Journals, Phase, Phases, observed, with_note
from respot.pipeline.graph import Task
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store.api import Store
from respot.store.catalog.last_submission import LastTarget
from respot.store.catalog.submissions import Sent
from respot.store.heartbeat import is_live

_DRIVER_START, _ADMISSION = 30.0, 5.0


class KubernetesOrchestrator(Orchestrator):
    name = "kubernetes"
    _chosen: Sequence[Task] = ()  # Their settings name the cluster; by default, all tasks' do.
    _sent: tuple[Submitted, Planned]  # by `submit`, for `follow`

    @functools.cached_property
    def _api(self) -> Api:
        last = self.last or LastTarget(self.name)
        if self.is_elsewhere:
            return Api(last.namespace, self.context, last.context)
        context, namespace = self._stated_place()
        return Api(namespace or last.namespace, self.context or context, last.context)

    def _stated_place(self) -> tuple[str | None, str | None]:
        tasks = self._chosen or self.submission.graph.tasks.values()
        blocks = [task.settings.kubernetes for task in tasks]
        if len(places := {(block.context, block.namespace) for block in blocks}) > 1:
            raise UsageError(
                "a pipeline has one driver, so its tasks need one namespace and context"
            )
        return places.pop()

    @property
    def target(self) -> LastTarget:
        return LastTarget(self.name, self._api.context, self._api.namespace)

    def _who_is(self, login: str) -> str:
        """With the name that the cluster knows them by."""
        body = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        with tolerating(403, 404):
            said = self._api.call("POST", f"/apis/{body['apiVersion']}/selfsubjectreviews", body)
            name = said["status"]["userInfo"]["username"].removeprefix("system:serviceaccount:")
            return login if name == login else f"{login} as {name}"
        return super()._who_is(login)

    def sees(self, sent: Sent) -> bool:
        target = sent.target
        return target.orchestrator == self.name and target.namespace == self._api.namespace

    def render_driver(
        self, tasks: Sequence[Task], schedule: str | None, plan: Callable[[IsTaken], Planned] | None
    ) -> str:
        self._chosen = tasks
        submitted = manifests.define(self.submission, tasks, lambda: self._stated_place()[1])
        submitted = with_origin(submitted, self.submission, tasks, is_recurring=bool(schedule))
        driver = manifests.named(manifests.driver(self.submission, tasks, submitted), schedule)
        if plan:
            plan(lambda key: False)
            self.send(tasks, submitted, LastTarget(self.name, *self._stated_place()))
        return f"---\n{manifests.as_yaml(driver)}"

    def render(self, tasks: Sequence[Task], *, upload: bool) -> str:
        text = "".join(f"---\n{document}" for document in manifests.render(self.submission, tasks))
        if upload:
            self.submission.send(self.planner.store, tasks)
        if any(task.needs for task in tasks):
            self.submission.say(
                "a Job does not wait for its needs: give --driver, or apply each with --only"
            )
        return text

    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        submitted, driver = self._define(tasks)
        return checks.check(self._api, tasks, submitted, driver)

    def vet(self, tasks: Sequence[Task]) -> None:
        self._define(tasks)

    def submit(
        self, tasks: Sequence[Task], prepare: Callable[[], None], plan: Callable[[IsTaken], Planned]
    ) -> str:
        submitted, driver = self._define(tasks)
        checks.refuse_the_invalid(self._api, tasks, submitted, driver)
        prepare()
        snapshot, keys = self._look(), {task.key for task in tasks}
        # Their failures are old news, which the driver must not hold against this submission.
        self._remove(lambda job: bool(job.failure) and job.key in keys)
        is_driven = bool(_active_drivers(snapshot, submitted))

        def is_taken(key: str) -> bool:
            if (job := snapshot.of_tasks.get(key)) and job.is_active:
                return True
            state = self.planner.journal(key).state() if is_driven else None
            return bool(state and not (state.failed or state.cancelled or state.output))

        planned = plan(is_taken)
        self.send(planned.due, submitted)
        self._sent = submitted, planned
        return self._start(tasks, submitted, planned.is_changed) if planned.due else ""

    def follow(self) -> Iterator[Phases]:
        submitted, planned = self._sent
        journals = Journals(self.planner.store)
        snapshot, refused = Snapshot({}, {}), dict[str, str]()
        is_driven, is_complete, held_up, busy = False, False, "", list[Limits]()

        def look() -> None:
            nonlocal snapshot, refused, is_driven, is_complete, held_up
            snapshot = self._look()
            drivers, refused = _active_drivers(snapshot, submitted), self._refusals(snapshot)
            own = (d for d in snapshot.drivers if d.submission == submitted.digest)
            is_driven, is_complete = bool(drivers), any(d.is_complete or d.failure for d in own)
            if drivers and (fault := self._driver_fault(drivers[-1], snapshot)):
                raise RespotError(f"the driver cannot run: {fault}")
            held_up = _drivers_trouble(drivers, snapshot, refused)
            busy[:] = (task.limits for task in submitted.steps if task.key in snapshot.of_tasks)

        def visit(task: SubmittedTask) -> tuple[Phase, str]:
            state, job = journals.journal(task.key).state(), snapshot.of_tasks.get(task.key)
            phase = journals.ended(task, state)
            is_busy = job and is_driven and not state.held(time.time())  # as its sender may be
            if phase and not is_busy:
                return with_note(phase, state)
            if not is_driven:
                is_done = state.output and is_complete
                return (Phase.DONE, "") if is_done else (Phase.STOPPED, "its driver has gone")
            if phase or is_live(journals.store, state):
                return with_note(Phase.RUNNING, state)
            if not (job or has_room(task.limits, busy)):
                return Phase.QUEUED, ""
            return Phase.WAITING, _trouble(job, snapshot, refused) if job else held_up or state.note

        return observed(submitted.steps, planned.cached, visit, self.lookout, look)

    def describe(self, keys: Sequence[str]) -> Mapping[str, RemoteStatus]:
        snapshot = self._look()
        refused, found = self._refusals(snapshot), {}
        drivers = [driver for driver in snapshot.drivers if driver.is_active]
        note = _drivers_trouble(drivers, snapshot, refused)
        for key in keys:
            if job := snapshot.of_tasks.get(key):
                state = "failed" if job.failure else "stopping" if job.is_terminating else "pending"
                found[key] = RemoteStatus(state, _trouble(job, snapshot, refused))
            elif drivers:
                found[key] = RemoteStatus("waiting", note)
        return found

    def log(self, key: str | None) -> bytes:
        snapshot = self._look()
        job = snapshot.of_tasks.get(key) if key else next(reversed(snapshot.drivers), None)
        pods = newest(snapshot.pods_of(job)) if job else []
        ran = (pod for pod in pods if pod.has_started or pod.container == INSTALLER)
        return b"".join(self._api.log(pod.name, pod.container) for pod in ran)

    @property
    def place(self) -> str:
        return f"in the namespace {self._api.namespace}"

    def at_work(self) -> Mapping[str, str]:
        snapshot, found = self._look(), dict[str, str]()
        for name in {driver.submission for driver in snapshot.drivers if driver.is_active}:
            found |= self.due_in(name)
        jobs = (job for job in snapshot.jobs.values() if job.label and job.is_active)
        return found | {job.key: job.label for job in jobs}

    def cancel(self, keys: Collection[str]) -> Mapping[str, str]:
        """A driver that has other keys to run stays, and passes over the cancelled ones."""
        names = {driver.submission for driver in self._look().drivers}
        spent = {name for name in names if self.is_spent(name, keys)}
        marked = self.mark_cancelled(keys)
        self._remove(lambda job: job.submission in spent)
        self._remove_tasks(keys)
        return marked

    def release(self, keys: Collection[str]) -> None:
        """With no mark in their journals, another driver makes Jobs for them."""
        due = {d.submission: self.due_in(d.submission) for d in self._look().drivers if d.is_active}
        spent = {name for name, own in due.items() if all(key in keys for key in own)}
        self._remove(lambda job: job.submission in spent)
        self._remove_tasks(set(keys).difference(*(due[name] for name in due.keys() - spent)))

    def _remove_tasks(self, keys: Collection[str]) -> None:
        for job in self._remove(lambda job: job.key in keys):
            journal = self.planner.journal(job.key)
            journal.append("gone", lambda s, _: rules.mark_killed(s, job.uid))  # noqa: B023
        services, _ = self._api.listing("services", labelSelector=selector(self.submission.scope))
        for metadata in (service["metadata"] for service in services):
            if metadata["labels"].get("respot/key", metadata["name"]) in keys:
                self._api.delete("services", metadata["name"], metadata["uid"])

    @staticmethod
    def reconcile(
        store: Store, submitted: Submitted, *, after: str | None, say: Callable[[str], None]
    ) -> Mapping[str, Phase]:
        return Driver(store, submitted, say).run()

    def _define(self, tasks: Sequence[Task]) -> tuple[Submitted, Manifest]:
        self._chosen = tasks
        submitted = manifests.define(self.submission, tasks, lambda: self._api.namespace)
        return submitted, manifests.driver(self.submission, tasks, submitted)

    def _start(self, tasks: Sequence[Task], submitted: Submitted, is_changed: bool) -> str:
        api, snapshot = self._api, self._look()
        own = _active_drivers(snapshot, submitted)
        running = [job for job in own if not self._driver_fault(job, snapshot)]
        if running and not is_changed:
            return f"Attached to the driver {running[-1].name} in {api.namespace}."
        # One that is running may be about to end on what it read a moment ago.
        made = api.create("jobs", manifests.driver(self.submission, tasks, submitted))
        assert made
        for old in snapshot.drivers:
            if old.submission == submitted.digest or not old.is_active:
                api.delete("jobs", old.name, old.uid)
        note = self._await_driver(job_of(made))
        return f"The driver {made['metadata']['name']} in {api.namespace} {note}."

    def _look(self) -> Snapshot:
        return look(self._api, self.submission.scope)

    def _remove(self, is_meant: Callable[[Job], bool]) -> set[Job]:
        """Delete Jobs, and wait until their Pods have saved and gone."""
        removed: dict[str, Job] = {}
        began, has_spoken = time.monotonic(), False
        while jobs := list(filter(is_meant, (snapshot := self._look()).jobs.values())):
            fresh = [job for job in jobs if job.uid not in removed]
            in_parallel(lambda job: self._api.delete("jobs", job.name, job.uid), fresh)
            removed |= {job.uid: job for job in fresh}
            release_overdue(self._api, snapshot)
            if time.monotonic() - began > 5 and not has_spoken:
                has_spoken = True
                names = name_some(job.label or job.name for job in jobs)
                self.submission.say(f"waiting for {names} to stop")
            time.sleep(0.3)
        return set(removed.values())

    def _await_driver(self, driver: Job) -> str:
        """Stay until it runs, or shows why it cannot: afterwards nobody may be looking."""
        deadline = time.monotonic() + _DRIVER_START
        while time.monotonic() < deadline:
            time.sleep(0.3)
            snapshot = self._look()
            if fault := self._driver_fault(driver, snapshot):
                self._api.delete("jobs", driver.name, driver.uid)
                raise RespotError(f"the driver cannot run: {fault}")
            pods = snapshot.pods_of(driver)
            has_made_jobs = any(job.label for job in snapshot.jobs.values())
            if has_made_jobs or any(pod.has_ended for pod in pods):
                if any(pod.has_started for pod in pods):
                    return "is running"
            elif pods and pods[0].unschedulable_since:
                return f"waits for a node: {pods[0].trouble.partition(': ')[2]}"
            now = snapshot.jobs.get(driver.name)
            if (
                now
                and now.queued_since
                and time.monotonic() > deadline - _DRIVER_START + _ADMISSION
            ):
                return "waits for its queue to admit it"
            if not pods and (refused := self._refusals(snapshot, driver).get(driver.uid)):
                return f"waits for room: {refused}"
        return "is starting; `respot status` shows how it goes"

    def _driver_fault(self, driver: Job, snapshot: Snapshot) -> str:
        if not (pods := snapshot.pods_of(driver)):
            refused = self._refusals(snapshot, driver).get(driver.uid, "")
            return "" if "exceeded quota" in refused else refused  # Others may yet make room.
        [pod] = newest(pods)
        is_lasting = pod.exit_code in (1, 2, 69, 128) or pod.container == INSTALLER
        has_passed = pod.is_disrupted or pod.is_unlucky
        return pod.trouble if pod.is_stuck or (is_lasting and not has_passed) else ""

    def _refusals(self, snapshot: Snapshot, *also: Job) -> dict[str, str]:
        jobs = (job for job in (*snapshot.jobs.values(), *also) if job.is_active)
        has_none = any(all(pod.has_ended for pod in snapshot.pods_of(job)) for job in jobs)
        return read_refusals(self._api) if has_none else {}


def _active_drivers(snapshot: Snapshot, submitted: Submitted) -> list[Job]:
    return [d for d in snapshot.drivers if d.is_active and d.submission == submitted.digest]


def _drivers_trouble(drivers: Sequence[Job], snapshot: Snapshot, refused: Mapping[str, str]) -> str:
    trouble = _trouble(drivers[-1], snapshot, refused) if drivers else ""
    return trouble and f"the driver: {trouble}"


def _trouble(job: Job, snapshot: Snapshot, refused: Mapping[str, str]) -> str:
    return why_not_running(job, snapshot.pods_of(job), refused.get(job.uid, ""))
