"""Which tasks may start, given where each stands. Pure, so it may be repeated at any time."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from enum import Enum

from respot.base.errors import RespotError, StoreUnavailableError
from respot.journal.records import State
from respot.planning.submitted import SubmittedTask
from respot.store import inputs
from respot.store.api import Store
from respot.store.journal import Journal


class Phase(str, Enum):
    WAITING = "waiting"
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


def held_back(needs: Sequence[str], phases: Mapping[str, Phase]) -> Phase | None:
    """The phase of a task that may not start. A failure stops its dependants alone."""
    if any(phases[need].is_lost for need in needs):
        return Phase.SKIPPED
    return None if all(phases[need].is_finished for need in needs) else Phase.WAITING


_POLL = 2.0


class Journals:
    """Where the store says that each step stands."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.journal = functools.cache(lambda key: Journal(store, key))

    def ended(self, step: SubmittedTask, state: State) -> Phase | None:
        """How a step whose needs have finished has ended, if it has."""
        if state.output and self._has_read_its_inputs(step, state):
            return Phase.DONE
        return Phase.STOPPED if state.cancelled else Phase.FAILED if state.failed else None

    def _has_read_its_inputs(self, step: SubmittedTask, state: State) -> bool:
        try:
            now = inputs.current_fingerprint(
                self.store, step.inputs, lambda key: self.journal(key).state()
            )
        except StoreUnavailableError:
            raise
        except RespotError:  # The attempt will meet this too, and fail with it.
            return False
        return state.inputs == now


def advance(
    steps: Sequence[SubmittedTask],
    phases: MutableMapping[str, Phase],
    visit: Callable[[SubmittedTask], Phase],
) -> bool:
    """Visit each unfinished step whose needs have finished. True while any may yet finish."""
    for step in steps:
        if not phases.get(step.label, Phase.WAITING).is_finished:
            phases[step.label] = held_back(step.needs, phases) or visit(step)
    return not all(phase.is_over for phase in phases.values())


def observed(
    steps: Sequence[SubmittedTask],
    phases: dict[str, Phase],
    visit: Callable[[SubmittedTask], tuple[Phase, str]],
    say: Callable[[str], None],
    look: Callable[[], None] = lambda: None,
) -> Iterator[Mapping[str, tuple[Phase, str]]]:
    """Each label's phase and note, in rounds that begin with `look`. Outages are waited out."""
    notes: dict[str, str] = {}

    def noting(step: SubmittedTask) -> Phase:
        phase, notes[step.label] = visit(step)
        return phase

    while True:
        try:
            look()
            goes_on = advance(steps, phases, noting)
        except RespotError as error:
            if not error.may_pass:
                raise
            say(f"{error}; trying again")
            time.sleep(5 * _POLL)
            continue
        yield {label: (phase, notes.get(label, "")) for label, phase in phases.items()}
        if not goes_on:
            return
        time.sleep(_POLL)
