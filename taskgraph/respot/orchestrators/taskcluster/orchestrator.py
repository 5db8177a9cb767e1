"""Taskcluster, as the commands see it."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from respot.base.addresses import is_artifacts, is_bucket
from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.base.units import count_text
from respot.journal import rules
from respot.orchestrators.api import Check, IsTaken, Orchestrator, Planned, RemoteStatus
from respot.orchestrators.lookout import DRIVERS_PATIENCE, Lookout
from respot.orchestrators.reconcile import Phase, Phases, observed, with_dependants, with_note
from respot.orchestrators.secrets import secrets_by_source
from respot.orchestrators.taskcluster import definitions
from respot.orchestrators.taskcluster.client import Client, Status
from respot.orchestrators.taskcluster.ids import own_run
from respot.orchestrators.taskcluster.images import has_published
from respot.orchestrators.taskcluster.reconcile import Successors
from respot.orchestrators.taskcluster.runtime import TaskclusterRuntime
from respot.orchestrators.taskcluster.scopes import missing, scopes_to_create
from respot.orchestrators.taskcluster.store.artifacts import Artifacts
from respot.orchestrators.taskcluster.store.run_artifacts import RunArtifacts
from respot.orchestrators.taskcluster.store.upload_task import scopes_to_upload, uploading
from respot.pipeline.graph import Task
from respot.planning.plan import Plan, PlanKind
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store import json_records
from respot.store.api import Store
from respot.store.catalog.last_submission import LastTarget, read_last_target
from respot.store.heartbeat import INTERVAL, is_live

_FOLLOW_UP_WAIT = 600.0
_NO_FOLLOW_UPS = (
    'with no "taskcluster.control_queue", a task that outlasts its reruns or its deadline goes on '
    "only under `submit --wait`, or at the next `submit`"
)


class TaskclusterOrchestrator(Orchestrator):
    name = "taskcluster"
    _sent: tuple[Successors, Planned]  # by `submit`, for `follow`

    @functools.cached_property
    def _client(self) -> Client:
        return Client()

    @functools.cached_property
    def _held(self) -> list[str]:
        return list(self._client.call("auth.currentScopes")["scopes"])

    def render(self, tasks: Sequence[Task], *, upload: bool) -> str:
        submitted, text = definitions.render(self.submission, tasks)
        if upload:
            with self._writing(tasks):
                self.send(tasks, submitted, self._target(submitted))
        return text

    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        submitted = self._define(tasks)
        yield Check(f"Taskcluster at {self._client.root_url}")
        lacking = self._lacking_scopes(tasks, submitted)
        yield Check("your scopes", f"missing: {name_some(lacking, 50)}" if lacking else "")
        wanted = secrets_by_source(tasks, lambda settings: settings.taskcluster)
        for name, fields in wanted.items():
            if not missing([f"secrets:get:{name}"], self._held):
                found = self._client.find("secrets.get", name)
                absent = sorted(fields - set(found["secret"])) if found else None
                problem = f"it has no {name_some(absent)}" if absent else ""
                yield Check(f"the secret {name}", problem if found else "it does not exist")
        if not submitted.shared["follow_up"]:
            yield Check("follow-up tasks", _NO_FOLLOW_UPS, is_fatal=False)

    def vet(self, tasks: Sequence[Task]) -> None:
        if "TASKCLUSTER_PROXY_URL" in os.environ and not is_artifacts(self.submission.graph.store):
            _load_secrets(tasks[0])
        self._require_bucket()
        definitions.define(self.submission, tasks, scheduler="-")

    def submit(
        self, tasks: Sequence[Task], prepare: Callable[[], None], plan: Callable[[IsTaken], Planned]
    ) -> str:
        submitted = self._define(tasks)
        if lacking := self._lacking_scopes(tasks, submitted):
            raise RespotError(f"nothing was sent, as you lack the scope {name_some(lacking, 20)}")
        prepare()
        successors = self._successors(submitted)
        in_parallel(lambda task: self._mark_if_killed(successors, task.key), tasks)

        def is_taken(key: str) -> bool:
            last = successors.chain(key).last
            return last is not None and last.state in ("pending", "running")

        with self._writing(tasks):
            planned = self._with_images(plan(is_taken), successors)
            for p in planned.plans:
                if p.kind is PlanKind.RUNNING and not is_taken(p.task.key):
                    raise RespotError(
                        f"{p.task.label} is running elsewhere: {p.why}. Stop it first."
                    )
            self.send(planned.due, submitted, self._target(submitted))
        self._sent = successors, planned
        return self._start(successors, planned) if planned.due else ""

    def follow(self) -> Iterator[Phases]:
        successors, planned = self._sent
        ended: dict[str, float] = {}  # tasks that are due a successor, and since when
        patience = _FOLLOW_UP_WAIT if successors.submitted.shared["follow_up"] else 0

        def visit(task: SubmittedTask) -> tuple[Phase, str]:
            state, now = successors.observe(task), time.monotonic()
            is_lost = state.phase.is_lost and successors.outlive_losses
            last = state.status if state.phase is Phase.WAITING or is_lost else None
            if last and last.is_resolved and now - ended.setdefault(last.id, now) >= patience:
                successors.follow(task.key)
                ended[last.id] = math.inf if is_lost else ended[last.id]
            if task.limits and state.status and state.status.state == "unscheduled":
                return Phase.QUEUED, ""
            if state.phase is Phase.FAILED and state.status and not patience:
                self.lookout.see_ended(task, state.note, state.status.id)
            if state.phase is Phase.RUNNING:
                stored = self.planner.journal(task.key).state()
                if stored.held(time.time()):
                    return with_note(Phase.FAILED, stored)
            return state.phase, state.note or _status_text(state.status)

        return observed(successors.submitted.steps, planned.cached, visit, self.lookout)

    def describe(self, keys: Sequence[str]) -> Mapping[str, RemoteStatus]:
        known = {t.key: (one, t) for one in self._known(keys) for t in one.submitted.steps}
        wanted, found = [known[key] for key in keys if key in known], {}
        states = in_parallel(lambda pair: pair[0].observe(pair[1]), wanted)
        for (_, task), state in zip(wanted, states, strict=True):
            if last := state.status:
                ended = {Phase.FAILED: "failed", Phase.STOPPED: "cancelled"}.get(state.phase)
                word = {"pending": "pending", "running": "starting"}.get(last.state, "waiting")
                note = "" if last.state == "running" else state.note or _status_text(last)
                found[task.key] = RemoteStatus(ended or word, note)
        return found

    def log(self, key: str | None) -> bytes:
        successors = self._recall()
        submitted = successors.submitted
        keys = [key] if key else [task.key for task in submitted.steps]
        found = [t for each in keys for t in successors.chain(each).refresh().tasks]
        if not key:
            unfinished = (t.id for t in found if t.state != "completed")
            names = (definitions.follow_up_id(submitted, t) for t in unfinished)
            found = list(filter(None, map(self._client.status, names)))
        runs = ((t.id, number, run) for t in found for number, run in enumerate(t.runs))
        ran = [(run.started, name, n) for name, n, run in runs if run.started and run.resolved]
        if not ran:
            return b""
        log = RunArtifacts(self._client, "public/logs", *max(ran)[1:]).open("live_backing.log")
        return b"".join(log or ())

    def at_work(self) -> Mapping[str, str]:
        found: dict[str, str] = {}
        for successors in self._known():
            tasks = successors.submitted.steps
            lasts = in_parallel(successors.last, [task.key for task in tasks])
            pairs = zip(tasks, lasts, strict=True)
            found |= {task.key: task.label for task, last in pairs if last and not last.is_resolved}
        return found

    def cancel(self, keys: Collection[str]) -> Mapping[str, str]:
        """What cannot do without a cancelled task could never start, so it goes too."""
        graphs: dict[str, list[Successors]] = {}  # by key. Each has a follow-up of its own.
        meant: dict[str, SubmittedTask] = {}
        for successors in self._known(keys):
            tasks = successors.submitted.steps
            for task in with_dependants(tasks, (t.label for t in tasks if t.key in keys)):
                graphs.setdefault(task.key, []).append(successors)
                meant[task.key] = task

        def cancel(key: str) -> Status | None:
            first, *others = graphs[key]
            last = first.last(key)
            if last and last.is_resolved:  # Its follow-up may be about to make a successor.
                first.cancel(last, others)
                last = first.last(key)
            if last and not last.is_resolved:
                first.cancel(last, others)
                return last
            return None

        ended = in_parallel(cancel, list(meant)[::-1])[::-1]  # dependants first
        stopped = [(task, last) for task, last in zip(meant.values(), ended, strict=True) if last]
        for task, last in stopped:
            if last.state == "running":
                self._await_save(task, last)
        for task, _ in stopped:  # Its follow-ups would have let the others go on.
            for successors in graphs[task.key]:
                has_others = any(other.key not in meant for other in successors.submitted.steps)
                if has_others and successors.outlive_losses:
                    successors.follow(task.key)
        return {task.key: task.label for task, _ in stopped}

    @staticmethod
    def reconcile(
        store: Store, submitted: Submitted, *, after: str | None, say: Callable[[str], None]
    ) -> Mapping[str, Phase]:
        if not after:
            raise UsageError("on Taskcluster, --after must name the key whose task has ended")
        states = Successors(Client(), store, submitted, say).follow(after)
        lookout = Lookout(store, say, DRIVERS_PATIENCE)
        for task in (task for task in submitted.steps if task.key == after):
            if (state := states.get(task.label)) and state.phase is Phase.FAILED and state.status:
                lookout.see_ended(task, state.note, state.status.id)
        lookout.finish()
        return {label: state.phase for label, state in states.items()}

    def _with_images(self, planned: Planned, successors: Successors) -> Planned:
        """A finished key whose image is no artifact yet gets a task that only makes it one."""
        images, url = definitions.images_built(planned.due), self.planner.store.url

        def judged(plan: Plan) -> Plan:
            task = plan.task
            for path in images.get(task.label, ()) if plan.kind is PlanKind.CACHED else ():
                if not has_published(self._client, url, successors.last(task.key), path):
                    if task.own_key:
                        raise RespotError(
                            f"{task.label} reuses {task.key}, whose {path} is no artifact"
                        )
                    return replace(plan, kind=PlanKind.RESUMED)
            return plan

        return replace(planned, plans=list(map(judged, planned.plans)))

    def _start(self, successors: Successors, planned: Planned) -> str:
        successors.submit(set(planned.cached))
        if run := own_run():
            self._publish(run, successors, planned.due)
        if not successors.submitted.shared["follow_up"]:
            self.submission.say(f"warning: {_NO_FOLLOW_UPS}")
        if not successors.made:
            return "Attached to the tasks that are there."
        count = count_text(len(successors.made), "task")
        return f"Made {count}: {self._client.root_url}/tasks/groups/{successors.group}"

    def _await_save(self, task: SubmittedTask, status: Status) -> None:
        """The entrypoint sees the cancel within seconds, long before its worker does."""
        deadline = time.monotonic() + 2 * INTERVAL + task.definition["grace"]
        while time.monotonic() < deadline:
            attempt = self.planner.journal(task.key).state().attempt
            if not attempt or attempt.end or attempt.claimant.job != status.id:
                return
            time.sleep(1)

    def _require_bucket(self) -> None:
        if not is_bucket(url := self.submission.graph.store):
            raise UsageError(
                f"the store is the folder {url}, which no worker would have. "
                'Use a bucket, or "store: taskcluster".'
            )

    def _define(self, tasks: Sequence[Task]) -> Submitted:
        self._require_bucket()
        group = scheduler = None
        if run := own_run():
            group = os.environ["TASK_GROUP_ID"]
            scheduler = self._client.call("queue.task", run[0])["schedulerId"]
        return definitions.define(self.submission, tasks, group, scheduler, lambda: self._held)

    def _successors(self, submitted: Submitted) -> Successors:
        return Successors(self._client, self.planner.store, submitted, self.submission.say)

    def _recall(self) -> Successors:
        """For the graph as it was last submitted, whatever has become of the file."""
        return next(reversed(self._known()), None) or self._as_defined()

    def _known(self, keys: Collection[str] = ()) -> list[Successors]:
        """For each submission that may be at work, oldest first. One of them has each of `keys`."""
        last, found = read_last_target(self.planner.store, self.submission.graph.name), []
        for name in last.submissions if last else ():
            if (submitted := self.stored(name)) and submitted.steps:
                found.append(self._successors(submitted))
        missing = set(keys) - {task.key for one in found for task in one.submitted.steps}
        is_lacking = any(task.key in missing for task in self.submission.graph.tasks.values())
        return [self._as_defined(), *found] if is_lacking else found

    def _as_defined(self) -> Successors:
        tasks = list(self.submission.graph.tasks.values())
        return self._successors(definitions.define(self.submission, tasks))

    def _target(self, submitted: Submitted) -> LastTarget:
        """The queue cannot be searched, so the store names each submission that is at work."""
        own, earlier = {task.key for task in submitted.steps}, []
        for other in self._known():
            keys = (task.key for task in reversed(other.submitted.steps) if task.key not in own)
            if any((last := other.last(key)) and not last.is_resolved for key in keys):
                earlier.append(other.submitted.digest)
        return LastTarget("taskcluster", submission=submitted.digest, earlier=tuple(earlier))

    def _lacking_scopes(self, tasks: Sequence[Task], submitted: Submitted) -> list[str]:
        made = definitions.variants(submitted.steps)
        made += filter(None, [submitted.shared["follow_up"]])
        scopes = {"queue:status:*", "queue:get-task:*"}.union(*map(scopes_to_create, made))
        if isinstance(store := self.planner.store, Artifacts):
            scopes |= scopes_to_upload(store.url, tasks[0].settings.taskcluster)
        return missing(scopes, self._held)

    def _writing(self, tasks: Sequence[Task]) -> AbstractContextManager[None]:
        if not isinstance(store := self.planner.store, Artifacts):
            return nullcontext()
        return uploading(store, self._client, tasks[0].settings.taskcluster)

    def _mark_if_killed(self, successors: Successors, key: str) -> None:
        """A killed attempt's heartbeat stays fresh for a while."""
        last, journal = successors.disregard_end(key), self.planner.journal(key)
        if last and last.state != "completed" and is_live(journal.store, journal.state()):
            journal.append("gone", lambda state, _: rules.mark_killed(state, last.id))

    def _publish(self, run: tuple[str, int], successors: Successors, due: Sequence[Task]) -> None:
        """A decision task shows the graph as it stands, with the tasks that it found there."""
        graph = {}
        for task in due:
            if last := successors.chain(task.key).last:
                made = successors.made.get(last.id) or self._client.call("queue.task", last.id)
                graph[last.id] = {"label": task.label, "key": task.key, "task": made}
        data, own = json_records.encode(graph, indent=1), self._client.status(run[0])
        assert own
        artifacts = RunArtifacts(self._client, "public", *run)
        artifacts.put("task-graph.json", [data], len(data), own.expires)


def _load_secrets(task: Task) -> None:
    """A decision task reaches the bucket as the pipeline's first task does."""
    if task.settings.secrets and (secret := task.settings.taskcluster.secret):
        TaskclusterRuntime().load_secrets(
            secret, definitions.secrets_of(task.settings.taskcluster, task.settings.secrets)
        )


def _status_text(task: Status | None) -> str:
    if not task:
        return ""
    return f"{task.id}, run {len(task.runs) - 1}, is {task.state}" if task.runs else f"as {task.id}"
