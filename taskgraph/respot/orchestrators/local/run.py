"""Running a graph on this machine, with the retries that a cluster would make."""

from __future__ import annotations

import logging
import os
import selectors
import signal
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from respot.base import folders
from respot.base.addresses import is_bucket
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.base.notice_signals import on_notice
from respot.journal.records import State
from respot.journal.retries import RUN_AGAIN, Exit
from respot.orchestrators.limits import has_room
from respot.orchestrators.local import devices
from respot.orchestrators.local.process import ExecProcess, loopback_variables
from respot.orchestrators.reconcile import Phase, held_back
from respot.pipeline.graph import Graph, Task
from respot.planning.if_exists import undo
from respot.planning.plan import Plan, PlanKind, Planner

_TICK = 0.2
# For what the journal cannot count: attempts that never reached it.
_MOST_FALSE_STARTS = 10
_STORE_TIMEOUT = 600
_log = logging.getLogger(__name__)


@dataclass
class LocalTask:
    """A task in this run."""

    task: Task
    phase: Phase
    note: str = ""
    began: float | None = None
    ended: float | None = None
    attempts: int = 0
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=20))
    entrypoints: list[ExecProcess] = field(default_factory=list)  # one for each node
    devices: tuple[str, ...] = ()  # while it runs
    lock: int | None = None
    next_attempt: int = 0
    false_starts: int = 0


class Progress:
    """What a run tells of itself. This one shows nothing."""

    def changed(self, local: LocalTask) -> None: ...

    def printed(self, local: LocalTask, line: str) -> None: ...

    def refresh(self, tasks: Sequence[LocalTask], stopping: bool) -> None: ...


class LocalRun:
    def __init__(
        self, planner: Planner, plans: Sequence[Plan], slots: int, progress: Progress
    ) -> None:
        self.phases = {
            plan.task.label: Phase.CACHED if plan.kind is PlanKind.CACHED else Phase.WAITING
            for plan in plans
        }
        self.tasks = {p.task.label: LocalTask(p.task, self.phases[p.task.label]) for p in plans}
        self.stopped_by: int | None = None  # a signal
        self._planner, self._slots, self._progress = planner, slots, progress
        self._selector = selectors.DefaultSelector()
        self._store_lost: float | None = None
        self._open = {
            label: local for label, local in self.tasks.items() if not local.phase.is_over
        }
        self._running: dict[str, LocalTask] = {}
        self._refreshed = 0.0

    def run(self) -> None:
        """Return when nothing more can run, or when all have saved after a signal."""
        due = [local.task for local in self.tasks.values() if local.phase is Phase.WAITING]
        self._planner.submission.upload(self._planner.store, due)
        on_notice(self._on_signal)
        try:
            while self._reconcile() or self._running:
                self._follow()
        finally:  # After an error of our own, too, the tasks get to save.
            self._stop(signal.SIGTERM)
            while self._running:
                self._follow()

    def _reconcile(self) -> bool:
        """Start what can start. True if there may be more, whatever is running."""
        is_any_ready = False
        for local in list(self._open.values()):
            if self.stopped_by or len(self._running) >= self._slots:
                return False
            if local.entrypoints:
                continue
            needs, optional = [need.label for need in local.task.needs], local.task.optional
            if (phase := held_back(needs, self.phases, optional)) is Phase.SKIPPED:
                lost = next(n for n in needs if self.phases[n].is_lost and n not in optional)
                self._set(local, phase, f"it needs {lost}")
            elif phase is None:
                is_any_ready = True
                if (own := self._room_for(local.task)) is not None:
                    local.devices = own
                    self._visit(local)
        return is_any_ready

    def _room_for(self, task: Task) -> tuple[str, ...] | None:
        """Its devices, if it may start now."""
        limits_of, running = self._planner.submission.graph.limits_of, self._running.values()
        if not has_room(limits_of(task), [limits_of(other.task) for other in running]):
            return None
        return devices.take(task, (other.devices for other in running))

    def _visit(self, local: LocalTask) -> None:
        """Start an attempt, unless the key is taken, finished or failed."""
        if local.lock is None:
            local.lock = folders.try_lock(_lock_of(self._planner.submission.graph, local.task.key))
        if local.lock is None:
            self._set(local, Phase.ELSEWHERE, "another `respot run` is running it")
            return
        try:
            plan = self._planner.plan_one(local.task)
            if plan.undo:  # Another has finished it meanwhile, with other project files.
                undo(self._planner, plan)
                plan = self._planner.plan_one(local.task)
            if plan.kind is PlanKind.RUNNING:
                self._set(local, Phase.ELSEWHERE, plan.why)
            elif plan.kind is PlanKind.CACHED:
                self._set(local, Phase.DONE if local.phase is Phase.ELSEWHERE else Phase.CACHED)
            elif plan.state.failed:
                self._set(local, Phase.FAILED, plan.state.reason)
            else:
                self._start(local, local.lock, plan.state)
            self._store_lost = None
        except (RespotError, OSError) as error:
            self._store_lost = self._store_lost or time.monotonic()
            patient = time.monotonic() - self._store_lost < _STORE_TIMEOUT
            waits = patient and isinstance(error, StoreUnavailableError)
            self._set(local, Phase.WAITING if waits else Phase.FAILED, explain(error))

    def _start(self, local: LocalTask, lock: int, state: State) -> None:
        submission, task = self._planner.submission, local.task
        submission.remember(self._planner.store, task)
        # A task that continues another works in that one's folder: trainers remember their paths.
        home = state.origin.first_key if state.origin else task.key
        nodes = task.settings.nodes
        variables = loopback_variables() if nodes > 1 else {}
        local.next_attempt = state.next_attempt
        for node in range(nodes):
            workdir = folders.default_workdir(submission.graph.project.root, home, node)
            rank = node if nodes > 1 else None
            arguments = submission.local_arguments(task, str(workdir), node_rank=rank)
            own = variables | devices.variables(task, local.devices, node)
            entrypoint = ExecProcess(arguments, workdir, lock, own)
            local.entrypoints.append(entrypoint)
            self._running[task.label] = local
            self._selector.register(entrypoint.output, selectors.EVENT_READ, (local, node))
        local.began = local.began or time.monotonic()
        local.attempts += 1
        local.tail.clear()
        self._set(local, Phase.RUNNING)
        if self.stopped_by:  # The signal came while it was starting.
            _signal(local, signal.SIGTERM)

    def _follow(self) -> None:
        """Pass output on for one tick, or until an attempt ends."""
        deadline, ended = time.monotonic() + _TICK, False
        while not ended and (left := deadline - time.monotonic()) > 0:
            for key, _ in self._selector.select(left):
                local, node = key.data
                if (lines := local.entrypoints[node].read()) is None:
                    self._selector.unregister(key.fileobj)
                    if local.entrypoints[node].wait():  # When one node goes, all start again.
                        _signal(local, signal.SIGTERM)
                    if all(entrypoint.output.closed for entrypoint in local.entrypoints):
                        self._collect(local)
                        ended = True
                for line in lines or ():
                    line = f"[node {node}] {line}" if node else line
                    local.tail.append(line)
                    self._progress.printed(local, line)
        if time.monotonic() - self._refreshed >= _TICK or self.stopped_by:
            self._progress.refresh(list(self.tasks.values()), bool(self.stopped_by))
            self._refreshed = time.monotonic()

    def _collect(self, local: LocalTask) -> None:
        """Act on an attempt's exit code."""
        entrypoints, local.entrypoints = local.entrypoints, []
        del self._running[local.task.label]
        code = entrypoints[0].wait()
        said = next((line for line in reversed(local.tail) if line.startswith("respot: ")), "")
        said = said.removeprefix("respot: ") or f"`respot exec` exited with {code}"
        claimed, superseded = self._fate(local, entrypoints[0].process.pid)
        _log.debug(
            "%s exits %d; claimed %s, superseded %s", local.task.label, code, claimed, superseded
        )
        is_false_start = not claimed or code == Exit.STORE_UNAVAILABLE
        local.false_starts = local.false_starts + 1 if is_false_start else 0
        if code == Exit.DONE:
            self._set(local, Phase.DONE)
        elif (code >= 0 and code not in RUN_AGAIN and not superseded) or (
            local.false_starts >= _MOST_FALSE_STARTS
        ):
            self._set(local, Phase.FAILED, said)
        elif self.stopped_by:
            self._set(local, Phase.STOPPED)
        else:
            self._set(local, Phase.WAITING, "its attempt was killed" if code < 0 else "")

    def _fate(self, local: LocalTask, pid: int) -> tuple[bool, bool]:
        """Whether an attempt was claimed since the start, and whether another holds the key."""
        try:
            attempt = self._planner.journal(local.task.key).state().attempt
        except RespotError:
            return False, False
        if attempt is None or attempt.number < local.next_attempt:
            return False, False
        return True, attempt.claimant.pid != pid

    def _set(self, local: LocalTask, phase: Phase, note: str = "") -> None:
        if phase not in (Phase.RUNNING, Phase.WAITING) and local.lock is not None:
            os.close(local.lock)
            local.lock = None
        if (local.phase, local.note) != (phase, note):
            _log.debug("%s is now %s. %s", local.task.label, phase.value, note)
            local.phase, local.note, self.phases[local.task.label] = phase, note, phase
            self._open[local.task.label] = local
            if phase.is_over:
                del self._open[local.task.label]
            local.ended = None if phase is Phase.RUNNING else time.monotonic()
            self._progress.changed(local)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.stopped_by = self.stopped_by or number
        self._stop(number if number == signal.SIGINT else signal.SIGTERM)

    def _stop(self, number: int) -> None:
        for local in list(self._running.values()):
            _signal(local, number)


def _signal(local: LocalTask, number: int) -> None:
    for entrypoint in local.entrypoints:
        entrypoint.process.send_signal(number)
        if entrypoint.process.returncode is None:
            name, pid = signal.Signals(number).name, entrypoint.process.pid
            _log.debug("sent %s to process %d, an entrypoint of %s", name, pid, local.task.label)


def is_locked(graph: Graph, key: str) -> bool:
    """Whether another `run` holds a key, which it does between attempts too."""
    return folders.is_locked(_lock_of(graph, key))


def _lock_of(graph: Graph, key: str) -> Path:
    home = graph.project.root / folders.HOME if is_bucket(graph.store) else Path(graph.store)
    return home / "locks" / key
