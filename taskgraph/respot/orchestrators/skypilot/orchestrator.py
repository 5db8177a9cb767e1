"""SkyPilot, as the commands see it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from respot.base.errors import RespotError, name_some
from respot.base.retry import Backoff
from respot.base.units import count_text
from respot.orchestrators.api import Check, IsTaken, Orchestrator, Planned, RemoteStatus
from respot.orchestrators.lookout import DRIVERS_PATIENCE, Lookout
from respot.orchestrators.programs import last_words
from respot.orchestrators.reconcile import Phase, Phases, advance, observed
from respot.orchestrators.secrets import unset_here
from respot.orchestrators.skypilot import client, definitions
from respot.orchestrators.skypilot.client import Job
from respot.orchestrators.skypilot.reconcile import Jobs, Reconciler, note_of, seen
from respot.pipeline.graph import Task
from respot.planning.submitted import Submitted, SubmittedTask
from respot.store.api import Store
from respot.store.heartbeat import is_live

_DRIVERS_LIFE = 2 * 86400.0  # Its token lasts three days, and a successor gets a new one.
_LONGEST_SAVE = 600.0
_SECRETS = ": SkyPilot passes secrets on from this shell"


class SkypilotOrchestrator(Orchestrator):
    name, lists_everybodys = "skypilot", False
    _sent: tuple[Submitted, Planned, Reconciler]  # by `submit`, for `follow`
    _is_driven = False

    def render(self, tasks: Sequence[Task], *, upload: bool) -> str:
        text = "".join(definitions.render(self.submission, task) for task in tasks)
        if upload:
            self.submission.send(self.planner.store, tasks)
        if len(tasks) > 1:
            self.submission.say(
                "SkyPilot would run these one by one: use `respot submit`, or --only"
            )
        return text

    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        definitions.define(self.submission, tasks)
        yield Check(f"SkyPilot {client.version()}")
        if server := client.remote_server():
            yield Check(f"the API server {server}")
        else:
            problem = "it is on this machine, so tasks with needs take `submit --wait`"
            yield Check("the API server", problem, is_fatal=False)
        if any(task.settings.secrets for task in tasks):
            yield Check("the secrets", unset_here(tasks, _SECRETS))

    def vet(self, tasks: Sequence[Task]) -> None:
        definitions.define(self.submission, tasks)

    def submit(
        self, tasks: Sequence[Task], prepare: Callable[[], None], plan: Callable[[IsTaken], Planned]
    ) -> str:
        submitted, version = definitions.define(self.submission, tasks), client.version()
        if problem := unset_here(tasks, _SECRETS):
            raise RespotError(problem)
        prepare()
        self._is_driven = bool(client.remote_server())
        reconciler = Reconciler(self.planner.store, submitted, acts=not self._is_driven)
        reconciler.look()
        jobs = reconciler.jobs
        drivers = [job for job in _active(jobs.drivers) if _submission_of(job) == submitted.digest]

        def is_taken(key: str) -> bool:
            state = self.planner.journal(key).state()
            return not (state.failed or state.cancelled or state.output) and (
                jobs.has(key) or bool(drivers)
            )

        taken = {task.key for task in tasks if is_taken(task.key)}
        planned = plan(taken.__contains__)
        for task in planned.due:
            if (old := jobs.of_tasks.get(task.key)) and task.key not in taken:
                self._put_behind(task.key, old)
        self.send(planned.due, submitted)
        self._sent = submitted, planned, reconciler
        if not planned.due:
            return ""
        if not self._is_driven:
            return self._launch_the_ready(submitted, planned, reconciler)
        if drivers and not planned.is_changed:
            return f"Attached to the driver, job {drivers[-1].id}."
        # One that is running may be about to end on what it read a moment ago.
        made = client.launch(definitions.driver(self.submission.graph.store, submitted, version))
        client.cancel([job.id for job in drivers])
        jobs.drivers = [made]
        return f"The driver is job {made.id}."

    def follow(self) -> Iterator[Phases]:
        submitted, planned, reconciler = self._sent

        def visit(task: SubmittedTask) -> tuple[Phase, str]:
            phase, note = reconciler.visit(task)
            own = [
                job for job in reconciler.jobs.drivers if _submission_of(job) == submitted.digest
            ]
            if not self._is_driven or phase.is_over or reconciler.jobs.has(task.key):
                return phase, note
            if not own or _active(own):
                is_late = own and own[-1].status != "RUNNING"
                return phase, f"the driver: {note_of(own[-1])}" if is_late else note
            why = last_words(client.log(own[-1].id))
            return Phase.STOPPED, f"the driver has gone: {note_of(own[-1])}. {why}"

        return observed(submitted.steps, planned.cached, visit, self.lookout, reconciler.look)

    def describe(self, keys: Sequence[str]) -> Mapping[str, RemoteStatus]:
        jobs, found = Jobs(self.submission.scope).look(), {}
        driver = next(reversed(_active(jobs.drivers) or jobs.drivers), None)
        for key in keys:
            job = jobs.of_tasks.get(key)
            if job and job.is_active:
                found[key] = RemoteStatus("pending", note_of(job) * (job.status != "RUNNING"))
            elif driver and (driver.is_active or driver.status.startswith("FAILED")):
                note = f"the driver: {note_of(driver)}" * (driver.status != "RUNNING")
                found[key] = RemoteStatus("waiting", note)
            elif job and job.status.startswith("FAILED"):
                found[key] = RemoteStatus("stopped", note_of(job))
        return found

    def log(self, key: str | None) -> bytes:
        jobs = Jobs(self.submission.scope).look()
        job = jobs.of_tasks.get(key) if key else next(reversed(jobs.drivers), None)
        return client.log(job.id) if job else b""

    def at_work(self) -> Mapping[str, str]:
        jobs, found = Jobs(self.submission.scope).look(), dict[str, str]()
        for name in set(map(_submission_of, _active(jobs.drivers))):
            found |= self.due_in(name)
        keys = [key for key, job in jobs.of_tasks.items() if _active([job])]
        return found | {key: self.label_of(key) for key in keys}

    def cancel(self, keys: Collection[str]) -> Mapping[str, str]:
        """SkyPilot takes a machine away with little ado, so the attempts hear first, and save."""
        jobs = Jobs(self.submission.scope).look()
        spent = [
            job.id for job in _active(jobs.drivers) if self.is_spent(_submission_of(job), keys)
        ]
        marked = self.mark_cancelled(keys)
        client.cancel(spent)
        journals = [self.planner.journal(key) for key in marked]
        _await(lambda: not any(is_live(own.store, own.state()) for own in journals))

        def left() -> list[Job]:
            jobs.look()
            drivers = (job for job in _active(jobs.drivers) if job.id in spent)
            return [*drivers, *(jobs.of_tasks[key] for key in marked if jobs.has(key))]

        client.cancel([job.id for job in left() if job.id not in spent])
        _await(lambda: not left())
        return marked

    @staticmethod
    def reconcile(
        store: Store, submitted: Submitted, *, after: str | None, say: Callable[[str], None]
    ) -> Mapping[str, Phase]:
        reconciler = Reconciler(store, submitted, acts=True)
        began, shown = time.monotonic(), dict[str, tuple[Phase, str]]()
        lookout = Lookout(store, say, DRIVERS_PATIENCE)
        for now in observed(submitted.steps, (), reconciler.visit, lookout, reconciler.look):
            for label, (phase, note) in now.items():
                if shown.get(label) != (phase, note):
                    say(f"{label}: {phase.value}" + f" ({note})" * bool(note))
            shown = dict(now)
            is_over = all(phase.is_over for phase, _ in now.values())
            if not is_over and time.monotonic() - began > _DRIVERS_LIFE:
                successor = client.launch(
                    definitions.driver(store.url, submitted, client.version())
                )
                say(f"job {successor.id} goes on as the driver")
                break
        return {label: phase for label, (phase, _) in shown.items()}

    def _put_behind(self, key: str, job: Job) -> None:
        """How an earlier submission's job has ended is no news to this one."""
        self.planner.journal(key).append("submit", lambda state, _: seen(state, job))

    def _launch_the_ready(self, submitted: Submitted, planned: Planned, own: Reconciler) -> str:
        phases = dict.fromkeys(planned.cached, Phase.CACHED)
        advance(submitted.steps, phases, lambda task: own.visit(task)[0])
        due = {task.label: task.key for task in planned.due}
        waiting = [label for label, key in due.items() if not own.jobs.has(key)]
        for label in waiting:
            if (state := self.planner.journal(due[label]).state()).failed:
                raise RespotError(f"{label} cannot be launched: {state.reason}")
        attached = len(due) - len(waiting) - len(own.launched)
        said = [f"Launched {count_text(len(own.launched), 'job')}."] * bool(own.launched)
        said += [f"Attached to {count_text(attached, 'job')}."] * bool(attached)
        self.needs_following = bool(waiting)
        if waiting and not self.will_follow:
            said.append(
                f"SkyPilot's API server is on this machine, so {name_some(waiting)} will start "
                "only under `respot submit --wait`, which attaches to what is running."
            )
        return " ".join(said) or "Waiting for what runs elsewhere."


def _active(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.is_active and job.status != "CANCELLING"]


def _submission_of(driver: Job) -> str:
    return driver.name.rpartition(".")[2]


def _await(has_come: Callable[[], object]) -> None:
    backoff, deadline = Backoff(0.5, 10), time.monotonic() + _LONGEST_SAVE
    while not has_come() and time.monotonic() < deadline:
        time.sleep(backoff.failed())
