"""The driver: reconcile in a loop, inside the cluster.

All that it must not forget is in the journals, written before the Job that shows it is deleted.
So it may be killed at any point, and two may run at once.
"""

from __future__ import annotations

import functools
import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from respot.base.errors import RespotError, name_some
from respot.journal import rules
from respot.journal.retries import should_move
from respot.orchestrators.errors import RequestError, TasksFailedError, tolerating
from respot.orchestrators.kubernetes import rendered
from respot.orchestrators.kubernetes.client import Api
from respot.orchestrators.kubernetes.objects import Job, Pod, refusal, why_not_running
from respot.orchestrators.kubernetes.rules import (
    Finding,
    Kind,
    record,
    review,
    size_for,
    with_more_memory,
)
from respot.orchestrators.kubernetes.watch import (
    Snapshot,
    WatchCache,
    read_refusals,
    release_overdue,
)
from respot.orchestrators.limits import Limits, has_room
from respot.orchestrators.lookout import DRIVERS_PATIENCE, Lookout
from respot.orchestrators.reconcile import Journals, Phase, advance, show
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store.api import Store

_ROUND = 1.0
_RECHECK = 3.0  # the store, for a task that has no Job
_RECHECK_RUNNING = 30.0
_CREATING = 2.0  # seconds of a round, so that a thousand new Jobs delay no replacement
_log = logging.getLogger(__name__)


class Driver:
    def __init__(self, store: Store, submitted: Submitted, say: Callable[[str], None]) -> None:
        self._tasks, self._journals, self._say = submitted.steps, Journals(store), say
        self._scope = submitted.shared["scope"]
        self._api = Api(submitted.shared["namespace"], None)
        self._said: dict[str, str] = {}
        self._cache = WatchCache(self._api, self._scope, lambda text: self._tell("cluster", text))
        self._phases: dict[str, Phase] = {}
        self._due: dict[str, float] = {}  # by label, when to read its journal again
        self._removed: set[str] = set()  # Jobs, by UID
        self._served: set[str] = set()
        self._round_began = 0.0
        self._limited = {task.key: task.limits for task in self._tasks if task.limits}
        self._unseen: dict[str, float] = {}  # of those, by key, when its Job was made
        self._busy: list[Limits] = []
        self._lookout = Lookout(store, say, DRIVERS_PATIENCE)
        self._refused: tuple[float, dict[str, str]] = -math.inf, {}  # when it was asked, and why
        self._submitted, self._has_begun = submitted, False

    def run(self) -> dict[str, Phase]:
        """Return when nothing more can run."""
        while True:
            self._cache.changed.clear()
            try:
                if snapshot := self._cache.snapshot():
                    uid = os.environ.get("RESPOT_JOB_UID")
                    own = next((job for job in snapshot.drivers if job.uid == uid), None)
                    if own and not self._has_begun:
                        rendered.begin(
                            self._journals.store,
                            self._submitted,
                            own,
                            self._api.namespace,
                            self._say,
                        )
                    self._round_began, self._has_begun = time.monotonic(), True
                    release_overdue(self._api, snapshot)
                    self._count_busy(snapshot)
                    visit = functools.partial(self._visit, snapshot=snapshot)
                    if not advance(self._tasks, self._phases, visit):
                        self._lookout.finish()
                        if own:
                            self._end(own, snapshot.pods_of(own))
                        return self._phases
            except RespotError as error:
                self._tell("cluster", str(error))
            time.sleep(0.05)
            self._cache.changed.wait(_ROUND)

    def _count_busy(self, snapshot: Snapshot) -> None:
        """A Job takes up its room from before the watch shows it, and until its Pods have gone."""
        jobs, since = snapshot.of_tasks, time.monotonic() - _RECHECK_RUNNING
        self._unseen = {
            k: made for k, made in self._unseen.items() if k not in jobs and made > since
        }
        self._busy = [self._limited[key] for key in (*jobs, *self._unseen) if key in self._limited]

    def _end(self, own: Job, pods: Sequence[Pod]) -> None:
        """Have its own Job end as the pipeline has, for the cluster's alerts to see."""
        has_sidecar = any(pod.has_sidecar for pod in pods)  # which would keep it running
        if failed := [label for label, phase in self._phases.items() if phase is Phase.FAILED]:
            limit = {"activeDeadlineSeconds": 1} if has_sidecar else {"backoffLimit": 0}
            with tolerating(403):
                self._api.patch("jobs", own.name, {"spec": limit})
                raise TasksFailedError(f"{name_some(failed)} has failed")
            self._say("it may not patch its Job to fail it. Apply respot's k8s/ folder again")
        if has_sidecar:
            self._api.delete("jobs", own.name, own.uid)

    def _visit(self, task: SubmittedTask, snapshot: Snapshot) -> Phase:
        try:
            if job := snapshot.of_tasks.get(task.key):
                self._tend(task, job, snapshot)
            phase = Phase.RUNNING if job else self._start(task)
        except RespotError as error:  # The store or the cluster is away, or one journal is damaged.
            self._tell(task.label, str(error))
            self._due[task.label] = time.monotonic() + _RECHECK
            return Phase.WAITING

        def why() -> str:
            trouble = job and why_not_running(
                job, snapshot.pods_of(job), self._refusal(job, snapshot)
            )
            return trouble or self._said.get(task.label, "")

        if show(self._lookout, task, phase, self._phases.get(task.label), why):
            self._tell(task.label, phase.value)
        return phase

    def _refusal(self, job: Job, snapshot: Snapshot) -> str:
        """Why a Job has had no Pod, which only an event says."""
        if job.is_suspended or snapshot.pods_of(job) or time.time() - job.created < _RECHECK:
            return ""
        if time.monotonic() - self._refused[0] > _RECHECK:
            self._refused = time.monotonic(), read_refusals(self._api)
        return self._refused[1].get(job.uid, "")

    def _start(self, task: SubmittedTask) -> Phase:
        """Make a Job, unless the task has ended or is running elsewhere."""
        now, phase = time.monotonic(), self._phases.get(task.label)
        is_new = task.label not in self._due
        may_start = task.key in self._unseen or has_room(task.limits, self._busy)
        if phase is Phase.QUEUED and not may_start:
            return phase
        if now < self._due.get(task.label, 0) or (is_new and now - self._round_began > _CREATING):
            return phase if phase in (Phase.FAILED, Phase.STOPPED) else Phase.WAITING
        self._due[task.label] = now + _RECHECK
        journal = self._journals.journal(task.key)
        state = journal.state()
        is_own = bool(state.attempt and state.attempt.claimant.job in self._removed)
        if phase := self._journals.decide(task, state, is_own_output=is_own):
            if phase is Phase.ELSEWHERE:
                self._tell(task.label, "it is running elsewhere")
            return phase
        if not may_start:
            self._due[task.label] = 0
            return Phase.QUEUED
        kind = self._journals.definition(task, state, "job")
        jobs = [task.definition, *task.definition.get("larger", ())]
        size = size_for(state, task.definition.get("memory", ("0",)))
        note = self._create(task, jobs[size][kind])
        if task.limits and not note and task.key not in self._unseen:
            self._unseen[task.key] = now
            self._busy.append(task.limits)
        if note is None:
            return Phase.WAITING
        where = " for on-demand nodes" if kind == "on_demand" else ""
        self._tell(task.label, note or f"its Job is made{where}")
        if note != state.note and (note or not state.attempt):
            journal.append("note", lambda s, _: s if s.failed else rules.set_note(s, note))
        return Phase.WAITING

    def _create(self, task: SubmittedTask, manifest: dict[str, Any]) -> str | None:
        """Why the Job cannot be made now; "" if it was made; None if another driver made it."""
        try:
            if self._api.create("jobs", manifest):
                return ""
        except RequestError as error:
            if error.status in (400, 413, 422):
                refused = Finding(Kind.FAILED, str(error))
                self._record(task, f"refused {time.time()}", refused, math.inf)
                return None
            if error.status != 403:
                raise
            return f"its Job is refused: {refusal(str(error))}"
        # A shared task's may well be another pipeline's.
        other = None if "is_shared" in task.definition else self._api.get("jobs", task.key)
        if other and other["metadata"].get("labels", {}).get("respot/scope") != self._scope:
            return f"the name {task.key} is taken by a Job with another store. Delete that Job"
        return None

    def _tend(self, task: SubmittedTask, job: Job, snapshot: Snapshot) -> None:
        """Remove a Job that has ended or must. The next round makes another if one is due."""
        if job.is_terminating or job.uid in self._removed:
            self._due[task.label] = 0
            return
        pods, seen = snapshot.pods_of(job), self._cache.pods_seen(job)
        is_due = time.monotonic() > self._due.get(task.label, 0)
        state = self._journals.journal(task.key).state() if is_due else None
        if state:
            self._due[task.label] = time.monotonic() + _RECHECK_RUNNING
            if state.attempt and state.attempt.claimant.job == job.uid and not seen:
                seen = 1  # Its Pod went before this driver began.
        finding = review(
            job,
            pods,
            nodes=task.definition["nodes"],
            seen=seen,
            spot_wait=task.definition.get("spot_wait") if job.is_spot else None,
            now=time.time(),
            refused=self._refusal(job, snapshot),
        )
        # A queue preempts a Job by suspending it, and would give the same Job spot nodes again.
        can_move = job.queued_since and job.is_spot and "on_demand" in task.definition
        if can_move and state and not pods and should_move(state):
            finding = Finding(Kind.STARVED, "its queue keeps taking its spot nodes away")
        if state and state.cancelled:
            finding = Finding(Kind.COMPLETE, "it is cancelled")
        if finding is None:
            self._serve(task, job)
            return
        if sizes := task.definition.get("memory"):
            state = self._journals.journal(task.key).append(
                "more memory",
                lambda s, _: with_more_memory(s, pods, sizes, uid=job.uid, now=time.time()),
            )
            finding = replace(finding, reason=state.note) if state.faulted == job.uid else finding
        self._record(task, job.uid, finding, job.created)
        self._api.delete("jobs", job.name, job.uid)
        self._removed.add(job.uid)
        self._due[task.label] = 0
        if finding.reason:
            self._tell(task.label, finding.reason)

    def _record(self, task: SubmittedTask, uid: str, finding: Finding, created: float) -> None:
        _log.debug("%s: the Job %s is %s. %s", task.label, uid, finding.kind.value, finding.reason)
        self._journals.journal(task.key).append(
            finding.kind.value,
            lambda state, _: record(
                state, finding, uid=uid, created=created, policy=task.policy, now=time.time()
            ),
        )

    def _serve(self, task: SubmittedTask, job: Job) -> None:
        """Give the nodes of a Job their names. The Service goes when its Job does."""
        if job.uid in self._served or not (service := task.definition.get("service")):
            return
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": job.uid}
        owned = service | {"metadata": service["metadata"] | {"ownerReferences": [owner]}}
        found = self._api.create("services", owned) or self._api.get("services", job.name)
        if found and found["metadata"].get("ownerReferences", [owner])[0]["uid"] == job.uid:
            self._served.add(job.uid)  # Otherwise it is the last Job's, and about to go.

    def _tell(self, subject: str, text: str) -> None:
        if self._said.get(subject) != text:
            self._said[subject] = text
            self._say(text if subject == "cluster" else f"{subject}: {text}")
