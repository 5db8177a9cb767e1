"""Launching each task that is ready, and judging the jobs that end. It keeps no state of its own.

SkyPilot recovers a job by itself. So one that has ended has finished, or needs a decision.
"""

from __future__ import annotations

import time
from dataclasses import replace

from respot.journal import rules
from respot.journal.records import Outcome, State
from respot.journal.retries import Ending, Policy
from respot.orchestrators.limits import has_room
from respot.orchestrators.programs import ProgramError, last_words
from respot.orchestrators.reconcile import Journals, Pace, Phase, with_note
from respot.orchestrators.skypilot import client, definitions
from respot.orchestrators.skypilot.client import Job
from respot.orchestrators.skypilot.runtime import job_id
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store.api import Store
from respot.store.heartbeat import is_live

# SkyPilot would make machines for ever for a job that exits 69 each time.
_MOST_FALSE_STARTS = 5


class Jobs:
    """Those of one pipeline."""

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self.of_tasks: dict[str, Job] = {}  # by key: the active one, or else the newest
        self.drivers: list[Job] = []
        self.twins: list[Job] = []  # Two who reconcile at once may both launch a task.

    def look(self) -> Jobs:
        suffix, found = definitions.job_name(self._scope, ""), client.jobs()
        self.of_tasks, self.twins = {}, []
        prefix = definitions.driver_name(self._scope, "")
        self.drivers = [job for job in found if job.name.startswith(prefix)]
        for job in (job for job in found if job.name.endswith(suffix)):
            key = job.name.removesuffix(suffix)
            if (first := self.of_tasks.get(key)) and first.is_active:
                self.twins += [job] * job.is_active
            elif not (first and first.status == "SUCCEEDED" and job.status == "CANCELLED"):
                self.of_tasks[key] = job
        return self

    def has(self, key: str) -> bool:
        return key in self.of_tasks and self.of_tasks[key].is_active


class Reconciler:
    def __init__(self, store: Store, submitted: Submitted, *, acts: bool) -> None:
        """Unless it `acts`, it only tells where tasks stand."""
        self.jobs, self.launched = Jobs(submitted.shared["scope"]), list[str]()
        self._limited = {task.key: task.limits for task in submitted.steps if task.limits}
        self._journals, self._acts, self._pace = Journals(store), acts, Pace()

    def look(self) -> None:
        if self._pace.is_due():
            self.jobs.look()
            client.cancel([job.id for job in self.jobs.twins if self._acts])

    def visit(self, task: SubmittedTask) -> tuple[Phase, str]:
        journal, job = self._journals.journal(task.key), self.jobs.of_tasks.get(task.key)
        state = journal.state()
        if state.cancelled or (state.attempt and state.attempt.end):
            self._pace.hurry((task.key, state.next_attempt))
        if job and job.is_active and not state.held(time.time()):
            return self._tend(task, job, state)
        if job and not job.is_active and self._acts and state.faulted != job_id(job.id):
            state = self._judge(task, job, state)
        is_own = bool(job and _is_of(state, job) and state.faulted != job_id(job.id))
        if phase := self._journals.decide(task, state, is_own_output=is_own):
            return with_note(phase, state)
        busy = [
            limits for key, limits in self._limited.items() if task.limits and self.jobs.has(key)
        ]
        if not has_room(task.limits, busy):
            return Phase.QUEUED, ""
        if self._acts:
            self._launch(task, self._journals.definition(task, state, "task"))
        return Phase.WAITING, state.note

    def _tend(self, task: SubmittedTask, job: Job, state: State) -> tuple[Phase, str]:
        if _is_of(state, job) and (state.output or is_live(self._journals.store, state)):
            return with_note(Phase.RUNNING, state)
        has_false_starts = job.recoveries >= _MOST_FALSE_STARTS and not _is_of(state, job)
        if self._acts and job.status != "CANCELLING" and (has_false_starts or state.cancelled):
            if not state.cancelled:
                why = last_words(client.log(job.id)) or job.detail
                self._fail(task, job, Outcome.SETUP_ERROR, f"no start has reached the store: {why}")
            client.cancel([job.id])
            self.jobs.of_tasks[task.key] = replace(job, status="CANCELLING")
        return Phase.WAITING, note_of(job)

    def _judge(self, task: SubmittedTask, job: Job, state: State) -> State:
        """Record what only SkyPilot saw of a job's end."""
        journal = self._journals.journal(task.key)
        end = state.attempt.end if state.attempt and _is_of(state, job) else None
        if state.output or state.failed or (end and end.outcome is Outcome.MOVED):
            return state
        if job.status == "CANCELLED" or state.cancelled:
            return journal.append("cancel", lambda s, _: seen(rules.cancel(s), job))
        why = last_words(client.log(job.id)) if job.status in ("FAILED", "FAILED_SETUP") else ""
        may_pass = state.checkpoints or _is_of(state, job) or job.status == "FAILED_CONTROLLER"
        outcome = Outcome.FAILED if may_pass else Outcome.SETUP_ERROR
        return self._fail(task, job, outcome, ": ".join(filter(None, [note_of(job), why])))

    def _fail(self, task: SubmittedTask, job: Job, outcome: Outcome, reason: str) -> State:
        ending, policy = Ending(outcome, reason), Policy(task.retries)
        return self._journals.journal(task.key).append(
            "failed",
            lambda s, _: rules.count_failure(s, job_id(job.id), ending, policy, time.time()),
        )

    def _launch(self, task: SubmittedTask, kind: str) -> None:
        try:
            self.jobs.of_tasks[task.key] = client.launch(definitions.as_task(task.definition[kind]))
            self.launched.append(task.label)
        except ProgramError as error:
            if error.may_pass:
                self._pace.hurry(error)  # It may have been launched all the same.
                raise
            problem = str(error)
            self._journals.journal(task.key).append("refuse", lambda s, _: rules.refuse(s, problem))


def seen(state: State, job: Job) -> State:
    """Nothing is to be held against the task for this job, or nothing more."""
    return replace(rules.mark_killed(state, job_id(job.id)), faulted=job_id(job.id))


def note_of(job: Job) -> str:
    return f"job {job.id} is {job.status}" + f" ({job.detail})" * bool(job.detail)


def _is_of(state: State, job: Job) -> bool:
    return bool(state.attempt and state.attempt.claimant.job == job_id(job.id))
