"""A pipeline's jobs in Slurm's queue: finding them, adding to them, and ending them."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from respot.base import folders
from respot.base.errors import name_some
from respot.base.retry import Backoff
from respot.journal import rules
from respot.orchestrators.limits import lanes_of
from respot.orchestrators.programs import ProgramError
from respot.orchestrators.reconcile import Phase, next_action
from respot.orchestrators.slurm import client, scripts
from respot.orchestrators.slurm.client import Job, QueueFullError
from respot.pipeline.graph import Task
from respot.planning.plan import Planner
from respot.store.heartbeat import is_live

_SETTLING = 120.0  # A job may stay COMPLETING for good, on a node that hangs.
_MOST_AHEAD = 100  # The one just ahead in a lane may be cancelled before its turn.


class Queue:
    def __init__(self, planner: Planner) -> None:
        self._submission, self._planner = planner.submission, planner
        self.jobs: dict[str, Job] = {}  # by key, the newest
        self.made: set[str] = set()  # keys
        self.held: list[Task] = []  # what could not be queued yet
        self.why_held = ""
        self._everybodys: Sequence[Job] = ()  # of any pipeline

    def has(self, key: str) -> bool:
        return key in self.jobs and self.jobs[key].is_active

    def look(self) -> None:
        suffix = scripts.job_name(self._submission, "")
        self._everybodys = client.jobs()
        own = (job for job in self._everybodys if job.name.endswith(suffix))
        ordered = sorted(own, key=lambda job: job.is_active)
        self.jobs = {job.name.removesuffix(suffix): job for job in ordered}

    def look_until_settled(self) -> None:
        """A job that is completing may be about to end, or to be pending again."""
        self._await(lambda job: job.is_completing)

    def add(self, tasks: Sequence[Task]) -> None:
        """Queue each that has no job, after those of its needs. Needs come first."""
        self.held, is_full, graph = [], False, self._submission.graph
        unready, lost, fresh = set[str](), set[str](), set[str]()
        lanes = lanes_of(graph, graph.tasks.values() if tasks else ())
        members = defaultdict(list)
        for label, own in lanes.items():
            for lane in own:
                members[lane].append(graph.tasks[label].key)
        for task in tasks:
            needs = [graph.tasks[need.label].key for need in task.needs]
            optional = {graph.tasks[label].key for label in task.optional}
            required = [key for key in needs if key not in optional]
            awaited = unready.intersection(needs) - (lost & optional)
            if self.has(task.key):
                if self.jobs[task.key].is_running or not (awaited or fresh.intersection(needs)):
                    continue
                self.cancel([task.key])  # It waits for a job that will never finish.
            phase = self._phase_of(
                task, [key for key in required if key in lost or key not in unready]
            )
            if is_full or awaited or phase:
                self.held.append(task)
                unready.add(task.key)
                lost.update([task.key] if phase and phase.is_lost else ())
                continue
            ahead = [self._ids(members[lane])[-_MOST_AHEAD:] for lane in lanes.get(task.label, ())]
            ended = [*self._ids(sorted(optional)), *itertools.chain(*ahead), *self._twins(task)]
            try:
                self._make(task, {"afterok": self._ids(required), "afterany": ended})
                fresh.add(task.key)
            except QueueFullError as limit:
                self.why_held = f"the site lets you queue no more jobs for now ({limit})"
                self.held.append(task)
                unready.add(task.key)
                is_full = True

    def cancel(self, keys: Sequence[str]) -> None:
        """Return when they have saved and gone."""
        if ids := [self.jobs[key].id for key in keys]:
            client.slurm("scancel", "--quiet", *ids)
            self._await(lambda job: job.id in ids and job.is_active)

    def _ids(self, keys: Iterable[str]) -> list[str]:
        return [self.jobs[key].id for key in keys if self.has(key)]

    def _twins(self, task: Task) -> list[str]:
        """Other pipelines' jobs for a shared task. It would take a node only to wait for them."""
        others = self._everybodys if task.settings.shared else ()
        return [job.id for job in others if job.is_active and job.name.startswith(f"{task.key}.")]

    def _phase_of(self, task: Task, required: Sequence[str]) -> Phase | None:
        """None if it may have a job."""
        journal = self._planner.journal
        state = journal(task.key).state()
        if is_running := not task.settings.shared and is_live(self._planner.store, state):
            self.why_held = f"{task.label} is running elsewhere"
        if not all(self.has(key) or journal(key).state().output for key in required):
            return Phase.SKIPPED
        return next_action(state, is_done=False, is_live=is_running)

    def _make(self, task: Task, after: Mapping[str, Sequence[str]]) -> None:
        script = scripts.script_of(self._submission, task)
        log = scripts.log_of(self._submission, task.key)
        folders.make_folder(log.parent)
        log.unlink(missing_ok=True)  # An earlier job's last words would pass for this one's.
        terms = ",".join(":".join([kind, *ids]) for kind, ids in after.items() if ids)
        order = [f"--dependency={terms}", "--kill-on-invalid-dep=yes"]
        words = ["sbatch", "--parsable", *script.flags, *order * bool(terms)]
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
