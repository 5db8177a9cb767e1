"""A pipeline's jobs in Slurm's queue: finding them, adding to them, and ending them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from respot.base import folders
from respot.base.errors import name_some
from respot.base.retry import Backoff
from respot.journal import rules
from respot.orchestrators.programs import ProgramError
from respot.orchestrators.reconcile import next_action
from respot.orchestrators.slurm import client, scripts
from respot.orchestrators.slurm.client import Job, QueueFullError
from respot.pipeline.graph import Task
from respot.planning.plan import Planner
from respot.store.heartbeat import is_live

_SETTLING = 120.0  # A job may stay COMPLETING for good, on a node that hangs.


class Queue:
    def __init__(self, planner: Planner) -> None:
        self._submission, self._planner = planner.submission, planner
        self.jobs: dict[str, Job] = {}  # by key, the newest
        self.made: set[str] = set()  # keys
        self.held: list[Task] = []  # what could not be queued yet
        self.why_held = ""

    def has(self, key: str) -> bool:
        return key in self.jobs and self.jobs[key].is_active

    def look(self) -> None:
        suffix = scripts.job_name(self._submission, "")
        own = (job for job in client.jobs() if job.name.endswith(suffix))
        ordered = sorted(own, key=lambda job: job.is_active)
        self.jobs = {job.name.removesuffix(suffix): job for job in ordered}

    def look_until_settled(self) -> None:
        """A job that is completing may be about to end, or to be pending again."""
        self._await(lambda job: job.is_completing)

    def add(self, tasks: Sequence[Task]) -> None:
        """Queue each that has no job, after those of its needs. Needs come first."""
        self.held, unready, is_full = [], set[str](), False
        graph, fresh = self._submission.graph, set[str]()
        for task in tasks:
            needs = [graph.tasks[need.label].key for need in task.needs]
            if self.has(task.key):
                if self.jobs[task.key].is_running or not (fresh | unready).intersection(needs):
                    continue
                self.cancel([task.key])  # It waits for a job that will never finish.
            if is_full or unready.intersection(needs) or not self._may_start(task, needs):
                self.held.append(task)
                unready.add(task.key)
                continue
            try:
                self._make(task, [self.jobs[key].id for key in needs if self.has(key)])
                fresh.add(task.key)
            except QueueFullError as limit:
                self.why_held = f"the site lets you queue no more jobs for now ({limit})"
                self.held.append(task)
                is_full = True

    def cancel(self, keys: Sequence[str]) -> None:
        """Return when they have saved and gone."""
        if ids := [self.jobs[key].id for key in keys]:
            client.slurm("scancel", "--quiet", *ids)
            self._await(lambda job: job.id in ids and job.is_active)

    def _may_start(self, task: Task, needs: Sequence[str]) -> bool:
        journal = self._planner.journal
        is_running = is_live(self._planner.store, state := journal(task.key).state())
        if is_running:
            self.why_held = f"{task.label} is running elsewhere"
        is_ready = all(self.has(key) or journal(key).state().output for key in needs)
        return is_ready and not next_action(state, is_done=False, is_live=is_running)

    def _make(self, task: Task, after: Sequence[str]) -> None:
        script = scripts.script_of(self._submission, task)
        log = scripts.log_of(self._submission, task.key)
        folders.make_folder(log.parent)
        log.unlink(missing_ok=True)  # An earlier job's last words would pass for this one's.
        order = [f"--dependency=afterok:{':'.join(after)}", "--kill-on-invalid-dep=yes"]
        words = ["sbatch", "--parsable", *script.flags, *order * bool(after)]
        try:
            said = client.slurm(*words, text=script.text, cwd=self._submission.graph.project.root)
        except QueueFullError:
            raise
        except ProgramError as error:
            raise ProgramError(f"{task.label}: {error}", may_pass=error.may_pass) from None
        id = said.split()[-1].partition(";")[0]
        self.jobs[task.key] = Job(id, "PENDING", "None", None, None, 0, True, True, "")
        self.made.add(task.key)

    def _await(self, is_awaited: Callable[[Job], bool]) -> None:
        """Afterwards nobody waits for the heartbeat of an attempt whose job has ended."""
        began, backoff, has_spoken = time.monotonic(), Backoff(0.5, 10), False
        self.look()
        while awaited := [key for key, job in self.jobs.items() if is_awaited(job)]:
            if (waited := time.monotonic() - began) > _SETTLING:
                break
            if waited > 5 and not has_spoken:
                has_spoken = True
                self._submission.say(f"waiting for {name_some(awaited)} to stop")
            time.sleep(backoff.failed())
            self.look()
        for key, job in self.jobs.items():
            if job.state not in ("COMPLETED", "PENDING") and not job.is_active:
                journal = self._planner.journal(key)
                journal.append("gone", lambda s, _: rules.mark_killed(s, job.id))  # noqa: B023
