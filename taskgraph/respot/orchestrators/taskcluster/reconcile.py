"""Reconcile on Taskcluster: each unfinished key gets one task that can run, and a follow-up.

A task cannot be edited, so a key that outlasts one gets a successor, and its dependants get new
tasks that depend on that. Two who do this at once may each see an old parent; both read again until
nothing changes, and a task that depends on a dead one never starts.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from respot.base.errors import RespotError
from respot.base.parallel import in_parallel
from respot.base.units import parse_time
from respot.files.checksums import digest
from respot.orchestrators.reconcile import Journals, Phase
from respot.orchestrators.taskcluster import definitions
from respot.orchestrators.taskcluster.chain import TaskChain
from respot.orchestrators.taskcluster.client import Client, QueueError, Status, status_of
from respot.orchestrators.taskcluster.definitions import Definition
from respot.orchestrators.taskcluster.rules import Fate, Finding, judge
from respot.orchestrators.taskcluster.store.artifacts import Artifacts
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store.api import Store

_MOST_BARREN = 10  # tasks in a row with no new checkpoint
_MOST_PASSES = 50
_LEAST_LIFE = 10 * 86400
_RESENDABLE = 14 * 60


@dataclass(frozen=True)
class TaskState:
    phase: Phase
    task: Status | None = None  # what a dependant is to wait for
    note: str = ""


class Successors:
    def __init__(
        self, services: Client, store: Store, graph: Submitted, say: Callable[[str], None]
    ) -> None:
        self.made: dict[str, Definition] = {}
        self.line = functools.cache(lambda key: TaskChain(services, store.url, key))
        self._services, self._store, self._graph, self._say = services, store, graph, say
        self._ledger = Journals(store)
        self._definition = functools.cache(lambda task: services.call("queue.task", task))
        self._void: set[str] = set()
        self._followed: set[str] = set()
        self._has_changed = False

    def disregard_end(self, key: str) -> Status | None:
        """Call it before the store is read: a task that has ended by now is an earlier one's."""
        task = self.line(key).refresh().last
        if task and task.is_resolved:
            self._void.add(task.id)
            return task
        return None

    def submit(self, cached: Collection[str]) -> dict[str, TaskState]:
        """Start all but the cached steps, whatever became of their earlier tasks."""
        due = [step for step in self._graph.steps if step.label not in cached]
        return self._settle(due, dict.fromkeys(cached, TaskState(Phase.CACHED)))

    def follow(self, key: str) -> dict[str, TaskState]:
        """Go on after a key's task has ended: with that key, and all that depend on it."""
        if (last := self.line(key).refresh().last) and last.state == "completed":
            return {}
        affected: dict[str, SubmittedTask] = {}
        for step in self._graph.steps:
            if step.key == key or any(need in affected for need in step.needs):
                affected[step.label] = step
        return self._settle(list(affected.values()), {})

    def observe(self, step: SubmittedTask) -> TaskState:
        """Where a step stands by its own last task. It changes nothing."""
        task = self.line(step.key).refresh().last
        if task and task.state == "completed":
            return TaskState(Phase.DONE)
        if task and not task.is_resolved:
            return TaskState(Phase.RUNNING if task.state == "running" else Phase.WAITING, task)
        if not task or not (verdict := self._judge(step, task)):
            is_done = self._ledger.journal(step.key).state().output
            return TaskState(Phase.DONE if is_done else Phase.WAITING)
        phases = {Fate.FAILED: Phase.FAILED, Fate.CANCELLED: Phase.STOPPED}
        return TaskState(phases.get(verdict.fate, Phase.WAITING), task, verdict.reason)

    def cancel(self, task: Status) -> None:
        """Its follow-up goes first, or it would start."""
        for name in (definitions.follow_up_id(self._graph, task.id), task.id):
            try:
                self._services.find("queue.cancelTask", name)
            except QueueError as error:
                if error.status != 409:  # Its deadline has passed.
                    raise

    def _settle(
        self, steps: Sequence[SubmittedTask], fixed: Mapping[str, TaskState]
    ) -> dict[str, TaskState]:
        own = {step.label for step in steps}
        needed = {need for step in steps for need in step.needs} - own - set(fixed)
        outside = [step for step in self._graph.steps if step.label in needed]
        for _ in range(_MOST_PASSES):
            self._has_changed = False
            seen = zip(outside, in_parallel(self.observe, outside), strict=True)
            standings = {**fixed, **{step.label: standing for step, standing in seen}}
            for level in _levels(steps):
                found = in_parallel(lambda s: self._tend(s, standings), level)  # noqa: B023
                standings |= {s.label: standing for s, standing in zip(level, found, strict=True)}
            if not self._has_changed:
                return standings
        raise RespotError("the tasks keep changing. Submit again.")

    def _tend(self, step: SubmittedTask, standings: Mapping[str, TaskState]) -> TaskState:
        line = self.line(step.key).refresh()
        task, needs = line.last, [standings[need] for need in step.needs if need in standings]
        if lost := [need for need in needs if need.phase.is_lost]:
            dead = {need.task.id for need in lost if need.task}
            if task and task.state == "unscheduled" and dead & set(self._needs_of(task)):
                self._abandon(task)
            return TaskState(Phase.SKIPPED, task)
        if any(need.phase is Phase.WAITING and not need.task for need in needs):
            return TaskState(Phase.WAITING)  # A submitter died half way. The next one goes on.
        wanted = [need.task.id for need in needs if need.task and not need.phase.is_finished]
        verdict = None
        if task and not task.is_resolved:
            if task.state != "unscheduled" or self._can_start(step, task, wanted):
                self._follow_up(step, task)
                return TaskState(Phase.WAITING, task)
        elif task and task.id not in self._void:
            if (standing := self.observe(step)).phase.is_over or line.last != task:
                self._has_changed = self._has_changed or line.last != task
                self._record(step, task)
                return standing
            verdict = self._record(step, task)
        return self._succeed(step, line, wanted, verdict)

    def _can_start(self, step: SubmittedTask, task: Status, wanted: Sequence[str]) -> bool:
        """Whether an unscheduled task waits for just what it should."""
        if self._unsent(step, len(self.line(step.key).tasks)):
            return False
        needs = set(self._needs_of(task))
        own = set(step.definition["task"].get("dependencies", ()))
        others = [self._services.status(name) for name in needs - set(wanted) - own]
        if not needs >= set(wanted) or not all(t and t.state == "completed" for t in others):
            return False
        if wanted or own:
            return True
        # A crash inside createTask can leave it so. The very same definition repairs that.
        definition = self._definition(task.id)
        if time.time() - parse_time(definition["created"]) < _RESENDABLE:
            self._create(task.id, definition)
            return True
        ended = [t.runs[-1].resolved or 0 for t in others if t]
        return time.time() - max(ended, default=0) < _RESENDABLE

    def _succeed(
        self, step: SubmittedTask, line: TaskChain, needs: Sequence[str], verdict: Finding | None
    ) -> TaskState:
        old, name, generation, now = line.last, line.next_id, len(line.tasks), time.time()
        before = self._extra(old) if old and (verdict or not old.is_resolved) else {}
        moves = (
            before.get("on_demand") or (verdict and verdict.moves)
        ) and "on_demand" in step.definition
        own = step.definition["on_demand" if moves else "task"]
        definition = definitions.stamped(
            own, name, generation, needs, self._graph.shared["group"], now
        )
        if old:  # A line expires as one, or it would have a hole at its start.
            definition["expires"] = old.expires
            if parse_time(old.expires) < now + _LEAST_LIFE:
                raise RespotError(
                    f"the tasks of {step.label} expire on {old.expires[:10]}, too soon for more. "
                    "Submit it after that, or with another store."
                )
        extra = {"on_demand": bool(moves), "objects": self._unsent(step, generation)}
        extra |= self._progress(old, verdict) if old and verdict else {}
        definition["extra"] = definition.get("extra", {}) | {"respot": extra}
        self._has_changed = True
        if not (task := self._create(name, definition)):
            return TaskState(Phase.WAITING, line.refresh().last)
        self.made[name] = definition
        if verdict:
            self._say(
                f"{step.label}: {verdict.reason}; it goes on as {name} on {own['taskQueueId']}"
            )
        self._follow_up(step, task)
        if old and not old.is_resolved:
            self._abandon(old)
        return TaskState(Phase.WAITING, task)

    def _judge(self, step: SubmittedTask, task: Status) -> Finding | None:
        """None if the key has finished, though this task has not."""
        state = self._ledger.journal(step.key).state()
        if state.output and self._ledger.ended(step, state) is Phase.DONE:
            return None
        limit = self._definition(task.id)["payload"].get("maxRunTime", 0)
        verdict = judge(
            task, state, retries=step.retries, grace=step.definition["grace"], max_run_time=limit
        )
        if verdict.fate is Fate.AGAIN and self._progress(task, verdict)["barren"] >= _MOST_BARREN:
            reason = f"{_MOST_BARREN} tasks in a row made no checkpoint; last, {verdict.reason}"
            return Finding(Fate.FAILED, reason, verdict.state)
        return verdict

    def _record(self, step: SubmittedTask, task: Status) -> Finding | None:
        """Keep what only the queue has shown, unless the journal has moved on."""
        journal = self._ledger.journal(step.key)
        before = journal.state()
        if task.state == "completed" or not (verdict := self._judge(step, task)):
            return None
        if verdict.fate is Fate.AGAIN:
            journal.append(
                "reconcile", lambda state, _: verdict.state if state == before else state
            )
        return verdict

    def _progress(self, task: Status, verdict: Finding) -> Definition:
        checkpoint, before = verdict.state.checkpoint, self._extra(task)
        mark = digest(checkpoint.files.content if checkpoint else "")[:16]
        has_run = any(run.started for run in task.runs) or not self._needs_of(task)
        barren = before.get("barren", 0) + has_run if mark == before.get("mark") else 0
        return {"mark": mark, "barren": barren}

    def _follow_up(self, step: SubmittedTask, task: Status) -> None:
        if self._graph.shared["follow_up"] and task.id not in self._followed:
            name = definitions.follow_up_id(self._graph, task.id)
            definition = definitions.follow_up(
                self._graph, step.key, task.id, task.deadline, time.time()
            )
            if self._create(name, definition):
                self.made[name] = definition
            self._followed.add(task.id)

    def _create(self, name: str, definition: Definition) -> Status | None:
        """None if the id has another definition."""
        try:
            return status_of(self._services.call("queue.createTask", name, definition))
        except QueueError as error:
            if error.status != 409 or not self._services.status(name):
                raise
        return None

    def _abandon(self, task: Status) -> None:
        try:
            self.cancel(task)
        except QueueError as error:
            if error.status != 403:  # It is another group's, and will lapse at its deadline.
                raise

    def _needs_of(self, task: Status) -> list[str]:
        return list(self._definition(task.id)["dependencies"])

    def _extra(self, task: Status) -> Definition:
        return dict(self._definition(task.id).get("extra", {}).get("respot", {}))

    def _unsent(self, step: SubmittedTask, generation: int) -> Mapping[str, str]:
        return (
            self._store.unsent(step.key, generation) if isinstance(self._store, Artifacts) else {}
        )


def _levels(steps: Iterable[SubmittedTask]) -> list[list[SubmittedTask]]:
    """Steps that can be made at once, as none of them needs another."""
    depths: dict[str, int] = {}
    steps = list(steps)
    for step in steps:
        depths[step.label] = 1 + max((depths.get(need, 0) for need in step.needs), default=0)
    ordered = sorted(steps, key=lambda step: depths[step.label])
    return [list(level) for _, level in itertools.groupby(ordered, lambda step: depths[step.label])]
