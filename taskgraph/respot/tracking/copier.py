"""Copies one task's curve from the store to one tracker: which rows, how far, into which runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from respot.base.registry import TRACKERS
from respot.base.run_names import RunName
from respot.journal.records import Attempt, End, State
from respot.journal.resumes import verdict_of, worst_of
from respot.settings.tracking import TrackingSettings
from respot.store.curve.rows import Curves
from respot.store.heartbeat import Heartbeat, read_heartbeat
from respot.store.journal import Journal
from respot.store.paths import sent_path
from respot.tracking.api import Run, Target


class OvertakenError(Exception):
    """A newer attempt has begun, and its sender has the runs."""


class Copier:
    """After an error, make a new one with the same `runs`."""

    def __init__(
        self,
        tracker: str,
        journal: Journal,
        settings: TrackingSettings,
        runs: dict[RunName, Run],
        on_stop: Callable[[bool], None],
    ) -> None:
        self._on_stop = on_stop
        self._tracker, self._journal, self._settings = tracker, journal, settings
        self._lineage = journal.lineage(shared=False)
        self._state = state = journal.state()
        self._runs = runs
        self._described: dict[RunName, dict[str, Any]] = {}
        self._is_preempting = False
        self._is_separate = settings.wandb.attempts == "separate"
        whole = journal.lineage() if state.origin else self._lineage
        own = self._lineage[-1:] if self._is_separate else whole
        self._curves = Curves(journal.store, own, copies=tracker != "wandb")
        self._earlier = self._lineage[:-1] if self._is_separate else []

    def copy(self, *, opened: bool = False, preempting: bool = False) -> None:
        """Send what can be sent now. With `opened`, a run exists even before the first row."""
        while self._earlier:
            self._complete(*self._earlier.pop(0))
        # The state comes first: rows are in the store before the record that vouches for them.
        self._state = state = self._journal.state()
        if not state.attempt or state.attempt.number != self._lineage[-1][1].number:
            raise OvertakenError
        self._curves.is_done = bool(state.output)
        self._curves.read()
        is_one_run = self._settings.wandb.ranks != "each"
        roles = list(filter(self._is_sent, self._curves.roles)) or [""] * (opened and is_one_run)
        summary = self._summary(state) if roles else {}
        for role in roles:
            name = self._name(role, self._lineage[-1][1])
            run = self._open(name)
            if role in self._curves.roles:
                _fill(run, self._curves, role, self._limit(role, state))
            if self._described.get(name) != summary:
                run.describe(summary)
                self._described[name] = summary
        if preempting and self._runs and not self._is_preempting:
            self._is_preempting = True
            for run in self._runs.values():
                run.mark_preempting()

    def close(self) -> None:
        state = self._state
        if self._tracker == "wandb" and self._settings.wandb.artifact and state.output:
            self._log_output(state)
        for run in self._runs.values():
            run.close(state.attempt.end if state.attempt else None)

    def _is_sent(self, role: str) -> bool:
        """Unless each has a run, the other ranks' rows stay in the store alone."""
        return not role or self._settings.wandb.ranks == "each"

    def _limit(self, role: str, state: State) -> float:
        """Trackers never go back, so a step is sent only when it can gain no more metrics."""
        if state.output or (self._is_separate and state.attempt and state.attempt.end):
            return math.inf
        if self._settings.wandb.send == "committed" and not self._is_separate:
            return self._curves.saved_step(role, state.checkpoint)
        return math.inf if state.failed else self._curves.newest_step(role)

    def _complete(self, key: str, attempt: Attempt) -> None:
        """Fill an earlier attempt's own runs, which a kill may have left short."""
        store = self._journal.store
        marker = sent_path(key, attempt.number, self._tracker)
        if store.read(marker) is None or self._state.output:
            curves = Curves(store, [(key, attempt)], copies=self._tracker != "wandb")
            curves.read()
            for role in filter(self._is_sent, curves.roles):
                name = self._name(role, attempt)
                _fill(self._open(name), curves, role)
                self._runs.pop(name).close(attempt.end)
            store.write(marker, b"")

    def _log_output(self, state: State) -> None:
        """On the sender's run or, so that a task has just one, on the script's, which has ended."""
        attempt = self._lineage[-1][1]
        if not self._runs:
            script = self._name("", attempt)._replace(from_sender=False)
            self._open(script).describe(self._summary(state))
        next(iter(self._runs.values())).log_output()

    def _name(self, role: str, attempt: Attempt) -> RunName:
        return RunName(attempt.wandb_id, role, attempt.number if self._is_separate else None, True)

    def _open(self, name: RunName) -> Run:
        if name not in self._runs:
            target = Target(self._journal, self._settings, name, self._state.label, self._on_stop)
            self._runs[name] = TRACKERS.load(self._tracker)(target)
        return self._runs[name]

    def _summary(self, state: State) -> dict[str, Any]:
        store, (key, current) = self._journal.store, self._lineage[-1]
        attempts = [*(attempt for _, attempt in self._lineage[:-1]), state.attempt]
        summary: dict[str, Any] = {
            "respot/key": key,
            "respot/attempts": _attempts([attempt for attempt in attempts if attempt]),
        }
        if verdict := worst_of(verdict_of(attempt) for attempt in attempts if attempt):
            summary["respot/resume"] = verdict
        if state.checkpoint:
            summary["respot/checkpoint"] = state.checkpoint.address_in(store.url)
        return summary | _heartbeats(read_heartbeat(store, key, current.number))


def _fill(run: Run, curves: Curves, role: str, below: float = math.inf) -> None:
    """After weeks of training, a tracker has nearly all of the curve."""
    for batch in curves.batches(role, below, lambda: run.next_step):
        run.log(batch)


def _attempts(attempts: Sequence[Attempt]) -> list[str]:
    def outcome(attempt: Attempt, end: End | None) -> str:
        return end.outcome.value if end else "running" if attempt is attempts[-1] else "killed"

    return [f"{a.number}: {outcome(a, a.end)}, as {a.claimant.orchestrator_id}" for a in attempts]


def _heartbeats(heartbeat: Heartbeat | None) -> dict[str, Any]:
    return {
        f"respot/heartbeat/{role}": {
            "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(last["time"])),
            **last["state"],
        }
        for role, last in (heartbeat.roles if heartbeat else {}).items()
    }
