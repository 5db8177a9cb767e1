"""Watches the running command, and says how it ended."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from respot.attempt import processes
from respot.attempt.claim import Claim
from respot.attempt.command import Command
from respot.attempt.console import Console
from respot.attempt.events import Events
from respot.attempt.notices import Notices
from respot.attempt.options import Options
from respot.journal.records import Outcome
from respot.journal.verdict import Ending
from respot.units import duration_text

_TICK = 0.05
_NOT_FOUND = 127


@dataclass
class Supervisor:
    options: Options
    command: Command
    events: Events
    claim: Claim
    notices: Notices
    console: Console

    def run(self) -> Ending:
        """Return when the command has ended or must. The caller kills what is left of it."""
        started, timeout = time.monotonic(), self.options.timeout
        while True:
            self._tick()
            if self.notices.received:  # Before the status: trainers exit 0 after their last save.
                self._wind_down(self.notices.cause, self.notices.grace - self.notices.elapsed)
                return Ending(Outcome.INTERRUPTED, self.notices.cause)
            if self.command.status is not None:
                self.console.wait(0.5)  # For the likes of `tee`, which outlive their writer.
                return ending_of(self.options.command, self.command.status)
            if timeout and time.monotonic() - started > timeout:
                reason = f"it ran past its timeout of {duration_text(timeout)}"
                self._wind_down(reason, self.notices.grace)
                return Ending(Outcome.TIMED_OUT, reason)
            if silence := self._stall(started):
                reason = f"no output, heartbeat or checkpoint for {duration_text(silence)}"
                return Ending(Outcome.STALLED, reason)

    def _tick(self) -> None:
        self.command.wait(_TICK)
        self.events.drain()
        self.claim.check()

    def _stall(self, started: float) -> float | None:
        limit, now = self.options.stall_timeout, time.monotonic()
        starting = not self.events.training and now - started < (self.options.startup_timeout or 0)
        silence = now - max(started, self.console.last_output, self.events.last_event)
        return silence if limit and silence > limit and not starting else None

    def _wind_down(self, cause: str, seconds: float) -> None:
        """Have the trainer save and leave, with nothing starting after it."""
        # The end record and the log need a moment of the grace too.
        deadline = time.monotonic() + seconds - min(2, self.notices.grace / 10)
        cast = processes.halt(self.command.root)
        self.events.give_notice()
        self.events.drain()
        trainers = self._listeners()
        if not trainers:
            trainers = cast.trainers
            for trainer in trainers:
                with suppress(psutil.Error):
                    trainer.terminate()
        self.console.say(f"{cause}; the command has {duration_text(max(0, seconds))} to save")
        if self._wait_for(trainers, deadline):
            processes.kill_descendants(self.command.root, spare=cast.readers)
            self._wait_for(cast.readers, deadline)
        else:
            self.console.say("warning: the command is still running, and is killed")

    def _listeners(self) -> list[psutil.Process]:
        try:
            tree = self.command.root.children(recursive=True)
        except psutil.Error:
            return []
        return [p for p in tree if p.pid in self.events.listeners and processes.is_alive(p)]

    def _wait_for(self, waited: Sequence[psutil.Process], deadline: float) -> bool:
        while any(processes.is_alive(process) for process in waited):
            if time.monotonic() > deadline or self.notices.expired:
                return False
            self._tick()
        return True


def ending_of(command: Sequence[str], status: int) -> Ending:
    """How a command that nobody interrupted ended. `status` is negative for a signal."""
    if status == 0:
        return Ending(Outcome.DONE)
    if status < 0:
        name = f"signal {-status}"
        with suppress(ValueError):
            name = signal.Signals(-status).name
        return Ending(Outcome.FAILED, f"the command was killed by {name}", 128 - status)
    if status == _NOT_FOUND and os.path.basename(command[0]) in processes.SHELLS:
        return Ending(Outcome.SETUP_ERROR, "the shell did not find a program (exit 127)")
    return Ending(Outcome.FAILED, f"the command exited with {status}", status)
