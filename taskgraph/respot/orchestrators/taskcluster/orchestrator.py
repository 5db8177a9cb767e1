"""`submit`, `status`, `logs`, `cancel` and `check` on Taskcluster."""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from respot.base.addresses import is_bucket
from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.base.units import count_text
from respot.journal import rules
from respot.orchestrators.api import Check, RemoteStatus
from respot.orchestrators.reconcile import Phase, observed
from respot.orchestrators.secrets import secrets_by_source
from respot.orchestrators.taskcluster import definitions
from respot.orchestrators.taskcluster.client import Client, Status
from respot.orchestrators.taskcluster.ids import own_run
from respot.orchestrators.taskcluster.reconcile import Successors
from respot.orchestrators.taskcluster.scopes import missing, scopes_to_create
from respot.orchestrators.taskcluster.store.artifacts import Artifacts
from respot.orchestrators.taskcluster.store.run_artifacts import RunArtifacts
from respot.orchestrators.taskcluster.store.upload_task import carrying, scopes_to_carry
from respot.pipeline.graph import Task
from respot.planning.plan import Plan, PlanKind, Planner
from respot.planning.submitted import Submitted, SubmittedTask, get_submitted, put_submitted
from respot.store.heartbeat import INTERVAL, is_live
from respot.store.last_submission import LastTarget, write_last_target

_FOLLOW_UP_WAIT = 600.0


class TaskclusterOrchestrator:
    _graph: Submitted
    _tasks: Sequence[Task]

    def __init__(self, planner: Planner, last: LastTarget | None) -> None:
        self._planner, self._submission, self._store = planner, planner.submission, planner.store
        self._last = last
        self._cached: set[str] = set()

    @functools.cached_property
    def _services(self) -> Client:
        return Client()

    @functools.cached_property
    def _successors(self) -> Successors:
        return Successors(self._services, self._store, self._graph, self._submission.say)

    @functools.cached_property
    def _held(self) -> list[str]:
        return list(self._services.call("auth.currentScopes")["scopes"])

    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        self._render(tasks)
        yield Check(f"Taskcluster at {self._services.root_url}")
        lacking = missing(self._scopes(), self._held)
        yield Check("your scopes", f"missing: {name_some(lacking, 50)}" if lacking else "")
        wanted = secrets_by_source(tasks, lambda settings: settings.taskcluster.secret)
        for name, fields in wanted.items():
            if not missing([f"secrets:get:{name}"], self._held):
                found = self._services.find("secrets.get", name)
                absent = sorted(fields - set(found["secret"])) if found else None
                problem = f"it has no {name_some(absent)}" if absent else ""
                yield Check(f"the secret {name}", problem if found else "it does not exist")
        if not self._graph.shared["follow_up"]:
            yield Check("follow-up tasks", _NO_FOLLOW_UPS, is_fatal=False)

    @contextmanager
    def submitting(self, tasks: Sequence[Task]) -> Iterator[Callable[[str], bool]]:
        self._render(tasks)
        if lacking := missing(self._scopes(), self._held):
            raise RespotError(f"nothing was sent, for want of the scope {name_some(lacking, 20)}")
        in_parallel(self._note_the_dead, [task.key for task in tasks])
        with self._writing():
            yield lambda key: _is_active(self._successors.line(key).last)

    def stage(self, plans: Sequence[Plan]) -> None:
        self._cached = {p.task.label for p in plans if p.kind is PlanKind.CACHED}
        for plan in plans:
            if plan.kind is PlanKind.RUNNING and not _is_active(
                self._successors.line(plan.task.key).last
            ):
                raise RespotError(
                    f"{plan.task.label} is running elsewhere: {plan.why}. Stop it first."
                )
        self._upload([plan.task for plan in plans if plan.task.label not in self._cached])

    def start(self, is_changed: bool) -> str:
        self._successors.submit(self._cached)
        made, group = self._successors.made, self._graph.shared["group"]
        if run := own_run():
            self._publish(run)
        if not self._graph.shared["follow_up"]:
            self._submission.say(f"warning: {_NO_FOLLOW_UPS}")
        if not made:
            return "Attached to the tasks that are there."
        return (
            f"Made {count_text(len(made), 'task')}: {self._services.root_url}/tasks/groups/{group}"
        )

    def render(self, tasks: Sequence[Task]) -> str:
        """With `--upload`."""
        self._tasks = tasks
        self._graph, text = definitions.render(self._submission, tasks)
        with self._writing():
            self._upload(tasks)
        return text

    def follow(self) -> Iterator[Mapping[str, tuple[Phase, str]]]:
        ended: dict[str, float] = {}  # tasks that are due a successor, and since when
        patience = _FOLLOW_UP_WAIT if self._graph.shared["follow_up"] else 0

        def visit(step: SubmittedTask) -> tuple[Phase, str]:
            standing, now = self._successors.observe(step), time.monotonic()
            task = standing.task if standing.phase is Phase.WAITING else None
            if task and task.is_resolved and now - ended.setdefault(task.id, now) >= patience:
                self._successors.follow(step.key)
            return standing.phase, standing.note or _whereabouts(standing.task)

        phases = dict.fromkeys(self._cached, Phase.CACHED)
        return observed(self._graph.steps, phases, visit, self._submission.say)

    def sight(self, tasks: Sequence[Task]) -> Mapping[str, RemoteStatus]:
        self._recall()
        keys = {task.key for task in tasks}
        steps = [step for step in self._graph.steps if step.key in keys]
        found = {}
        for step, standing in zip(steps, in_parallel(self._successors.observe, steps), strict=True):
            if task := standing.task:
                word = {Phase.FAILED: "failed", Phase.STOPPED: "cancelled"}.get(standing.phase)
                word = word or {"pending": "pending", "running": "starting"}.get(
                    task.state, "waiting"
                )
                note = "" if task.state == "running" else standing.note or _whereabouts(task)
                found[step.key] = RemoteStatus(word, note)
        return found

    def log(self, task: Task | None) -> bytes:
        self._recall()
        keys = [task.key] if task else [step.key for step in self._graph.steps]
        found = [t for key in keys for t in self._successors.line(key).refresh().tasks]
        if not task:
            names = (
                definitions.follow_up_id(self._graph, t.id) for t in found if t.state != "completed"
            )
            found = list(filter(None, map(self._services.status, names)))
        ran = [
            (r.started, t.id, n)
            for t in found
            for n, r in enumerate(t.runs)
            if r.started and r.resolved
        ]
        if not ran:
            return b""
        log = RunArtifacts(self._services, "public/logs", *max(ran)[1:]).open("live_backing.log")
        return b"".join(log or ())

    def cancel(self, tasks: Sequence[Task] | None) -> Mapping[str, str]:
        self._recall()
        meant = {task.label for task in tasks or ()}
        for step in self._graph.steps:
            if tasks is None or meant.intersection(step.needs):
                meant.add(step.label)
        steps = [step for step in reversed(self._graph.steps) if step.label in meant]

        def cancel(step: SubmittedTask) -> Status | None:
            task = self._successors.line(step.key).refresh().last
            if task and task.is_resolved:  # Its follow-up may be about to make a successor.
                self._successors.cancel(task)
                task = self._successors.line(step.key).refresh().last
            if task and not task.is_resolved:
                self._successors.cancel(task)
                return task
            return None

        stopped = [(s, t) for s, t in zip(steps, in_parallel(cancel, steps), strict=True) if t]
        for step, task in stopped:
            if task.state == "running":
                self._await_save(step, task)
        return {step.label: step.key for step, _ in reversed(stopped)}

    def _await_save(self, step: SubmittedTask, task: Status) -> None:
        """The entrypoint sees the cancel within seconds, long before its worker does."""
        deadline = time.monotonic() + 2 * INTERVAL + step.definition["grace"]
        while time.monotonic() < deadline:
            attempt = self._planner.journal(step.key).state().attempt
            if not attempt or attempt.end or attempt.claimant.job != task.id:
                return
            time.sleep(1)

    def _render(self, tasks: Sequence[Task]) -> None:
        if not is_bucket(self._store.url):
            raise UsageError(
                f"the store is the folder {self._store.url}, which no worker would have. "
                'Use a bucket, or "store: taskcluster".'
            )
        group = scheduler = None
        if run := own_run():
            group = os.environ["TASK_GROUP_ID"]
            scheduler = self._services.call("queue.task", run[0])["schedulerId"]
        self._tasks = tasks
        definitions.check(tasks)  # A fault in the file shows with no deployment at hand.
        self._graph = definitions.submitted(self._submission, tasks, group, scheduler, self._held)

    def _recall(self) -> None:
        """The graph as it was submitted, whatever has become of the file."""
        if self._last and self._last.submission:
            self._graph = get_submitted(self._store, self._last.submission)
        else:
            self._graph = definitions.submitted(
                self._submission, list(self._submission.graph.tasks.values())
            )

    def _scopes(self) -> set[str]:
        made = definitions.variants(self._graph.steps)
        made += filter(None, [self._graph.shared["follow_up"]])
        scopes = {"queue:status:*", "queue:get-task:*"}.union(*map(scopes_to_create, made))
        if isinstance(self._store, Artifacts):
            scopes |= scopes_to_carry(self._store.url, self._tasks[0].settings.taskcluster)
        return scopes

    def _writing(self) -> AbstractContextManager[None]:
        if not isinstance(self._store, Artifacts):
            return nullcontext()
        return carrying(self._store, self._services, self._tasks[0].settings.taskcluster)

    def _upload(self, tasks: Sequence[Task]) -> None:
        self._submission.send(self._store, tasks)
        put_submitted(self._store, self._graph)
        here = LastTarget("taskcluster", submission=self._graph.digest)
        write_last_target(self._store, self._submission.graph.name, here)

    def _note_the_dead(self, key: str) -> None:
        """A killed attempt's heartbeat stays fresh for a while."""
        task = self._successors.disregard_end(key)
        if task and task.state != "completed":
            journal = self._planner.journal(key)
            if is_live(self._store, journal.state()):
                journal.append("gone", lambda state, _: rules.mark_killed(state, task.id))

    def _publish(self, run: tuple[str, int]) -> None:
        """A decision task shows the graph as it stands, with the tasks that it found there."""
        graph = {}
        for step in self._graph.steps:
            if step.label not in self._cached and (task := self._successors.line(step.key).last):
                definition = self._successors.made.get(task.id) or self._services.call(
                    "queue.task", task.id
                )
                graph[task.id] = {"label": step.label, "key": step.key, "task": definition}
        data, status = json.dumps(graph, indent=1).encode(), self._services.status(run[0])
        assert status
        RunArtifacts(self._services, "public", *run).put(
            "task-graph.json", [data], len(data), status.expires
        )


_NO_FOLLOW_UPS = (
    'with no "taskcluster.control_queue", a task that outlasts its reruns or its deadline goes on '
    "only under `submit --wait`, or at the next `submit`"
)


def _is_active(task: Status | None) -> bool:
    return task is not None and task.state in ("pending", "running")


def _whereabouts(task: Status | None) -> str:
    if not task:
        return ""
    return f"{task.id}, run {len(task.runs) - 1}, is {task.state}" if task.runs else f"as {task.id}"
