"""What a submission does with earlier ones' state: `if_exists`, `--continue`, and fresh retries.

It is applied once, as journal records. Attempts only follow those.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.journal import lines
from respot.journal.records import State
from respot.pipeline.graph import Graph
from respot.planning.plan import Plan, PlanKind, Planner
from respot.store import going_back
from respot.store.ancestry import Line
from respot.store.catalog.last_submission import read_last_run
from respot.store.heartbeat import is_live


@dataclass(frozen=True)
class Overrides:
    if_exists: Mapping[str, str]  # by label, in place of the task's own
    continued: Mapping[str, int | None]  # by label, the step if one is stated
    reused: Sequence[tuple[str, str]] = ()  # each a pattern of labels, and the key if one is stated

    def meant_in(self, graph: Graph) -> set[str]:
        """The labels that the user has asked to run, though they may have finished."""
        policies = {label: task.settings.if_exists for label, task in graph.tasks.items()}
        anew = (label for label, own in {**policies, **self.if_exists}.items() if own == "override")
        return {*anew, *self.continued}

    def policy(self, plan: Plan) -> str:
        own = self.if_exists.get(plan.task.label, plan.task.settings.if_exists)
        return "resume" if plan.task.own_key else own


def apply(
    planner: Planner, plans: Sequence[Plan], overrides: Overrides, is_taken: Callable[[str], bool]
) -> dict[str, str]:
    """Write the records, and say what was done to each task. Nothing is written after an error.

    `is_taken(key)` is whether the orchestrator is about to run a key that the store shows idle.
    """
    busy = {p.task.label for p in plans if p.kind is PlanKind.RUNNING or is_taken(p.task.key)}
    busy -= {plan.task.label for plan in plans if plan.task.own_key}
    idle = [plan for plan in plans if plan.task.label not in busy and not plan.task.own_key]
    for plan in (plan for plan in plans if plan.task.label in busy):
        if differing := planner.read_otherwise(plan):
            raise RespotError(
                f"{plan.task.label} is running, and has read other files than yours: {differing}. "
                "To attach to it, undo that. To run with yours, wait for its end, or stop it and "
                "give --if-exists override. To run both, name the files under the task's `watch`"
            )
    # A submission that finds a live one attaches to it, and so undoes none of its work.
    is_attached = any(p.task.label in busy and not p.task.settings.shared for p in plans)
    earlier = [] if is_attached else [p for p in idle if p.state.attempt or p.state.checkpoints]
    if refused := [plan.task.label for plan in earlier if overrides.policy(plan) == "fail"]:
        raise RespotError(f"{name_some(refused)} has run before, and if_exists is fail")
    overridden = {plan.task.label for plan in earlier if overrides.policy(plan) == "override"}
    continued = [plan for plan in idle if plan.task.label in overrides.continued]
    sources = _sources(planner, continued, overrides.continued, overridden)

    done, replaced = {}, overridden | {plan.task.label for plan in plans if plan.is_replaced}

    def record(plan: Plan) -> None:
        label, journal = plan.task.label, planner.journal(plan.task.key)
        if label in sources:
            _take_over(planner, plan, sources[label], overrides, replaced - set(sources))
        elif label in overridden:
            journal.append("override", lines.override)
            done[label] = "if_exists is override"
        elif plan.undo:
            undo(planner, plan)
            done[label] = plan.why
        elif plan.kind is not PlanKind.CACHED or plan.state.failed:
            may_reset = _may_reset(plan)
            journal.append("submit", lambda state, _: lines.resubmit(state, may_reset=may_reset))

    in_parallel(record, idle)
    if overridden:  # What stands on such a task had passed for cached.
        allow_resets(planner, planner.plan([p.task for p in idle if p.task.label not in done]))
    return done


def allow_resets(planner: Planner, plans: Sequence[Plan]) -> None:
    """A task that is rendered anew may start afresh on changed inputs, like one submitted."""
    for plan in plans:
        if plan.undo:
            undo(planner, plan)
        elif _may_reset(plan):
            planner.journal(plan.task.key).append("render", lambda s, _: replace(s, may_reset=True))


def undo(planner: Planner, plan: Plan) -> None:
    def change(state: State, record: int) -> State:
        assert plan.undo
        return plan.undo(state, record) if state == plan.state else state  # Another was first.

    planner.journal(plan.task.key).append("undo", change)


def _may_reset(plan: Plan) -> bool:
    return plan.is_replaced and bool(plan.state.work)


def _sources(
    planner: Planner,
    plans: Sequence[Plan],
    steps: Mapping[str, int | None],
    overridden: Collection[str],
) -> dict[str, str]:
    """For each task to continue, the key to take over from."""
    sources, lacking = {}, []
    for plan in plans:
        task, state, step = plan.task, plan.state, steps[plan.task.label]
        if (state.work or plan.kind is PlanKind.RESUMED) and task.label not in overridden:
            # It has a line of its own, which only new inputs would end.
            goes_back = step is not None and not (state.origin and state.origin.step == step)
            # Artifacts can be written only by a submission, so there this is the rollback.
            if state.checkpoints and (
                plan.kind is PlanKind.NEW or (goes_back and not planner.store.is_browsable)
            ):
                sources[task.label] = task.key
            elif goes_back:
                raise UsageError(
                    f"{task.label} has not changed, and has {state.work} of its own. To go back, "
                    f"use `respot checkpoints rollback {shlex.quote(task.label)} --step {step}`"
                )
            continue
        last = read_last_run(planner.store, planner.submission.graph.name, task.label)
        key = last.key_before(task.key) if last else None
        source = planner.journal(key).state() if key else None
        if source and is_live(planner.store, source):
            raise RespotError(
                f"cannot continue {task.label}: its last key, {key}, is still running"
            )
        if source and source.checkpoint:
            sources[task.label] = source.key
        else:
            lacking.append(task.label)
    if lacking and len(lacking) == len(plans):  # A matrix may have gained a value.
        raise UsageError(f"cannot continue {name_some(lacking)}: no earlier key has a checkpoint")
    for label, key in sources.items():
        newest = planner.journal(key).newest()
        going_back.find(planner.journal(key), newest.state, newest.number, steps[label])
    return sources


def _take_over(
    planner: Planner, plan: Plan, key: str, overrides: Overrides, replaced: Collection[str]
) -> None:
    """W&B cannot go back, so from a stated step the task has a new run.

    A branch that is continued though its source has changed is no branch any more.
    """
    step, branch = overrides.continued[plan.task.label], plan.task.branch
    source, salt, found = planner.journal(key), os.urandom(16).hex(), list[going_back.Place]()

    def lend(state: State, number: int) -> State:
        found[:] = [place := going_back.find(source, state, number, step)]
        if key == plan.task.key:
            return state
        state = lines.lend(state, place.line, place.checkpoint)
        return lines.give_run(state, salt) if step is None else state

    def take(state: State, own: int) -> State:
        checkpoint, line, record = found[0]
        if step is None:
            taken = lines.adopt(state, own, line, record)
        else:
            taken = lines.fork(state, own, line, record, checkpoint, salt)
        start = (earlier := Line(source, line, record)).start
        is_same = start and start.key == plan.task.source_key and not earlier.has_lost_its_start()
        if is_same and branch and branch.source not in replaced:
            taken = replace(taken, start=start)
        is_override = state.work and overrides.policy(plan) == "override"
        return replace(taken, rolled_back=own) if is_override else taken

    source.append("lend", lend)
    planner.journal(plan.task.key).append("continue", take)
    if key != plan.task.key:
        planner.submission.remember(planner.store, plan.task)
