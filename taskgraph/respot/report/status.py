"""A task's attempts, with what each resumed from, saved and cost."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass

from respot.base.parallel import few_or_parallel
from respot.base.run_names import RunName
from respot.journal.records import Attempt, Difference, Divergence, Hold, position
from respot.journal.resumes import verdict_of
from respot.notifying import events
from respot.store.curve.wandb_runs import Opened, read_opened
from respot.store.heartbeat import Heartbeat, is_live, read_heartbeat
from respot.store.journal import Journal

_MOST_WARNINGS = 10


@dataclass(frozen=True)
class DifferenceStatus:
    what: str
    before: str
    now: str
    is_asked: bool


@dataclass(frozen=True)
class AttemptStatus:
    number: int
    outcome: str
    reason: str
    exit_code: int | None
    orchestrator_id: str
    wandb_id: str
    started: float
    seconds: float
    restoring_seconds: float
    lost_seconds: float  # of work that came after its last checkpoint
    resumed_from: int | str | None
    saved: int | str | None
    warnings: tuple[str, ...]
    on_demand: bool
    nodes: int
    resume: str | None = None  # same, differs or unchecked, if it resumed
    differences: tuple[DifferenceStatus, ...] = ()


@dataclass(frozen=True)
class TaskStatus:
    label: str
    key: str
    state: str
    note: str = ""
    on_demand: bool = False
    checkpoint: int | str | None = None
    heartbeat: Heartbeat | None = None  # of a running attempt
    attempts: tuple[AttemptStatus, ...] = ()
    diverged: Divergence | None = None
    last_healthy: int | str | None = None  # if it has diverged
    origin: str = ""  # KEY@STEP, if it began with another's checkpoint
    is_rolled_back: bool = False  # and no attempt has begun since
    unsaved_seconds: float | None = None  # of running since its last checkpoint, if it runs now
    stuck: str = ""  # why
    hold: Hold | None = None
    reused_for: str = ""  # the task's own key, if it stands on this one

    @property
    def remarks(self) -> list[str]:
        """What is out of the ordinary in its line of checkpoints."""
        lines = [f"it began with {self.origin}"] * bool(self.origin)
        lines += ["it reuses this key, and is not run as it is now"] * bool(self.reused_for)
        lines += [f"it is rolled back to {_named(self.checkpoint)}"] * self.is_rolled_back
        if self.diverged:
            healthy = f"the last healthy checkpoint is {_named(self.last_healthy)}"
            healthy = "no healthy checkpoint is kept" if self.last_healthy is None else healthy
            lines.append(f"{self.diverged}; {healthy}")
        found = [(a.number, d) for a in self.attempts for d in a.differences][-_MOST_WARNINGS:]
        return lines + [
            f"in attempt {number}, {Difference(d.what, d.before, d.now)}{', as asked' * d.is_asked}"
            for number, d in found
        ]

    @property
    def warnings(self) -> list[str]:
        """Each once, with the last attempt that gave it."""
        last = {text: attempt.number for attempt in self.attempts for text in attempt.warnings}
        newest = sorted(last.items(), key=lambda pair: pair[1])[-_MOST_WARNINGS:]
        return [f"attempt {number}: {text}" for text, number in newest]


def _named(position: int | str | None) -> str:
    return f"step {position}" if isinstance(position, int) else str(position)


def task_status(
    journal: Journal, *, with_past: bool = False, stuck_after: float | None = None
) -> TaskStatus:
    """`with_past` adds the attempts of the keys that it continues."""
    state = journal.state()
    history = journal.history() if with_past else [(journal.key, a) for a in journal.attempts()]
    live, attempts = is_live(journal.store, state), [attempt for _, attempt in history]

    def beat_of(key: str, attempt: Attempt) -> Heartbeat | None:
        return None if attempt.end else read_heartbeat(journal.store, key, attempt.number)

    beats = few_or_parallel(lambda pair: beat_of(*pair), history, journal.store.files_at_once)
    opened = {base: read_opened(journal.store, base) for base in {a.wandb_id for a in attempts}}
    healthy = [checkpoint for checkpoint in state.checkpoints if not checkpoint.health]
    origin = state.origin if state.origin and state.origin.key != state.key else None
    statuses = tuple(
        _attempt_status(a, beat, live and a is attempts[-1], _run_id(a, opened[a.wandb_id]))
        for a, beat in zip(attempts, beats, strict=True)
    )
    unsaved = events.unsaved_seconds(journal, time.time()) if live else None
    stuck = str(state.diverged) if live and state.diverged else ""
    if unsaved and unsaved >= (stuck_after or events.STUCK_AFTER):
        stuck = stuck or events.unsaved(state, unsaved).cause
    return TaskStatus(
        label=state.label,
        key=journal.key,
        state="running" if live else state.word,
        note="" if live or state.output else state.note,
        on_demand=state.on_demand and not state.output,
        checkpoint=position(state.checkpoint),
        heartbeat=beats[-1] if live else None,
        attempts=statuses,
        diverged=state.diverged,
        last_healthy=position(healthy[-1]) if healthy and state.diverged else None,
        origin=str(origin or ""),
        unsaved_seconds=unsaved,
        stuck=stuck,
        hold=state.held(time.time()),
        is_rolled_back=state.has_gone_back and state.rolled_back is not None,
    )


def _run_id(attempt: Attempt, opened: Mapping[str, Opened]) -> str:
    """The run that has its curve: the sender's, if that has opened one, or else the script's."""
    for sender in (True, False):
        for number in (attempt.number, None):
            if run := opened.get(RunName(attempt.wandb_id, "", number, sender).slot):
                return run.id
    return next((run.id for run in opened.values()), attempt.wandb_id)  # A rank's or a role's.


def _attempt_status(
    attempt: Attempt, beat: Heartbeat | None, live: bool, wandb_id: str
) -> AttemptStatus:
    end, safe = attempt.end, attempt.saved.time if attempt.saved else attempt.started
    if end:
        outcome, reason, until = end.outcome.value, end.reason, end.time
    elif live:
        outcome, reason, until = "running", "", time.time()
    else:
        outcome, reason = "killed", "it left no end record"
        until = max(safe, beat.time if beat else 0)
    return AttemptStatus(
        number=attempt.number,
        outcome=outcome,
        reason=reason,
        exit_code=end.exit_code if end else None,
        orchestrator_id=attempt.claimant.orchestrator_id,
        wandb_id=wandb_id,
        started=attempt.started,
        seconds=until - attempt.started,
        restoring_seconds=max(0, attempt.ready - attempt.started),
        lost_seconds=0 if outcome in ("done", "running") else until - safe,
        resumed_from=position(attempt.resumed),
        saved=position(attempt.saved),
        warnings=attempt.warnings,
        on_demand=attempt.on_demand,
        nodes=attempt.nodes,
        resume=verdict_of(attempt),
        differences=tuple(
            DifferenceStatus(d.what, d.before, d.now, d.is_asked) for d in attempt.differences
        ),
    )
