"""`--reuse` and `reuse`: a changed task stands on a finished key.

A `--reuse` is put on record, and holds for later commands until the task changes again.
"""

from __future__ import annotations

import shlex
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.files.checksums import digest
from respot.journal import lines
from respot.journal.records import State
from respot.pipeline.graph import Task
from respot.pipeline.standing_in import StandIn, note_as_seen, rekeyed
from respot.planning.earlier_work import earlier_work, finished_state
from respot.planning.plan import PlanKind, Planner
from respot.store.catalog.keys import find_key
from respot.store.catalog.reuses import Reuse, read_reuses, write_reuses
from respot.store.heartbeat import is_live
from respot.store.inputs import read_files
from respot.store.inputs.sources import current_fingerprint
from respot.store.rereading import AbsentError
from respot.store.transfers.presence import what_has_gone


def resolve(
    planner: Planner, asked: Sequence[tuple[str, str]] = (), released: Collection[str] = ()
) -> None:
    """Give the submission the graph with what is on record and what is `asked`. It only reads.

    The tasks with the `released` labels are to run under their own keys again.
    """
    submission, keys = planner.submission, dict[str, str]()
    graph, stored = submission.graph, read_reuses(planner.store, submission.graph.name)

    def choose(task: Task) -> StandIn | None:
        if key := keys.get(task.label):
            return StandIn(key, _terms(planner, task, _require_finished(planner, task, key)))
        if task.label in released or not (reuse := stored.get(task.key)):
            return None
        state = planner.journal(reuse.key).state()
        holds = reuse.terms and state.output and not what_has_gone(planner.store, state.output)
        is_same = holds and reuse.terms == _terms(planner, task, state)
        return StandIn(reuse.key, reuse.terms) if is_same else None

    if stored:
        submission.graph = rekeyed(graph, choose)
    if asked:
        keys |= _keys_for(planner, asked)
        submission.graph = rekeyed(graph, choose)
    elif not released:
        note_as_seen(submission.graph)


def record(planner: Planner, tasks: Sequence[Task]) -> None:
    """Call it under the submission's lease, and before its plan."""
    store, graph = planner.store, planner.submission.graph
    reusing, before = [task for task in tasks if task.own_key], read_reuses(store, graph.name)
    in_parallel(lambda task: _make_ready(planner, task), reusing)
    own, now = {task.key for task in tasks}, time.time() * store.is_collected
    reuses = {key: reuse for key, reuse in before.items() if key not in own}
    reuses |= {task.own_key: Reuse(task.label, task.key, task.terms, now) for task in reusing}
    if reuses != before:
        write_reuses(store, graph.name, reuses)
    note_as_seen(graph)


def _keys_for(planner: Planner, asked: Sequence[tuple[str, str]]) -> Mapping[str, str]:
    graph, keys = planner.submission.graph, dict[str, str]()
    plans = planner.plan(list(graph.tasks.values())) if not all(key for _, key in asked) else []
    works = earlier_work(planner, plans, as_built=False)
    cached = {plan.task.label for plan in plans if plan.kind is PlanKind.CACHED}
    for pattern, key in asked:
        tasks = graph.select([pattern])
        labels = [task.label for task in tasks]
        if not key:  # A matrix may have gained a value.
            keys |= {label: works[label].state.key for label in labels if label in works}
            if keys.keys().isdisjoint(labels) and cached.isdisjoint(labels):
                raise UsageError(
                    f"cannot reuse {name_some(labels)}: no earlier key has finished. "
                    "`respot runs` lists the keys that --reuse TASK=KEY can take"
                )
        elif len(labels) > 1:
            raise UsageError(f"one key cannot stand for {name_some(labels)}. Name one instance")
        elif tasks[0].settings.reuse:
            raise tasks[0].place.error(f'task "{labels[0]}" has a "reuse". Give the key there')
        else:
            keys[labels[0]] = find_key(planner.store, key).key
    return keys


def _terms(planner: Planner, task: Task, state: State) -> str:
    """What can change with no change of its own key."""
    data, content = planner.submission.inputs(replace(task, needs=[])), ""
    with suppress(AbsentError):
        content = current_fingerprint(planner.store, data, lambda _: state, state)
    read = read_files.get(planner.store, state)
    return digest([content, {path: planner.checksum_now(path) for path in read}])


def _require_finished(planner: Planner, task: Task, key: str) -> State:
    now, state = planner.journal(key).state(), finished_state(planner, key)
    if not now.label:
        problem = f"the store {planner.store.url} does not have it. See `respot runs`"
    elif is_live(planner.store, now):
        problem = (
            f"it is running again. Stop it first with `respot cancel {shlex.quote(task.label)}`"
        )
    elif not (state and state.output and (now.output or planner.store.is_browsable)):
        problem = "it has not finished"
    elif gone := what_has_gone(planner.store, state.output):
        problem = f"its output has gone from the store ({gone})"
    else:
        return state
    message = f"{task.label} cannot reuse {key}: {problem}"
    raise task.place.error(message) if task.settings.reuse else RespotError(message)


def _make_ready(planner: Planner, task: Task) -> None:
    """A submission that was stopped may have begun to run that key again."""
    finished = _require_finished(planner, task, task.key)

    def change(state: State, record: int) -> State:
        if not state.output:
            return lines.resubmit(lines.switch_to(state, finished, record), may_reset=False)
        return lines.resubmit(state, may_reset=False) if task.own_key == task.key else state

    if planner.store.is_browsable:
        planner.journal(task.key).append("reuse", change)
    planner.submission.remember(planner.store, task)
