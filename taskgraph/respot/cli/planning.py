"""What `run` and `submit` share: saying what will happen, and summing up what did."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from respot.base.errors import UsageError, name_some
from respot.base.units import count_text
from respot.cli.text import table
from respot.orchestrators.api import IsTaken, Planned
from respot.orchestrators.reconcile import Phase
from respot.pipeline.graph import Graph, Task
from respot.planning import branches, earlier_work, reuse
from respot.planning.if_exists import Overrides, apply
from respot.planning.plan import Plan, PlanKind, Planner


def wanted(graph: Graph, arguments: Namespace) -> tuple[list[str], Overrides]:
    """The labels that are named, without those of their needs."""
    chosen = [task.label for task in graph.select(arguments.only)]
    steps = {t.label: step for name, step in arguments.continued for t in graph.select([name])}
    policies = dict.fromkeys(chosen if arguments.if_exists else (), arguments.if_exists)
    reused = {task.label for name, _ in arguments.reuse for task in graph.select([name])}
    if both := [label for label in steps if label in reused or graph.tasks[label].own_key]:
        raise UsageError(f"{name_some(both)} cannot be both reused and continued")
    return [*chosen, *steps], Overrides(policies, steps, arguments.reuse)


def with_reuse(planner: Planner, labels: Sequence[str], overrides: Overrides) -> list[Task]:
    """These tasks, with the keys that they have once it is settled what is reused."""
    reuse.resolve(planner, overrides.reused, overrides.meant_in(planner.submission.graph))
    return [planner.submission.graph.tasks[label] for label in labels]


def with_needs(planner: Planner, tasks: Sequence[Task], overrides: Overrides) -> list[Task]:
    graph = planner.submission.graph
    if any(task.branch for task in graph.with_needs(tasks)):
        branches.free_from_sources(planner, tasks, overrides)
    return graph.with_needs(tasks)


def apply_and_show(
    planner: Planner, plans: Sequence[Plan], overrides: Overrides, is_taken: Callable[[str], bool]
) -> Sequence[Plan]:
    advice = list(earlier_work.advice(planner, plans, overrides.meant_in(planner.submission.graph)))
    starts = branches.settle(planner, plans, overrides)
    reasons = apply(planner, plans, overrides, is_taken)
    if reasons or overrides.continued:
        plans = planner.plan([plan.task for plan in plans])
    reasons |= starts
    print(table([[p.kind.value, p.task.label, reasons.get(p.task.label, p.why)] for p in plans]))
    for line in advice:
        print(line)
    for paths, labels in planner.unwatched_changes(plans).items():
        print(
            f"note: {name_some(paths)} changed since {name_some(labels)} began. "
            "A file that a task reads but does not name belongs under its `watch`."
        )
    for plan in plans:
        attempt, nodes = plan.state.attempt, plan.task.settings.nodes
        if plan.kind is PlanKind.RESUMED and attempt and attempt.nodes != nodes:
            before = count_text(attempt.nodes, "node")
            print(
                f"warning: {plan.task.label} last ran on {before}, and resumes on {nodes}. "
                "Its batches will differ from an undisturbed run's."
            )
    return plans


def plan_for_sending(
    planner: Planner,
    tasks: Sequence[Task],
    overrides: Overrides,
    is_taken: IsTaken,
    leases: ExitStack,
) -> Planned:
    """Apply the plan, under a lease that outlasts `leases` if anything is to run."""
    hand_over = leases.enter_context(planner.submission.lease(planner.store, tasks))
    reuse.record(planner, tasks)
    before = planner.plan(tasks)
    plans = apply_and_show(planner, before, overrides, is_taken)
    is_changed = any(
        old.state.failed or old.state.cancelled or old.undo or old.kind is not new.kind
        for old, new in zip(before, plans, strict=True)
    ) or any(old.state.attempt and old.state.has_gone_back for old in before)
    if (planned := Planned(plans, is_changed)).due:
        hand_over()
    return planned


def summarise(phases: Mapping[str, Phase]) -> None:
    counts = Counter(phases.values())
    print(", ".join(f"{counts[phase]} {phase.value}" for phase in Phase if counts[phase]))
    if failed := [label for label, phase in phases.items() if phase is Phase.FAILED]:
        print(f"Failed: {name_some(failed)}. See `respot logs {shlex.quote(failed[0])}`.")
