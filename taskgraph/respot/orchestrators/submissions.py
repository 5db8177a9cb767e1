"""Where submissions stand, and stopping some without disturbing the others."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from respot.base.parallel import in_parallel
from respot.orchestrators.api import Orchestrator
from respot.orchestrators.reconcile import as_sent, still_due
from respot.pipeline.graph import Task
from respot.store.api import Store
from respot.store.catalog.submissions import Sent, end_of, end_sent, read_sent, sharers
from respot.store.gc.choosing import PATIENCE
from respot.store.gc.leases import end_submitted
from respot.store.heartbeat import is_live, last_seen
from respot.store.journal import Journal


class Standing(NamedTuple):
    sent: Sent
    state: str
    due: Mapping[str, str]  # the keys that it has yet to finish, with their labels

    @property
    def is_at_work(self) -> bool:
        return self.state in ("running", "waiting")


class Stopped(NamedTuple):
    cancelled: Mapping[str, str]  # keys, with their labels
    spared: Mapping[str, tuple[str, Sent]]  # by key, its label and who else needs it


def standings(
    store: Store, pipeline: str | None, orchestrator: Orchestrator | None, *, ended: bool = False
) -> list[Standing]:
    """Oldest first. The store cannot show that a job is gone, so the orchestrator is asked."""
    journal = functools.cache(lambda key: Journal(store, key))
    queued = functools.cache(lambda: orchestrator.at_work() if orchestrator else {})

    def ask(sent: Sent, due: Collection[str]) -> str | None:
        if not (orchestrator and orchestrator.sees(sent)):
            return None
        if any(key in queued() for key in due):
            return "waiting"
        if not (orchestrator.lists_everybodys or orchestrator.owns(sent)):
            return None
        # The store may not show that a job was cancelled, or failed before its attempt began.
        jobs = orchestrator.describe(list(due)).values()
        return end_of({"stopped", *(job.state for job in jobs)})

    return [
        Standing(sent, end, {}) if end else _standing(store, sent, journal, ask)
        for sent, end in read_sent(store, pipeline, ended=ended)
    ]


def _standing(
    store: Store,
    sent: Sent,
    journal: Callable[[str], Journal],
    ask: Callable[[Sent, Collection[str]], str | None],
) -> Standing:
    states = in_parallel(lambda task: journal(task.key).state(), sent.tasks, store.files_at_once)
    if not (due := still_due(sent.tasks, states)):
        return Standing(sent, end_of({state.word for state in states}), {})
    unfinished = [state for state in states if state.key in due]
    if any(is_live(store, state) for state in unfinished):
        return Standing(sent, "running", due)
    if answer := ask(sent, due):
        return Standing(sent, answer, due)
    active = max(sent.time, *(last_seen(store, state) for state in states))
    return Standing(sent, "waiting" if time.time() - active < PATIENCE else "stopped", due)


def at_work(orchestrator: Orchestrator) -> list[Standing]:
    """Those of its pipeline. The ends of the others go on record, before their keys run again."""
    store, name = orchestrator.planner.store, orchestrator.submission.graph.name
    found = standings(store, name, orchestrator)
    for one in found:
        # One that has only just been sent has no job yet.
        if not one.due or (not one.is_at_work and time.time() - one.sent.time > PATIENCE):
            end_sent(store, one.sent, one.state)
    return [one for one in found if one.is_at_work]


def name_for(orchestrator: Orchestrator, tasks: Sequence[Task], others: Sequence[Standing]) -> Sent:
    """The user's own submission of these keys if that is at work, or else a new one."""
    own = as_sent(orchestrator.submission.steps(tasks, lambda _: {}))
    for one in others:
        if orchestrator.owns(one.sent) and one.sent.tasks == own:
            return one.sent
    submission, id = orchestrator.submission, os.urandom(4).hex()
    name, user = submission.graph.name, orchestrator.user
    return Sent(id, name, user, time.time(), submission.about, orchestrator.target, own)


def stop(
    orchestrator: Orchestrator,
    keys: Collection[str],
    meant: Sequence[Standing],
    running: Sequence[Standing],
) -> Stopped:
    """Stop these keys of the `meant` submissions, except those that another `running` one needs."""
    others = [one for one in running if one not in meant]
    store, name = orchestrator.planner.store, orchestrator.submission.graph.name
    if any(t.is_shared and t.key in keys for one in meant for t in one.sent.tasks):
        for pipeline in (None,) if store.is_browsable else sharers(store):
            found = standings(store, pipeline, None)
            others += (one for one in found if one.is_at_work and one.sent.pipeline != name)
    needed = {key: (label, one.sent) for one in others for key, label in one.due.items()}
    own = [key for key in keys if key not in needed]
    cancelled = orchestrator.cancel(own) if own else {}
    end_submitted(orchestrator.planner.store, {*own, *cancelled})
    due = {key for one in meant for key in one.due}
    spared = {key: needed[key] for key in keys if key in needed and key in due}
    here = {key for one in others if orchestrator.sees(one.sent) for key in one.due}
    if handed_over := spared.keys() - here:
        orchestrator.release(handed_over)
    return Stopped(cancelled, spared)
