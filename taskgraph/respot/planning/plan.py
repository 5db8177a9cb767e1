"""What a submission will do with each task, and why."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from respot.base.addresses import web_file_name
from respot.base.errors import RespotError, StoreUnavailableError, name_some
from respot.base.parallel import in_parallel
from respot.journal import lines
from respot.journal.records import State
from respot.pipeline.graph import Task
from respot.planning.changes import why_changed
from respot.planning.local_data import list_data
from respot.planning.submission import Submission
from respot.store.ancestry import Line, set_aside
from respot.store.api import Store
from respot.store.catalog.descriptions import read_description
from respot.store.catalog.last_submission import read_last_run
from respot.store.heartbeat import is_live, read_heartbeat
from respot.store.inputs import read_files
from respot.store.inputs.changes import differences, set_aside_for
from respot.store.inputs.project_copy import code_listing
from respot.store.inputs.sources import current_fingerprint, current_versions, versions_in
from respot.store.journal import Journal
from respot.store.paths import data_path
from respot.store.rereading import AbsentError
from respot.store.transfers.listings import find_file_set
from respot.store.transfers.presence import what_has_gone


class PlanKind(str, Enum):
    CACHED = "cached"
    RESUMED = "resumed"
    RUNNING = "running"
    NEW = "new"


@dataclass(frozen=True)
class Plan:
    task: Task
    kind: PlanKind
    why: str
    state: State
    # What a submission must first do to a key whose output no longer stands.
    undo: Callable[[State, int], State] | None = None
    goes_back: bool = False  # Its attempt will, to a state that it has set aside.
    is_conditional: bool = False  # It is new only if a need that is to run gives another output.

    @property
    def is_replaced(self) -> bool:
        """Whether its present checkpoints may give way to others."""
        return self.kind is PlanKind.NEW or bool(self.undo) or self.goes_back


class Planner:
    def __init__(self, submission: Submission, store: Store) -> None:
        self.submission = submission
        self.store = store
        self.journal = functools.cache(lambda key: Journal(store, key))
        name = submission.graph.name
        self.last_run = functools.cache(lambda label: read_last_run(store, name, label))

    def plan(self, tasks: Sequence[Task], *, as_it_stands: bool = False) -> list[Plan]:
        """`as_it_stands` takes it that an optional need which has failed is not tried again."""
        plans: dict[str, Plan] = {}

        def plan(task: Task) -> None:
            lost = {
                n for n in task.optional if as_it_stands and plans[n].kind is not PlanKind.CACHED
            }
            needs = (need.label for need in task.needs if need.path and need.label not in lost)
            unfinished = [need for need in needs if plans[need].kind is not PlanKind.CACHED]
            source = plans.get(task.branch.source) if task.branch else None
            if source and source.is_replaced and self.line(task.key).start:
                unfinished.append(source.task.label)
            plans[task.label] = self.plan_one(task, list(dict.fromkeys(unfinished)))

        # The instances of one task are side by side, and never need one another.
        wanted = self.submission.graph.with_needs(tasks)
        for _, instances in itertools.groupby(wanted, lambda task: task.name):
            in_parallel(plan, instances)
        return [plans[task.label] for task in tasks]

    def plan_one(self, task: Task, unfinished_needs: Sequence[str] = ()) -> Plan:
        line = self.line(task.key)
        if task.own_key:
            return Plan(task, PlanKind.CACHED, f"it reuses {task.key}", line.state)
        return self._undone(task, line.state) or self._judge(task, line, unfinished_needs)

    def line(self, key: str) -> Line:
        return Line.of(self.journal(key))

    def read_otherwise(self, plan: Plan) -> str:
        """Of a task that another submission is at: the files that it has read, and ours lack."""
        task, state, own = plan.task, plan.state, self.submission.graph.project.digest
        if plan.kind is PlanKind.RUNNING:
            code = state.attempt.code if state.attempt else ""
        else:  # Its next attempt is on its way.
            description = read_description(self.store, task.key)
            code = description.uses.code if description else ""
        beat = read_heartbeat(self.store, task.key, state.attempt.number) if state.attempt else None
        state = replace(state, read=beat.read) if beat and beat.read and state.is_open else state
        if code != own and (changed := self.changed_reads(state)):
            return name_some(f"{path} has changed" for path in changed)
        items = self.submission.inputs(task)
        is_local = any(item.data for item in items) and not any(item.url for item in items)
        is_local = is_local and plan.kind is PlanKind.RUNNING
        with suppress(AbsentError):  # A need is running again.
            if is_local and state.inputs != self._fingerprint(task, state):
                return differences(self.store, state, self._versions(task, state))
        return ""

    def changed_reads(self, state: State) -> list[str]:
        return read_files.changed(read_files.get(self.store, state), self.checksum_now)

    def unwatched_changes(self, plans: Iterable[Plan]) -> dict[tuple[str, ...], list[str]]:
        """Project files that changed since tasks that go on began, with those tasks."""
        changed_since = functools.cache(self._changed_since)
        found: dict[tuple[str, ...], list[str]] = {}
        reusing = (task for task in self.submission.graph.tasks.values() if task.own_key)
        waived = {path for task in reusing for path in task.recipe.code}
        for plan in plans:
            if plan.kind is not PlanKind.NEW and plan.state.code and not plan.task.own_key:
                paths = changed_since(plan.state.code) - waived - set(plan.task.recipe.code)
                if paths := paths and paths - set(read_files.get(self.store, plan.state)):
                    found.setdefault(tuple(sorted(paths)), []).append(plan.task.label)
        return found

    def _undone(self, task: Task, state: State) -> Plan | None:
        """For a task that had finished, unless all that it read and gave is as it was."""
        changed = self.changed_reads(state) if state.output else []
        if (changed or (state.is_outdated and not state.output)) and (
            earlier := self._as_it_was(task, state)
        ):
            why = f"from {earlier.work}, as the files that it read are as they were then"
            return Plan(task, PlanKind.RESUMED, why, state, _going_back(earlier))
        if changed:
            why = f"{name_some(changed)} changed since it read that. To go back, undo the change"
            return Plan(task, PlanKind.NEW, why, state, lines.outdate)
        if state.output and (gone := what_has_gone(self.store, state.output)):
            why = f"its output has gone from the store ({gone})"
            return Plan(task, PlanKind.NEW, why, state, lines.reset)
        return None

    def _as_it_was(self, task: Task, state: State) -> State | None:
        """A state that was set aside, that read today's files, and that is worth going back to."""
        for _, earlier, _ in set_aside(self.journal(task.key), state):
            is_further = earlier.output or (state.output and earlier.is_outdated)
            files = earlier.output or (earlier.checkpoint and earlier.checkpoint.files)
            if is_further and files and earlier.read and not self.changed_reads(earlier):
                is_open = not (what_has_gone(self.store, files) or is_live(self.store, state))
                return earlier if is_open else None
        return None

    def checksum_now(self, path: str) -> str | None:
        project = self.submission.graph.project
        return project.checksum(path) if project.has(path) else None

    def _judge(self, task: Task, line: Line, unfinished: Sequence[str]) -> Plan:
        state = line.state

        def planned(kind: PlanKind, why: str) -> Plan:
            return Plan(task, kind, why, state)

        if state.attempt and is_live(self.store, state):
            where = state.attempt.claimant.orchestrator_id
            return planned(PlanKind.RUNNING, f"attempt {state.attempt.number} is live as {where}")
        is_astray = line.has_lost_its_start()
        if state.attempt is None:
            source = task.branch.source if task.branch and line.start else ""
            if state.origin and not is_astray and source not in unfinished:
                return planned(PlanKind.RESUMED, f"from {state.checkpoint} of {state.origin.key}")
            return planned(PlanKind.NEW, why_changed(task, self.last_run(task.label)))
        if unfinished:
            may_fail = set(unfinished) <= set(task.optional)
            same = "ends as it did before" if may_fail else "gives the same output again"
            why = f"unless {name_some(unfinished)} {same}"
            return Plan(task, PlanKind.NEW, why, state, is_conditional=True)
        try:
            fingerprint = self._fingerprint(task, state)
        except StoreUnavailableError:
            raise
        except RespotError as error:  # The attempt will meet this too, and fail with it.
            return planned(PlanKind.NEW, str(error))
        if state.inputs != fingerprint or is_astray:
            now = fingerprint, self.checksum_now
            if earlier := set_aside_for(line.journal, state, *now):
                why = f"from {earlier.work}, as its inputs are as they were then"
                return Plan(task, PlanKind.RESUMED, why, state, goes_back=True)
            if state.inputs != fingerprint:
                return planned(PlanKind.NEW, self._other_inputs(task, state))
            assert task.branch and line.start
            why = f"{task.branch.source} no longer has the {line.start.checkpoint} it began with"
            return planned(PlanKind.NEW, why)
        if state.output:
            return planned(PlanKind.CACHED, "")
        if state.checkpoint:
            changed = name_some(self.changed_reads(state))
            though = f", though {changed} changed since it read that" if changed else ""
            return planned(PlanKind.RESUMED, f"from {state.checkpoint}{though}")
        return planned(PlanKind.NEW, "its earlier attempts left no checkpoint")

    def _other_inputs(self, task: Task, state: State) -> str:
        names = dict.fromkeys(i.path.partition("/")[0] for i in self.submission.inputs(task))
        why = f"its inputs ({name_some(names)}) are not the ones that it read"
        if differing := differences(self.store, state, self._versions(task, state)):
            why += f": {differing}"
        if state.checkpoint and not state.output:
            why += (
                f". To go back to {state.checkpoint}, restore the earlier inputs and run it again"
            )
        return why

    def _versions(self, task: Task, state: State) -> dict[str, str]:
        """Of its inputs' files. Local data may not be in the store yet."""
        root, versions = self.submission.graph.project.root, dict[str, str]()
        data = {one.name: one for one in task.data}
        for item in self.submission.inputs(task):
            found: Mapping[str, str]
            if item.data and not data[item.path].sha256:
                found = versions_in(list_data(Path(data[item.path].address), root).listing)
            elif item.data and not find_file_set(self.store, data_path(item.data)):
                found = {web_file_name(data[item.path].address): item.data}
            else:
                found = current_versions(self.store, item, lambda k: self.journal(k).state(), state)
            versions |= {f"{item.path}/{path}": version for path, version in found.items()}
        return versions

    def _fingerprint(self, task: Task, state: State) -> str:
        return current_fingerprint(
            self.store, self.submission.inputs(task), lambda key: self.journal(key).state(), state
        )

    def _changed_since(self, code: str) -> set[str]:
        project = self.submission.graph.project
        if code == project.digest or (then := code_listing(self.store, code)) is None:
            return set()
        before, now = (
            {(e.path, e.checksum, e.target) for e in listing if e.kind != "folder"}
            for listing in (then, project.listing)
        )
        return {path for path, _, _ in before ^ now} - project.sources


def _going_back(earlier: State) -> Callable[[State, int], State]:
    """Its inputs may have changed since, which a new submission may act on."""
    return lambda state, record: replace(lines.go_back(state, earlier, record), may_reset=True)
