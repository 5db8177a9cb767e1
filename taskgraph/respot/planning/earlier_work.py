"""The finished work that a plan would do again, and what would keep it."""

from __future__ import annotations

import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from respot.base.errors import name_some
from respot.base.parallel import in_parallel
from respot.base.units import count_text, duration_text
from respot.journal import lines
from respot.journal.records import State
from respot.pipeline.graph import Task
from respot.pipeline.keys import FROM
from respot.pipeline.standing_in import StandIn, rekeyed
from respot.planning.changes import why_changed
from respot.planning.plan import Plan, PlanKind, Planner
from respot.store.ancestry import set_aside
from respot.store.catalog.last_submission import LastRun

_MOST_CAUSES = 10


class Work(NamedTuple):
    state: State  # with its output
    run: LastRun | None


def finished_state(planner: Planner, key: str) -> State | None:
    """Its own or, if a changed file has had it start afresh, the one that it set aside."""
    state = (journal := planner.journal(key)).state()
    earlier = (line.state for line in set_aside(journal, state))
    return next((one for one in itertools.chain([state], earlier) if one.output), None)


def earlier_work(planner: Planner, plans: Sequence[Plan], *, as_built: bool) -> dict[str, Work]:
    """By label, the last finished key of each task that is to run.

    A task that has finished anew has one too, if work that is to run again was built on another.
    With `as_built`, that one comes before a later one.
    """
    found: dict[str, Work] = {}
    built_on: dict[str, str] = {}

    def look(plan: Plan) -> Work | None:
        task, base = plan.task, built_on.get(plan.task.label)
        is_cached = plan.kind is PlanKind.CACHED
        if task.own_key or plan.undo is lines.reset or (is_cached and base in (None, task.key)):
            return None
        last = planner.last_run(task.label)
        runs = {run.key: run for run in (last, last and last.finished) if run}
        keys = [base] if is_cached else [task.key, *runs, base]
        for key in filter(None, [base, *keys] if as_built else keys):
            has_run = key != task.key or plan.state.label
            if has_run and (state := finished_state(planner, key)):
                return Work(state, runs.get(key))
        return None

    for _, group in itertools.groupby(reversed(plans), lambda plan: plan.task.name):
        instances = list(group)
        for plan, work in zip(instances, in_parallel(look, instances), strict=True):
            if work:
                found[plan.task.label] = work
                built_on |= _needs_of(plan.task, work)
    return found


def _needs_of(task: Task, work: Work) -> dict[str, str]:
    recipe = work.run.recipe["needs"] if work.run else {}
    needs = dict[str, str](task.recipe.needs if work.state.key == task.key else recipe)
    if (start := needs.pop(FROM, None)) and task.branch:
        needs[task.branch.source] = start.partition("@")[0]
    return needs


def advice(planner: Planner, plans: Sequence[Plan], meant: set[str]) -> Iterator[str]:
    """Lines for the user. `meant` has the labels that they have asked to run again."""
    by_label = {plan.task.label: plan for plan in plans}
    new = [label for label, p in by_label.items() if p.kind is PlanKind.NEW and label not in meant]
    works = earlier_work(planner, plans, as_built=True) if new else {}
    if not (redone := [works[label].state for label in new if label in works]):
        return
    causes: dict[str, str] = {}

    def keep(task: Task) -> StandIn | None:
        if task.label in meant or not (work := works.get(task.label)):
            return None
        plan = by_label[task.label]
        if work.state.key != task.key:
            causes[task.label] = why_changed(task, work.run) if work.run else "it has changed"
        elif plan.task.key == task.key and plan.kind is PlanKind.NEW and not plan.is_conditional:
            causes[task.label] = plan.why.partition(". To go back")[0]
        return StandIn(work.state.key)

    rekeyed(planner.submission.graph, keep)
    if not causes:
        return
    seconds = sum(state.seconds for state in redone)
    hours = f"{seconds / 3600:,.1f} hours" + f" ({duration_text(seconds)})" * (seconds < 3600)
    yield f"This runs {count_text(len(redone), 'finished task')} again. That work took {hours}."
    by_cause = defaultdict(list)
    for label, cause in causes.items():
        by_cause[cause].append(label)
    for cause, labels in itertools.islice(by_cause.items(), _MOST_CAUSES):
        yield f"  {name_some(labels, 3)}: {cause}"
    wanted = {label: works[label].state.key for label in causes}
    words = _words_for(by_label, wanted, earlier_work(planner, plans, as_built=False))
    yield f"To keep it, give {' '.join(f'--reuse {shlex.quote(word)}' for word in words)}"


def _words_for(
    plans: Mapping[str, Plan], wanted: Mapping[str, str], usual: Mapping[str, Work]
) -> list[str]:
    """A task's name, unless that would take other keys or further instances."""
    keys = {label: work.state.key for label, work in usual.items()}
    odd = {plans[label].task.name for label in keys if keys[label] != wanted.get(label)}
    odd |= {plans[label].task.name for label in wanted if label not in keys}
    words = (
        name if name not in odd else label if keys.get(label) == key else f"{label}={key}"
        for label, key in wanted.items()
        for name in [plans[label].task.name]
    )
    return list(dict.fromkeys(words))
