"""`checkpoint.from` at a submission: which branches must wait, and where the rest start."""

from __future__ import annotations

from collections.abc import Sequence

from respot.base.errors import suggest
from respot.journal import lines
from respot.journal.records import State
from respot.pipeline.graph import Task
from respot.planning.if_exists import Overrides
from respot.planning.plan import Plan, PlanKind, Planner
from respot.store import going_back
from respot.store.journal import Journal


def free_from_sources(planner: Planner, tasks: Sequence[Task], overrides: Overrides) -> None:
    """A branch waits for its source to finish, unless the store has a checkpoint for it now."""
    graph = planner.submission.graph
    waiting = [t for t in graph.with_needs(tasks) if _only_waits_for_source(t)]
    sources = {
        task.branch.source: graph.tasks[task.branch.source] for task in waiting if task.branch
    }
    plans = {plan.task.label: plan for plan in planner.plan([*sources.values(), *waiting])}

    def goes_on(label: str) -> bool:
        plan = plans[label]
        is_replaced = overrides.policy(plan) == "override" and plan.kind is not PlanKind.RUNNING
        return not (plan.is_replaced or is_replaced)

    for task in waiting:
        assert task.branch
        source = task.branch.source
        has_own = plans[task.label].state.work and goes_on(task.label)
        if goes_on(source) and (has_own or _can_start(planner, task)):
            is_free = True
        else:  # One that has continued another key may have no source any more.
            is_free = bool(has_own) and not planner.line(task.key).start
        if is_free:
            task.needs = [need for need in task.needs if need.label != source]


def _only_waits_for_source(task: Task) -> bool:
    source, image = task.branch and task.branch.source, task.image and task.image.need
    return any(need.label == source != image and not need.path for need in task.needs)


def _can_start(planner: Planner, task: Task) -> bool:
    assert task.branch
    line, step = planner.line(task.source_key), task.branch.step
    state, to = line.state, going_back.loan_name(task.label, step)
    if state.output or line.lent_to(to):
        return True
    if step is None:  # One that has waited, or lost its place, takes the last checkpoint.
        is_first = all(loan.to != to for loan in state.loans)
        # Artifacts have no place to settle it in.
        return bool(state.checkpoint) and is_first and planner.store.is_collected
    return step <= (state.highest_step or -1) or any(c.step == step for c in line.kept)


def settle(planner: Planner, plans: Sequence[Plan], overrides: Overrides) -> dict[str, str]:
    """Have each source keep what its branches need. Says by label where each will start."""
    graph, said = planner.submission.graph, {}
    anew = {p.task.label for p in plans if overrides.policy(p) == "override"}
    cached = {plan.task.label for plan in plans if plan.kind is PlanKind.CACHED} - anew
    for plan in plans:
        task, branch = plan.task, plan.task.branch
        is_afresh = plan.kind is PlanKind.NEW or task.label in anew
        if not (branch and is_afresh) or task.label in overrides.continued:
            continue
        source = planner.journal(task.source_key)
        if any(need.label == branch.source for need in task.needs) and branch.source not in cached:
            _reserve(source, going_back.loan_name(task.label, branch.step))
            what = "the last checkpoint" if branch.step is None else f"step {branch.step}"
            said[task.label] = f"from {what} of {branch.source}, once that has finished"
            continue
        if not (branch.is_label or source.state().label):
            names = {other.name for other in graph.tasks.values()} - {task.name}
            raise task.place.error(
                f'"{branch.source}" is neither a task nor a key that `respot runs` lists.'
                + suggest(branch.source, names)
            )
        place = going_back.borrow(source, task.label, branch.step)
        said[task.label] = f"from {place.checkpoint} of {branch.source}"
    return said


def _reserve(source: Journal, to: str) -> None:
    """A step that is stated is kept when it is saved. The last one is settled at the end."""

    def change(state: State, _: int) -> State:
        step = next((c for c in state.checkpoints if f"@{c.step}" == to), None)
        return lines.settle(state, to, step)

    if source.store.is_collected:
        source.append("lend", change)
