"""A driver that the cluster starts, from `kubectl apply` or a CronJob, with no `submit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import Struct

from respot.base.parallel import in_parallel
from respot.files.checksums import digest
from respot.journal import lines
from respot.journal.records import About, State
from respot.orchestrators.kubernetes.objects import Job
from respot.orchestrators.reconcile import as_sent
from respot.pipeline.graph import Task
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store import json_records
from respot.store.api import Store
from respot.store.catalog.descriptions import Uses
from respot.store.catalog.last_submission import LastTarget
from respot.store.catalog.submissions import Sent, end_of, end_sent, read_sent, write_sent
from respot.store.gc.leases import leased
from respot.store.heartbeat import is_live
from respot.store.journal import Journal


class _Origin(Struct, frozen=True):
    pipeline: str
    about: About
    uses: Uses  # `gc` keeps these
    is_recurring: bool


def with_origin(
    submitted: Submitted, submission: Submission, tasks: Sequence[Task], *, is_recurring: bool
) -> Submitted:
    origin = _Origin(submission.graph.name, submission.about, submission.uses(tasks), is_recurring)
    plain = json_records.decode(dict, json_records.encode(origin))
    return replace(submitted, shared={**submitted.shared, "rendered": plain})


def begin(
    store: Store, submitted: Submitted, own: Job, namespace: str, say: Callable[[str], None]
) -> None:
    """Do what `submit` would have. A Job's later Pods find it done."""
    if "rendered" not in submitted.shared:
        return
    origin = json_records.decode(_Origin, json_records.encode(submitted.shared["rendered"]))
    user = f"CronJob {own.name.rpartition('-')[0]}" if origin.is_recurring else f"Job {own.name}"
    tasks = as_sent(submitted.steps)
    target, id = LastTarget("kubernetes", namespace=namespace), digest(own.uid)[:8]
    sent = Sent(id, origin.pipeline, user, own.created, origin.about, target, tasks)
    say(f"this is the submission {id}")
    if store.read(sent.path) is not None:
        return

    def start_afresh(task: SubmittedTask) -> None:
        def change(state: State, record: int) -> State:
            if state.began > own.created or is_live(store, state):  # Another driver was first.
                return state
            is_fresh = not (state.attempt or state.work)
            return (
                lines.resubmit(state, may_reset=False)
                if is_fresh
                else lines.override(state, record)
            )

        Journal(store, task.key).append("override", change)

    with leased(store, [task.key for task in tasks], origin.uses, say) as hand_over:
        if origin.is_recurring:
            for earlier, _ in read_sent(store, origin.pipeline, ended=False):
                if earlier.user == user:
                    words = {Journal(store, task.key).state().word for task in earlier.tasks}
                    end_sent(store, earlier, end_of(words))
            in_parallel(start_afresh, submitted.steps)
        write_sent(store, sent)
        hand_over()
