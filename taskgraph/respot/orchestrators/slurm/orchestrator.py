"""Slurm, as the commands see it. Its own dependencies order the tasks, so there is no driver."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from respot.base import folders
from respot.base.addresses import is_bucket, is_within
from respot.base.errors import RespotError, name_some, suggest
from respot.base.parallel import in_parallel
from respot.base.units import count_text
from respot.journal import rules
from respot.journal.records import State
from respot.orchestrators.api import Check, IsTaken, Orchestrator, Planned, RemoteStatus
from respot.orchestrators.programs import ProgramError, last_words
from respot.orchestrators.reconcile import Journals, Pace, Phase, Phases, observed, with_note
from respot.orchestrators.secrets import unset_here
from respot.orchestrators.slurm import client, scripts
from respot.orchestrators.slurm.client import Job, QueueFullError
from respot.orchestrators.slurm.queueing import Queue
from respot.pipeline.graph import Task, samples
from respot.planning.submitted import SubmittedTask
from respot.store.catalog.last_submission import LastTarget
from respot.store.catalog.submissions import Sent
from respot.store.heartbeat import is_live

_LOCAL_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


class SlurmOrchestrator(Orchestrator):
    name = "slurm"
    _sent: tuple[Queue, Sequence[Task], Planned]  # by `submit`, for `follow`

    def _who_is(self, login: str) -> str:
        """A site may have several login nodes."""
        return login

    def sees(self, sent: Sent) -> bool:
        """Whatever they are called, only this account's jobs are found."""
        return sent.target == self.target

    @property
    def target(self) -> LastTarget:
        return LastTarget(self.name, account=os.getuid())

    def render(self, tasks: Sequence[Task], *, upload: bool) -> str:
        text = "\n".join(scripts.script_of(self.submission, task).text for task in tasks)
        if upload:
            self.submission.send(self.planner.store, tasks)
            folders.make_folder(self.submission.graph.project.root / folders.SLURM)
        if len(tasks) > 1:
            self.submission.say("these are several scripts: use `respot submit`, or --only")
        return text

    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        made = {task.name: scripts.script_of(self.submission, task) for task in samples(tasks)}
        version = client.slurm("sbatch", "--version").strip()
        yield Check(f"the partitions of {version}", _unknown_partition(tasks))
        for name, script in made.items():
            try:
                client.slurm("sbatch", "--test-only", *script.flags, text=script.text)
                yield Check(f"task {name}")
            except ProgramError as error:
                yield Check(f"task {name}", str(error), not isinstance(error, QueueFullError))
        if any(task.settings.secrets for task in tasks):
            yield Check("the secrets", _missing_secrets(tasks))
        store = self.submission.graph.store
        if not is_bucket(store) and any(is_within(store, top) for top in _LOCAL_FOLDERS):
            problem = f"the nodes must have this very folder, and {store} is seldom shared"
            yield Check("the store, from the nodes", problem, is_fatal=False)

    def vet(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            scripts.script_of(self.submission, task)

    def submit(
        self, tasks: Sequence[Task], prepare: Callable[[], None], plan: Callable[[IsTaken], Planned]
    ) -> str:
        client.slurm("sbatch", "--version")
        if problem := _unknown_partition(tasks) or _missing_secrets(tasks):
            raise RespotError(problem)
        prepare()
        (queue := Queue(self.planner)).look_until_settled()
        planned = plan(queue.has)
        self._sent = queue, tasks, planned
        self.send(planned.due, None)
        if not planned.due:
            return ""
        queue.add(planned.due)
        made, held = len(queue.made), [task.label for task in queue.held]
        self.needs_following = bool(held)
        if held and not self.will_follow:
            again = "Submit again later to go on from there, or give --wait."
            done = f"{count_text(len(planned.due) - len(held), 'job')} queued"
            raise RespotError(f"{done}, but not {name_some(held)}: {queue.why_held}. {again}")
        attached = len(planned.due) - made - len(held)
        said = [f"Queued {count_text(made, 'job')}."] * bool(made)
        said += [f"Attached to {count_text(attached, 'job')}."] * bool(attached)
        return " ".join(said + [f"The rest will follow: {queue.why_held}."] * bool(held))

    def follow(self) -> Iterator[Phases]:
        """The store tells most. The controller is asked ever less often, until a task ends."""
        queue, tasks, planned = self._sent
        journals, pace = Journals(self.planner.store), Pace()

        def look() -> None:
            if pace.is_due():
                queue.look()
                queue.add(queue.held)

        def visit(task: SubmittedTask) -> tuple[Phase, str]:
            state, job = journals.journal(task.key).state(), queue.jobs.get(task.key)
            phase = journals.ended(task, state)
            if phase:
                pace.hurry(task.key)
            is_queued = bool(job and job.is_active)
            if phase and (state.held(time.time()) or not is_queued):
                return with_note(phase, state)
            if phase or is_live(journals.store, state):
                return with_note(Phase.RUNNING, state)
            if job and is_queued and job.reason == "Dependency" and task.limits:
                return Phase.QUEUED, ""
            if is_queued or any(task.key == held.key for held in queue.held):
                return Phase.WAITING, self._status(task.key, job, state).note
            if state.output and job and job.state == "COMPLETED":  # Its data has changed since.
                return Phase.DONE, ""
            status = self._status(task.key, job, state)
            if job and status.state == "failed":
                self.lookout.see_ended(task, status.note, job.id)
            return Phase.FAILED if status.state == "failed" else Phase.STOPPED, status.note

        steps = self.submission.steps(tasks, lambda _: {})
        return observed(steps, planned.cached, visit, self.lookout, look)

    def describe(self, keys: Sequence[str]) -> Mapping[str, RemoteStatus]:
        (queue := Queue(self.planner)).look()
        found = {
            key: self._status(key, job, self.planner.journal(key).state())
            for key in keys
            if (job := queue.jobs.get(key)) or self._log(key)
        }
        return {key: status for key, status in found.items() if status.state}

    def log(self, key: str | None) -> bytes:
        return self._log(key) if key else b""

    def at_work(self) -> Mapping[str, str]:
        (queue := Queue(self.planner)).look()
        keys = list(filter(queue.has, queue.jobs))
        return dict(zip(keys, in_parallel(self.label_of, keys), strict=True))

    def cancel(self, keys: Collection[str]) -> Mapping[str, str]:
        marked = self.mark_cancelled(keys)
        (queue := Queue(self.planner)).look()
        queue.cancel(list(filter(queue.has, marked)))
        return marked

    def _log(self, key: str) -> bytes:
        path = scripts.log_of(self.submission, key)
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - (1 << 20)))
            return file.read()

    def _status(self, key: str, job: Job | None, state: State) -> RemoteStatus:
        """With no state where the store knows better."""
        if job and job.is_active:
            if job.is_running or job.reason == "Dependency":
                return RemoteStatus("starting" if job.is_running else "waiting")
            why = "" if job.reason == "None" else f": {job.reason}"
            word = "stopping" if job.is_completing else "pending"
            return RemoteStatus(word, f"job {job.id} is {job.state.lower()}{why}")
        if is_live(self.planner.store, rules.mark_killed(state, job.id) if job else state):
            return RemoteStatus("")
        if job and job.state not in ("FAILED", "OUT_OF_MEMORY", "BOOT_FAIL"):
            ended = f"job {job.id} has ended as {job.state}. `respot submit` goes on from here"
            return RemoteStatus("stopped", ended)
        if not job and state.attempt:
            return RemoteStatus("")
        return RemoteStatus("failed", last_words(self._log(key)) or "its job could not start")


def _unknown_partition(tasks: Sequence[Task]) -> str:
    wanted = {
        name: task
        for task in tasks
        for names in filter(None, scripts.partitions_of(task))
        for name in names.split(",")
    }
    known = client.partitions() if wanted else []
    for name in (name for name in wanted if name not in known):
        hint = suggest(name, known)
        return f'task "{wanted[name].name}" names the partition "{name}", which Slurm lacks.{hint}'
    return ""


def _missing_secrets(tasks: Sequence[Task]) -> str:
    """A job gets the variables of whoever submits it, and those that its `setup` sets."""
    return unset_here((t for t in tasks if not t.settings.slurm.setup), ', or in "slurm.setup"')
