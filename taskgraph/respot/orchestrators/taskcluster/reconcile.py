"""Reconcile on Taskcluster: each unfinished key gets one task that can run, and a follow-up.

A task cannot be edited, so a key that outlasts one gets a successor, and its dependants get new
tasks that depend on that. Two who do this at once may each see an old parent; both read again until
nothing changes, and a task that depends on a dead one never starts.
"""

from __future__ import annotations

import functools
import itertools
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from respot.base.errors import RespotError
from respot.base.parallel import in_parallel
from respot.base.units import parse_time
from respot.files.checksums import digest
from respot.orchestrators.errors import RequestError, tolerating
from respot.orchestrators.reconcile import Journals, Phase, required, with_dependants
from respot.orchestrators.taskcluster import definitions
from respot.orchestrators.taskcluster.chain import TaskChain
from respot.orchestrators.taskcluster.client import Client, Status, status_of
from respot.orchestrators.taskcluster.definitions import Definition
from respot.orchestrators.taskcluster.rules import Fate, Finding, judge
from respot.orchestrators.taskcluster.store.artifacts import Artifacts
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store.api import Store

_MOST_BARREN = 10  # tasks in a row with no new checkpoint
_MOST_PASSES = 50
_LEAST_LIFE = 10 * 86400
_RESENDABLE = 14 * 60
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskState:
    phase: Phase
    status: Status | None = None  # what a dependant is to wait for
    note: str = ""


class Successors:
    def __init__(
        self, client: Client, store: Store, submitted: Submitted, say: Callable[[str], None]
    ) -> None:
        self.made: dict[str, Definition] = {}
        self.chain = functools.cache(lambda key: TaskChain(client, store.url, key))
        self._client, self._store, self.submitted, self._say = client, store, submitted, say
        self.group, self._journals = submitted.shared["group"], Journals(store)
        self._definition = functools.cache(lambda name: client.call("queue.task", name))
        self._void: set[str] = set()
        self._followed: set[str] = set()
        self._has_changed = False
        self._ahead = definitions.ahead_in_lanes(submitted.steps)

    def disregard_end(self, key: str) -> Status | None:
        """Call it before the store is read: a task that has ended by now is an earlier one's."""
        status = self.last(key)
        if status and status.is_resolved:
            self._void.add(status.id)
            return status
        return None

    def submit(self, cached: Collection[str]) -> None:
        """Start all but the cached keys, whatever became of their earlier tasks."""
        due = [task for task in self.submitted.steps if task.label not in cached]
        self._reconcile(due, dict.fromkeys(cached, TaskState(Phase.CACHED)))

    def last(self, key: str) -> Status | None:
        return self.chain(key).refresh().last

    def follow(self, key: str) -> dict[str, TaskState]:
        """Go on after a key's task has ended: with that key, and all that wait for it."""
        if (last := self.last(key)) and last.state == "completed":
            return {}
        tasks = self.submitted.steps
        own = (task.label for task in tasks if task.key == key)
        return self._reconcile(with_dependants(tasks, own, self._awaited_by), {})

    @functools.cached_property
    def outlive_losses(self) -> bool:
        """Whether a task may go on after one that it waits for has failed. It is then made anew."""
        return any(task.optional or self._ahead[task.label] for task in self.submitted.steps)

    def _awaited_by(self, task: SubmittedTask) -> list[str]:
        return [*task.needs, *self._ahead[task.label].values()]

    def observe(self, task: SubmittedTask) -> TaskState:
        """Where a key stands by its own last task. It changes nothing."""
        status = self.last(task.key)
        if status and status.state == "completed":
            return TaskState(Phase.DONE)
        if status and not status.is_resolved:
            return TaskState(Phase.RUNNING if status.state == "running" else Phase.WAITING, status)
        if not status or not (finding := self._judge(task, status)):
            is_done = self._journals.journal(task.key).state().output
            return TaskState(Phase.DONE if is_done else Phase.WAITING)
        phases = {Fate.FAILED: Phase.FAILED, Fate.CANCELLED: Phase.STOPPED}
        return TaskState(phases.get(finding.fate, Phase.WAITING), status, finding.reason)

    def cancel(self, status: Status, others: Sequence[Successors] = ()) -> None:
        """Its follow-up goes first, or it would start. So do those of other graphs that have it."""
        ids = (definitions.follow_up_id(one.submitted, status.id) for one in (self, *others))
        for name in (*ids, status.id):
            with tolerating(409):  # Its deadline has passed.
                self._client.find("queue.cancelTask", name)

    def _reconcile(
        self, tasks: Sequence[SubmittedTask], fixed: Mapping[str, TaskState]
    ) -> dict[str, TaskState]:
        own = {task.label for task in tasks}
        needed = {need for task in tasks for need in task.needs}
        lanes = {lane for task in tasks for lane in self._ahead[task.label]}
        outside = [
            task
            for task in self.submitted.steps
            if task.label in needed or lanes.intersection(task.definition.get("lanes", ()))
            if task.label not in own and task.label not in fixed
        ]
        for _ in range(_MOST_PASSES):
            self._has_changed = False
            seen = zip(outside, in_parallel(self.observe, outside), strict=True)
            states = {**fixed, **{task.label: state for task, state in seen}}
            for level in _levels(tasks, self._awaited_by):
                found = in_parallel(lambda t: self._tend(t, states), level)  # noqa: B023
                states |= {t.label: state for t, state in zip(level, found, strict=True)}
            for label in (task.label for task in tasks):
                _log.debug("%s is %s. %s", label, states[label].phase.value, states[label].note)
            if not self._has_changed:
                return states
        raise RespotError("the tasks keep changing. Submit again.")

    def _tend(self, task: SubmittedTask, states: Mapping[str, TaskState]) -> TaskState:
        chain = self.chain(task.key).refresh()
        status, needs = chain.last, [states[need] for need in task.needs if need in states]
        if lost := [states[n] for n in required(task) if n in states and states[n].phase.is_lost]:
            dead = {need.status.id for need in lost if need.status}
            if status and status.state == "unscheduled" and dead & set(self._needs_of(status)):
                self._abandon(status)
            return TaskState(Phase.SKIPPED, status)
        if any(need.phase is Phase.WAITING and not need.status for need in needs):
            return TaskState(Phase.WAITING)  # A submitter died half way. The next one goes on.
        wanted = [need.status.id for need in needs if need.status and not need.phase.is_over]
        finding = None
        if status and not status.is_resolved:
            if status.state != "unscheduled" or self._can_start(task, status, wanted):
                self._follow_up(task, status)
                return TaskState(Phase.WAITING, status)
        elif status and status.id not in self._void:
            if (state := self.observe(task)).phase.is_over or chain.last != status:
                self._has_changed = self._has_changed or chain.last != status
                self._record(task, status)
                return state
            finding = self._record(task, status)
        return self._make_successor(task, chain, wanted, self._after(task, states), finding)

    def _after(self, task: SubmittedTask, states: Mapping[str, TaskState]) -> list[str]:
        """In each of its lanes, the nearest task ahead that has yet to end."""
        found = []
        for lane in self._ahead[task.label]:
            label: str | None = task.label
            while label and (label := self._ahead[label].get(lane)):
                if (state := states[label]).status and not state.phase.is_over:
                    found.append(state.status.id)
                    break
        return found

    def _can_start(self, task: SubmittedTask, status: Status, wanted: Sequence[str]) -> bool:
        """Whether an unscheduled task waits for just what it should."""
        if self._unsent(task, len(self.chain(task.key).tasks)):
            return False
        needs = set(self._needs_of(status))
        own = set(task.definition["task"].get("dependencies", ()))
        others = [self._client.status(name) for name in needs - set(wanted) - own]
        after = self._extra(status).get("after", ())  # Another submission may have other lanes.
        ahead = [t for t in others if t and t.id in after and not t.is_resolved]
        is_sound = all(t and (t.state == "completed" or t in ahead) for t in others)
        if not (needs >= set(wanted) and is_sound):
            return False
        if wanted or own or ahead:
            return True
        # A crash inside createTask can leave it so. The very same definition repairs that.
        definition = self._definition(status.id)
        if time.time() - parse_time(definition["created"]) < _RESENDABLE:
            self._create(status.id, definition)
            return True
        ended = [t.runs[-1].resolved or 0 for t in others if t]
        return time.time() - max(ended, default=0) < _RESENDABLE

    def _make_successor(
        self,
        task: SubmittedTask,
        chain: TaskChain,
        needs: Sequence[str],
        after: Sequence[str],
        finding: Finding | None,
    ) -> TaskState:
        old, name, generation, now = chain.last, chain.next_id, len(chain.tasks), time.time()
        before = self._extra(old) if old and (finding or not old.is_resolved) else {}
        is_due_to_move = before.get("on_demand") or (finding and finding.moves)
        moves = is_due_to_move and "on_demand" in task.definition
        own = task.definition["on_demand" if moves else "task"]
        if (key := task.definition.get("image_of")) and (builder := self.last(key)):
            own = definitions.with_image(own, builder.id)
        definition = definitions.stamped(own, name, generation, [*needs, *after], self.group, now)
        if old:  # A chain expires as one, or it would have a hole at its start.
            definition["expires"] = old.expires
            if parse_time(old.expires) < now + _LEAST_LIFE:
                raise RespotError(
                    f"the tasks of {task.label} expire on {old.expires[:10]}, too soon for more. "
                    "Submit it after that, or with another store."
                )
        extra = {"on_demand": bool(moves), "objects": self._unsent(task, generation)}
        extra |= self._progress(old, finding) if old and finding else {}
        definition = definitions.with_extra(definition, extra | ({"after": after} if after else {}))
        self._has_changed = True
        if not (status := self._create(name, definition)):
            return TaskState(Phase.WAITING, chain.refresh().last)
        self.made[name], queue = definition, own["taskQueueId"]
        _log.debug("%s: made %s on %s, which waits for %d", task.label, name, queue, len(needs))
        if finding:
            self._say(f"{task.label}: {finding.reason}; it goes on as {name} on {queue}")
        self._follow_up(task, status)
        if old and not old.is_resolved:
            self._abandon(old)
        return TaskState(Phase.WAITING, status)

    def _judge(self, task: SubmittedTask, status: Status) -> Finding | None:
        """None if the key has finished, though this task has not."""
        state = self._journals.journal(task.key).state()
        is_enough = state.output and "publishes" not in task.definition
        if is_enough and self._journals.ended(task, state) is Phase.DONE:
            return None
        limit = self._definition(status.id)["payload"].get("maxRunTime", 0)
        finding = judge(
            status, state, policy=task.policy, grace=task.definition["grace"], max_run_time=limit
        )
        if finding.fate is Fate.AGAIN and self._progress(status, finding)["barren"] >= _MOST_BARREN:
            reason = f"{_MOST_BARREN} tasks in a row made no checkpoint; last, {finding.reason}"
            return Finding(Fate.FAILED, reason, finding.state)
        return finding

    def _record(self, task: SubmittedTask, status: Status) -> Finding | None:
        """Keep what only the queue has shown, unless the journal has moved on."""
        journal = self._journals.journal(task.key)
        before = journal.state()
        if status.state == "completed" or not (finding := self._judge(task, status)):
            return None
        _log.debug("%s: %s gives %s, as %s", task.label, status.id, finding.fate, finding.reason)
        if finding.fate is Fate.AGAIN:
            journal.append("reconcile", lambda now, _: finding.state if now == before else now)
        return finding

    def _progress(self, status: Status, finding: Finding) -> Definition:
        checkpoint, before = finding.state.checkpoint, self._extra(status)
        mark = digest(checkpoint.files.content if checkpoint else "")[:16]
        has_run = any(run.started for run in status.runs) or not self._needs_of(status)
        barren = before.get("barren", 0) + has_run if mark == before.get("mark") else 0
        return {"mark": mark, "barren": barren}

    def _follow_up(self, task: SubmittedTask, status: Status) -> None:
        submitted = self.submitted
        if not submitted.shared["follow_up"] or status.id in self._followed:
            return
        name, now = definitions.follow_up_id(submitted, status.id), time.time()
        if status.id in self.made or not self._client.status(name):
            definition = definitions.follow_up(submitted, task.key, status.id, status.deadline, now)
            if self._create(name, definition):
                self.made[name] = definition
        self._followed.add(status.id)

    def _create(self, name: str, definition: Definition) -> Status | None:
        """None if the id has another definition."""
        try:
            return status_of(self._client.call("queue.createTask", name, definition))
        except RequestError as error:
            if error.status != 409 or not self._client.status(name):
                raise
        return None

    def _abandon(self, status: Status) -> None:
        _log.debug("cancelling %s, which can no longer start", status.id)
        with tolerating(403):  # It is another group's, and will lapse at its deadline.
            self.cancel(status)

    def _needs_of(self, status: Status) -> list[str]:
        return list(self._definition(status.id)["dependencies"])

    def _extra(self, status: Status) -> Definition:
        return dict(self._definition(status.id).get("extra", {}).get("respot", {}))

    def _unsent(self, task: SubmittedTask, generation: int) -> Mapping[str, str]:
        store = self._store
        return store.unsent(task.key, generation) if isinstance(store, Artifacts) else {}


def _levels(
    tasks: Sequence[SubmittedTask], awaited_by: Callable[[SubmittedTask], list[str]]
) -> list[list[SubmittedTask]]:
    """Tasks that can be made at once, as none of them waits for another."""
    depths: dict[str, int] = {}
    for task in tasks:
        depths[task.label] = 1 + max((depths.get(n, 0) for n in awaited_by(task)), default=0)
    ordered = sorted(tasks, key=lambda task: depths[task.label])
    return [list(level) for _, level in itertools.groupby(ordered, lambda task: depths[task.label])]
