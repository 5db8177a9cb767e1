"""A submitted graph as reconcile reads it from the store, with no pipeline file at hand."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from respot.base.errors import RespotError, StoreUnavailableError
from respot.files.listing import digest
from respot.journal.records import State
from respot.orchestrators.reconcile import Phase, held_back
from respot.store import inputs
from respot.store.api import Store
from respot.store.inputs import Input
from respot.store.journal import Journal

_POLL = 2.0


@dataclass(frozen=True)
class Step:
    """A task, with all that its orchestrator needs to start it."""

    label: str
    key: str
    needs: Sequence[str]  # labels
    inputs: Sequence[Input]
    retries: int
    definition: Mapping[str, Any]


@dataclass(frozen=True)
class Submitted:
    orchestrator: str
    steps: Sequence[Step]  # needs come first
    shared: Mapping[str, Any]  # the orchestrator's own settings

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        steps = [vars(step) | {"inputs": list(map(vars, step.inputs))} for step in self.steps]
        return {"orchestrator": self.orchestrator, "steps": steps, "shared": self.shared}

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.plain)


def put_submitted(store: Store, submitted: Submitted) -> None:
    data = json.dumps(submitted.plain, separators=(",", ":")).encode()
    if store.read(path := _path(submitted.digest)) != data:
        store.upload(path, [data], len(data))


def get_submitted(store: Store, name: str) -> Submitted:
    """Reconcile creates what this says, so it must be what its own command line names."""
    try:
        values = json.loads(store.read(_path(name)) or b"")
    except ValueError:
        values = None
    if digest(values) != name:
        raise RespotError(f"{store.url}/{_path(name)} is missing or damaged. Submit again.")
    steps = [Step(**s | {"inputs": [Input(**i) for i in s["inputs"]]}) for s in values["steps"]]
    return Submitted(values["orchestrator"], steps, values["shared"])


class Ledger:
    """Where the store says that each step stands."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.journal = functools.cache(lambda key: Journal(store, key))

    def ended(self, step: Step, state: State) -> Phase | None:
        """How a step whose needs have finished has ended, if it has."""
        if state.output and self._has_read_its_inputs(step, state):
            return Phase.DONE
        return Phase.STOPPED if state.cancelled else Phase.FAILED if state.failed else None

    def _has_read_its_inputs(self, step: Step, state: State) -> bool:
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
    steps: Sequence[Step], phases: MutableMapping[str, Phase], visit: Callable[[Step], Phase]
) -> bool:
    """Visit each unfinished step whose needs have finished. True while any may yet finish."""
    for step in steps:
        if not phases.get(step.label, Phase.WAITING).is_finished:
            phases[step.label] = held_back(step.needs, phases) or visit(step)
    return not all(phase.is_over for phase in phases.values())


def observed(
    steps: Sequence[Step],
    phases: dict[str, Phase],
    visit: Callable[[Step], tuple[Phase, str]],
    say: Callable[[str], None],
    look: Callable[[], None] = lambda: None,
) -> Iterator[Mapping[str, tuple[Phase, str]]]:
    """Each label's phase and note, in rounds that begin with `look`. Outages are waited out."""
    notes: dict[str, str] = {}

    def noting(step: Step) -> Phase:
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


def _path(name: str) -> str:
    return f"submissions/{name}.json"
