"""What there is to tell of a task. Whoever sees an event gives it the same name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.secrets import masked
from respot.base.units import duration_text
from respot.journal.records import Divergence, State
from respot.store.curve.wandb_runs import link_of
from respot.store.heartbeat import read_heartbeat
from respot.store.journal import Journal
from respot.store.streams import last_lines

STUCK_AFTER = 3600.0
LINES = 20
_LONGEST = 1800  # Discord takes 2,000 characters, with the title.
_VERBS = {"failed": "has failed", "stuck": "is stuck", "done": "is done"}


class Event(NamedTuple):
    kind: str  # failed, stuck or done
    name: str  # empty for one that only a single process can see
    cause: str


def failed(journal: Journal, cause: str = "", job: str = "") -> Event:
    """`cause` and `job` are for a failure that the journal does not have."""
    if (state := journal.state()).failed:
        return Event("failed", f"failed at {_since(journal, lambda s: s.failed)}", state.reason)
    return Event("failed", f"failed in {job}", cause)


def done(state: State) -> Event:
    return Event("done", f"done after {state.next_attempt}", "")


def diverged(state: State, how: Divergence) -> Event:
    return Event("stuck", f"diverged in {state.wandb_id} at {how.step}", str(how))


def unsaved(state: State, seconds: float) -> Event:
    last = state.checkpoint
    cause = f"it has run for {duration_text(seconds)} and stored no checkpoint"
    name = f"unsaved in {state.wandb_id} since {last and last.files.path}"
    return Event("stuck", name, cause + f" since {last}" * bool(last))


def waiting(journal: Journal, seconds: float, why: str) -> Event:
    state = journal.state()
    since = "a kill" if state.is_open else _since(journal, _halts)
    name = f"waiting for {state.next_attempt} since {since}"
    return Event("stuck", name, waited(seconds) + f": {why}" * bool(why))


def waited(seconds: float) -> str:
    return f"it has waited {duration_text(seconds)} to start"


def unsaved_seconds(journal: Journal, now: float) -> float:
    """How long its attempts have run since its last checkpoint. The newest runs `now`."""
    seconds, attempts = 0.0, journal.attempts()
    for attempt in reversed(attempts):
        if attempt is attempts[-1] or attempt.end:
            until = attempt.end.time if attempt.end else now
        else:
            beat = read_heartbeat(journal.store, journal.key, attempt.number)
            until = beat.time if beat else attempt.started
        seconds += max(0, until - (attempt.saved.time if attempt.saved else attempt.started))
        if attempt.saved:
            break
    return seconds


def message(event: Event, task: str, journal: Journal | None) -> tuple[str, str]:
    """The title and the body."""
    parts, lines = [event.cause[:600]], list[str]()
    with best_effort("reading what a message shows", RespotError, OSError):
        if journal:
            state, store = journal.state(), journal.store
            parts.append(f"respot logs --store {store.url} --key {journal.key}")
            if link := state.wandb_id and link_of(store, state.wandb_id):
                parts.append(f"W&B: {link}")
            if state.hold:
                parts.append(f"Its machine is kept for now: {state.hold.command}")
            if state.attempt:
                lines = last_lines(store, journal.key, state.attempt.number, LINES)
    head = "\n".join(filter(None, parts))
    tail = "\n".join(lines)[-max(200, _LONGEST - len(head)) :]
    return masked(f"{task} {_VERBS[event.kind]}"), masked(f"{head}\n\n{tail}".strip())


def _halts(state: State) -> object:
    return state.failed, state.cancelled, state.is_open


def _since(journal: Journal, aspect: Callable[[State], object]) -> int:
    """The first of the records that have the task at this attempt, and as it is in one aspect."""

    def standing(state: State) -> object:
        return state.next_attempt, aspect(state)

    number, now = (newest := journal.newest()).number, standing(newest.state)
    while number >= 0 and standing(journal.at(number - 1) if number else State("")) == now:
        number -= 1
    return number
