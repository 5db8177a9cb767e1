"""Watches the running command, and says how it ended."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from respot.attempt.checkpoints.early_upload import LargeFileFinder
from respot.attempt.checkpoints.watched_folder import WatchedFolderSource
from respot.attempt.claim import Claim
from respot.attempt.console import Console
from respot.attempt.messages import TrainerMessages
from respot.attempt.nodes.group import NodeGroup
from respot.attempt.notices import Notices
from respot.attempt.process.command import Command
from respot.attempt.process.open_files import OpenFiles
from respot.attempt.process.tree import (
    find_roles,
    freeze,
    is_alive,
    kill_descendants,
    zombie_status,
)
from respot.attempt.recording.sender import SenderControl
from respot.base.units import duration_text
from respot.formats.checkpoints import AUTO
from respot.journal.records import Outcome
from respot.journal.retries import Ending, Exit
from respot.settings.exec import ExecSettings
from respot.shell.quoting import SHELLS

_TICK, _HURRIED_TICK = 0.05, 0.01
_LAST_WORDS = 10.0
_NOT_FOUND = 127
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_CALM = (0, Exit.AGAIN, 128 + signal.SIGINT, *_TERMINATED)


@dataclass(eq=False, repr=False)
class Supervisor:
    options: ExecSettings
    command: Command
    events: TrainerMessages
    watcher: WatchedFolderSource
    scout: LargeFileFinder | None
    trackers: SenderControl
    claim: Claim
    gang: NodeGroup
    notices: Notices
    console: Console
    # Whether the command left of its own will, so that the files it closed are complete.
    left_calmly: bool = False

    def __post_init__(self) -> None:
        self._writers = OpenFiles(self.command.root)
        self._killed_crashed = False

    def run(self) -> Ending:
        """Return when the command has ended or must. The caller kills what is left of it."""
        started, timeout = time.monotonic(), self.options.timeout
        while True:
            self._tick()
            if self.notices.received:  # Before the status: trainers exit 0 after their last save.
                self._wind_down(self.notices.cause, self.notices.grace - self.notices.elapsed)
                return Ending(Outcome.INTERRUPTED, self.notices.cause)
            if self.command.status is not None:
                if self.command.status in _TERMINATED and self._notice_follows():
                    continue
                self.console.wait(0.5)  # For the likes of `tee`, which outlive their writer.
                self.left_calmly = self.command.status == 0
                if self._killed_crashed and self.command.status:
                    return Ending(Outcome.FAILED, "the trainer ended with an exception")
                return ending_of(self.options.command, self.command.status)
            if trouble := self.gang.trouble:
                return trouble
            if timeout and time.monotonic() - started > timeout:
                reason = f"it ran past its timeout of {duration_text(timeout)}"
                self._wind_down(reason, self.notices.grace)
                return Ending(Outcome.TIMED_OUT, reason)
            self._end_crashed()
            if silence := self._stall(started):
                reason = f"no output, heartbeat or checkpoint for {duration_text(silence)}"
                return Ending(Outcome.STALLED, reason)

    def take_last_save(self, *, finished: bool) -> None:
        """Call it once every process of the command has gone."""
        self._drain()
        self.watcher.finish(trusted=self.left_calmly, finished=finished)

    def _tick(self) -> None:
        self.command.wait(_HURRIED_TICK if self.notices.received else _TICK)
        self._drain()
        if self.command.status is None:
            self.watcher.poll(self._writers)
            if self.scout:
                self.scout.poll(self._writers.writing, is_hurried=self.notices.received)
        self.claim.check()
        self.trackers.tend(noticed=self.notices.received)

    def _end_crashed(self) -> None:
        """A trainer that has crashed is not left waiting for a W&B that is down."""
        if self.events.crashed and time.monotonic() - self.events.crashed[1] > _LAST_WORDS:
            (pid, _), self.events.crashed = self.events.crashed, None
            for process in self._among_command({pid}):
                self.console.say(
                    "the trainer has crashed and W&B keeps it waiting, so it is killed"
                )
                _each([process], psutil.Process.kill)
                self.events.last_event, self._killed_crashed = time.monotonic(), True

    def _drain(self) -> None:
        self.events.drain()
        is_own_loop = self.events.is_own_loop and not self.watcher.is_hooked
        if is_own_loop and self.options.format is AUTO:
            self.watcher.enabled = False

    def _notice_follows(self) -> bool:
        """Slurm signals every process of a job, and the trainer's turn may come before ours."""
        deadline = time.monotonic() + 0.5
        while not self.notices.received and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.notices.received

    def _stall(self, started: float) -> float | None:
        limit, now = self.options.stall_timeout, time.monotonic()
        saved = self.watcher.last_taken
        is_training = self.events.is_training or saved is not None
        starting = not is_training and now - started < (self.options.startup_timeout or 0)
        signs = (self.console.last_output, self.events.last_event, self.gang.last_activity)
        silence = now - max(started, saved or 0, *signs)
        if not limit or silence <= limit or starting or self.claim.node:  # Node 0 judges for all.
            return None
        return None if self._among_command(self.events.waiting_for_wandb) else silence

    def _wind_down(self, cause: str, seconds: float) -> None:
        """Have the trainer save and leave, with nothing starting after it."""
        # The end record and the log need a moment of the grace too.
        deadline = time.monotonic() + seconds - min(2, self.notices.grace / 10)
        cast = find_roles(self.command.root, halt=True)
        self.events.give_notice()
        self._drain()
        self.console.say(f"{cause}; the command has {duration_text(max(0, seconds))} to save")
        trainers, was_between_saves = self._among_command(self.events.listeners), True
        if not trainers:
            trainers = cast.trainers
            was_between_saves = self._terminate(trainers, (time.monotonic() + deadline) / 2)
        if not self._wait_for(trainers, deadline):
            self.console.say("warning: the command is still running, and is killed")
            return
        if (self.watcher.enabled or not self.events.listeners) and was_between_saves:
            self.left_calmly = self._all_left_calmly(
                cast.heads, min(deadline, time.monotonic() + 2)
            )
        kill_descendants(self.command.root, spare=cast.readers)
        self._wait_for(cast.readers, deadline)

    def _terminate(self, trainers: Sequence[psutil.Process], deadline: float) -> bool:
        """Send one SIGTERM, if possible between two saves: it would ruin one that is going on."""
        while True:
            alive = [trainer for trainer in trainers if is_alive(trainer)]
            _each(alive, freeze)
            try:
                is_between = self.watcher.is_between_saves(self._writers)
                while is_between and self.watcher.is_exposed() and time.monotonic() < deadline:
                    self.command.wait(0.01)
                if is_between or not alive or time.monotonic() > deadline or self.notices.hurried:
                    _each(alive, psutil.Process.terminate)
                    return is_between
            finally:
                _each(alive, psutil.Process.resume)
            self.command.wait(_TICK)

    def _all_left_calmly(self, heads: Sequence[psutil.Process], deadline: float) -> bool:
        self._wait_for(heads, deadline)
        others = [head for head in heads if head.pid != self.command.pid]
        statuses = [zombie_status(head) for head in others]
        if len(others) < len(heads) or not heads:
            self.command.wait(1 if heads and self.command.status is None else 0)
            # With no head left to signal, SIGTERM came from elsewhere, at any moment.
            statuses.append(self.command.status if heads or self.command.status == 0 else None)
        return all(status in _CALM for status in statuses)

    def _among_command(self, pids: Collection[int]) -> list[psutil.Process]:
        try:
            tree = self.command.root.children(recursive=True)
        except psutil.Error:
            return []
        return [p for p in tree if p.pid in pids and is_alive(p)]

    def _wait_for(self, waited: Sequence[psutil.Process], deadline: float) -> bool:
        while any(is_alive(process) for process in waited):
            if time.monotonic() > deadline or self.notices.expired:
                return False
            self._tick()
        return True


def _each(found: Iterable[psutil.Process], act: Callable[[psutil.Process], None]) -> None:
    for process in found:
        with suppress(psutil.Error):
            act(process)


def ending_of(command: Sequence[str], status: int) -> Ending:
    """How a command that nobody interrupted ended. `status` is negative for a signal."""
    if status == 0:
        return Ending(Outcome.DONE)
    if status < 0:
        name = f"signal {-status}"
        with suppress(ValueError):
            name = signal.Signals(-status).name
        return Ending(Outcome.FAILED, f"the command was killed by {name}", 128 - status)
    if status == _NOT_FOUND and os.path.basename(command[0]) in SHELLS:
        return Ending(Outcome.SETUP_ERROR, "the shell did not find a program (exit 127)")
    return Ending(Outcome.FAILED, f"the command exited with {status}", status)
