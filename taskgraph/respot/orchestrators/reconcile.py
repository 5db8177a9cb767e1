"""What every reconcile loop shares: where each task stands, and which may start."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from enum import Enum

from respot.base.errors import RespotError, StoreUnavailableError
from respot.base.retry import Backoff
from respot.journal import rules
from respot.journal.records import State
from respot.journal.retries import should_move
from respot.orchestrators.lookout import Lookout
from respot.planning.submitted import SubmittedTask
from respot.store.ancestry import Line
from respot.store.api import Store
from respot.store.catalog.submissions import SentTask
from respot.store.heartbeat import is_live
from respot.store.inputs.sources import current_fingerprint
from respot.store.journal import Journal

_POLL = 2.0
_log = logging.getLogger(__name__)


class Phase(str, Enum):
    WAITING = "waiting"
    QUEUED = "queued"  # It is ready, and `max_parallel` holds it back.
    RUNNING = "running"
    ELSEWHERE = "attached"  # Another process is running it.
    DONE = "done"
    CACHED = "cached"
    FAILED = "failed"
    SKIPPED = "skipped"  # A need failed.
    STOPPED = "stopped"

    @property
    def is_finished(self) -> bool:
        return self in (Phase.DONE, Phase.CACHED)

    @property
    def is_lost(self) -> bool:
        return self in (Phase.FAILED, Phase.SKIPPED, Phase.STOPPED)

    @property
    def is_over(self) -> bool:
        return self.is_finished or self.is_lost


Phases = Mapping[str, tuple[Phase, str]]  # by label, each with a note


def held_back(
    needs: Sequence[str], phases: Mapping[str, Phase], optional: Sequence[str] = ()
) -> Phase | None:
    """The phase of a task that may not start. A failure stops only those that require it."""
    if {need for need in needs if phases[need].is_lost}.difference(optional):
        return Phase.SKIPPED
    return None if all(phases[need].is_over for need in needs) else Phase.WAITING


def next_action(state: State, *, is_done: bool, is_live: bool) -> Phase | None:
    """Where a task that is ready and has no job here stands. None if it is to be launched."""
    if is_done:
        return Phase.DONE
    if state.cancelled or state.failed:
        return Phase.STOPPED if state.cancelled else Phase.FAILED
    return Phase.ELSEWHERE if is_live else None


def with_note(phase: Phase, state: State) -> tuple[Phase, str]:
    """A phase, and what the journal has to say of it."""
    if phase is Phase.RUNNING and state.attempt:
        return phase, f"attempt {state.next_attempt - 1}"
    return phase, state.reason if phase is Phase.FAILED else ""


def required(task: SubmittedTask | SentTask) -> set[str]:
    return set(task.needs).difference(task.optional)


def with_dependants(
    tasks: Sequence[SubmittedTask],
    labels: Iterable[str],
    awaited_by: Callable[[SubmittedTask], Iterable[str]] = required,
) -> list[SubmittedTask]:
    """The tasks with these labels and all that wait for them, however indirectly."""
    found = set(labels)
    for task in tasks:
        if found.intersection(awaited_by(task)):
            found.add(task.label)
    return [task for task in tasks if task.label in found]


def as_sent(tasks: Iterable[SubmittedTask]) -> tuple[SentTask, ...]:
    return tuple(
        SentTask(t.label, t.key, tuple(t.needs), tuple(t.optional), "is_shared" in t.definition)
        for t in tasks
    )


def still_due(tasks: Sequence[SubmittedTask | SentTask], states: Sequence[State]) -> dict[str, str]:
    """The keys that may yet run, with their labels."""
    due, lost = {}, set[str]()
    for task, state in zip(tasks, states, strict=True):
        is_cached = state.output and not state.may_reset
        if state.failed or state.cancelled or (lost & required(task) and not is_cached):
            lost.add(task.label)
        elif not is_cached:
            due[task.key] = task.label
    return due


class Journals:
    """Where the store says that each task stands."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.journal = functools.cache(lambda key: Journal(store, key))

    def ended(self, task: SubmittedTask, state: State) -> Phase | None:
        """How a task whose needs have finished has ended, if it has."""
        is_done = bool(state.output) and self._has_read_its_inputs(task, state)
        return next_action(state, is_done=is_done, is_live=False)

    def decide(self, task: SubmittedTask, state: State, *, is_own_output: bool) -> Phase | None:
        """Its own job's output counts though its data has changed, as that may never stop."""
        is_done = bool(state.output) and (is_own_output or self._has_read_its_inputs(task, state))
        return next_action(state, is_done=is_done, is_live=is_live(self.store, state))

    def definition(self, task: SubmittedTask, state: State, usual: str) -> str:
        """Which of a task's definitions to launch. A move is put on record first."""
        if "on_demand" not in task.definition or not should_move(state):
            return usual
        if not state.on_demand:
            self.journal(task.key).append("move", lambda state, _: rules.move(state))
        return "on_demand"

    def _has_read_its_inputs(self, task: SubmittedTask, state: State) -> bool:
        try:
            now = current_fingerprint(
                self.store, task.inputs, lambda key: self.journal(key).state(), state
            )
        except StoreUnavailableError:
            raise
        except RespotError:  # The attempt will meet this too, and fail with it.
            return False
        return state.inputs == now and not (
            state.origin and Line.of(self.journal(task.key)).has_lost_its_start()
        )


class Pace:
    """When to ask an orchestrator that does not like to be asked: ever less often, until news."""

    def __init__(self) -> None:
        self._backoff, self._due = Backoff(_POLL, 60), 0.0
        self._heard: set[object] = set()

    def is_due(self) -> bool:
        if is_due := time.monotonic() >= self._due:
            self._due = time.monotonic() + self._backoff.failed()
        return is_due

    def hurry(self, news: object) -> None:
        if news not in self._heard:
            self._heard.add(news)
            self._backoff.succeeded()
            self._due = 0


def advance(
    tasks: Sequence[SubmittedTask],
    phases: MutableMapping[str, Phase],
    visit: Callable[[SubmittedTask], Phase],
) -> bool:
    """Visit each unfinished task whose needs have finished. True while any may yet finish."""
    for task in tasks:
        if not (before := phases.get(task.label, Phase.WAITING)).is_finished:
            phase = held_back(task.needs, phases, task.optional) or visit(task)
            phases[task.label] = phase
            if phase is not before:
                _log.debug("%s goes from %s to %s", task.label, before.value, phase.value)
    return not all(phase.is_over for phase in phases.values())


def show(
    lookout: Lookout,
    task: SubmittedTask,
    phase: Phase,
    before: Phase | None,
    why: Callable[[], str],
) -> bool:
    """Whether it has just ended. One that `max_parallel` holds back is not stuck."""
    if has_ended := phase.is_over and phase is not before:
        lookout.see_ended(task)
    elif not (phase.is_over or phase is Phase.QUEUED):
        lookout.see_unfinished(task, why)
    return has_ended


def observed(
    tasks: Sequence[SubmittedTask],
    cached: Iterable[str],
    visit: Callable[[SubmittedTask], tuple[Phase, str]],
    lookout: Lookout,
    look: Callable[[], None] = lambda: None,
) -> Iterator[Phases]:
    """Each label's phase and note, in rounds that begin with `look`. Outages are waited out."""
    phases, backoff = dict.fromkeys(cached, Phase.CACHED), Backoff(_POLL, 5 * _POLL)
    notes: dict[str, str] = {}

    def noting(task: SubmittedTask) -> Phase:
        phase, notes[task.label] = visit(task)
        show(lookout, task, phase, phases.get(task.label), lambda: notes[task.label])
        return phase

    while True:
        try:
            look()
            goes_on = advance(tasks, phases, noting)
        except RespotError as error:
            if not error.may_pass:
                raise
            lookout.say(f"{error}; trying again")
            time.sleep(backoff.failed())
            continue
        backoff.succeeded()
        yield {label: (phase, notes.get(label, "")) for label, phase in phases.items()}
        if not goes_on:
            lookout.finish()
            return
        time.sleep(_POLL)
