"""Watches the running command, and says how it ended."""

from __future__ import annotations

import logging
import os
import signal
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

import psutil

from respot.attempt.checkpoints.choice import Checkpoints
from respot.attempt.context import Context, Fields
from respot.attempt.messages import TrainerMessages
from respot.attempt.nodes.group import NodeGroup
from respot.attempt.process import tree
from respot.attempt.process.command import Command
from respot.attempt.process.tree import (
    find_roles,
    freeze,
    is_alive,
    kill_descendants,
    zombie_status,
)
from respot.base.units import duration_text
from respot.journal.records import Outcome
from respot.journal.retries import Ending, Exit
from respot.shell.quoting import SHELLS
from respot.trainer.channel import Message

_TICK, _HURRIED_TICK = 0.05, 0.01
_LAST_WORDS = 10.0
_NOT_FOUND = 127
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_CLEAN = (0, Exit.AGAIN, 128 + signal.SIGINT, *_TERMINATED)
_log = logging.getLogger(__name__)


class Supervisor:
    command: Command

    def __init__(
        self,
        context: Context,
        messages: TrainerMessages,
        checkpoints: Checkpoints,
        group: NodeGroup,
    ) -> None:
        self.settings, self.claim = context.settings, context.claim
        self.notices, self.console = context.notices, context.console
        self.messages, self.checkpoints, self.group = messages, checkpoints, group
        self.chores: list[Callable[[], None]] = []  # for each tick
        # Whether the command left of its own will, so that the files it closed are complete.
        self.exited_cleanly = False
        self._listeners: set[int] = set()  # processes that will see the notice flag
        self._waiting_for_wandb: set[int] = set()
        self._crashed: tuple[int, float] | None = None  # one of those after an exception, and when
        self._killed_crashed = False
        self._ticked = 0.0
        messages.register(
            {
                Message.LISTENING: lambda m: self._listeners.add(m["pid"]),
                Message.HOOKED: lambda m: self._listeners.add(m["pid"]),
                Message.UNHOOKED: lambda m: self._listeners.discard(m["pid"]),
                Message.WANDB_WAIT: self._note_wandb_wait,
                Message.WANDB_DONE: lambda m: self._waiting_for_wandb.discard(m["pid"]),
            }
        )

    def run(self, command: Command) -> Ending:
        """Return when the command has ended or must. The caller kills what is left of it."""
        self.command, started, timeout = command, time.monotonic(), self.settings.timeout
        while True:
            self._tick()
            if self.notices.received:  # Before the status: trainers exit 0 after their last save.
                self._wind_down(self.notices.cause, self.notices.grace - self.notices.elapsed)
                return Ending(Outcome.INTERRUPTED, self.notices.cause)
            if self.command.status is not None:
                if self.command.status in _TERMINATED and self._notice_follows():
                    continue
                self.console.wait(0.5)  # For the likes of `tee`, which outlive their writer.
                self.exited_cleanly = self.command.status == 0
                if self._killed_crashed and self.command.status:
                    return Ending(Outcome.FAILED, "the trainer ended with an exception")
                return ending_of(self.settings.command, self.command.status)
            if trouble := self.group.trouble:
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
        self.messages.drain()
        self.checkpoints.finish(clean_exit=self.exited_cleanly, finished=finished)

    def _tick(self) -> None:
        if self.notices.received:
            self.command.wait(_HURRIED_TICK)
        else:
            self.command.wait(_TICK, self.checkpoints.folders.descriptors)
            if (early := self._ticked + _HURRIED_TICK - time.monotonic()) > 0:
                self.command.wait(early)  # A file may change all the time.
        self._ticked = time.monotonic()
        self.messages.drain()
        if self.command.status is None:
            self.checkpoints.poll()
        self.claim.check()
        for chore in self.chores:
            chore()

    def _note_wandb_wait(self, message: Fields) -> None:
        self._waiting_for_wandb.add(message["pid"])
        if message["crashed"]:
            self._crashed = (message["pid"], time.monotonic())

    def _end_crashed(self) -> None:
        """A trainer that has crashed is not left waiting for a W&B that is down."""
        if self._crashed and time.monotonic() - self._crashed[1] > _LAST_WORDS:
            (pid, _), self._crashed = self._crashed, None
            for process in self._among_command({pid}):
                self.console.say(
                    "the trainer has crashed and W&B keeps it waiting, so it is killed"
                )
                tree.send(signal.SIGKILL, process)
                self.messages.last_message, self._killed_crashed = time.monotonic(), True

    def _notice_follows(self) -> bool:
        """Slurm signals every process of a job, and the trainer's turn may come before ours."""
        deadline = time.monotonic() + 0.5
        while not self.notices.received and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.notices.received

    def _stall(self, started: float) -> float | None:
        limit, now = self.settings.stall_timeout, time.monotonic()
        saved = self.checkpoints.last_save
        is_training = self.messages.step is not None or saved is not None
        starting = not is_training and now - started < (self.settings.startup_timeout or 0)
        signs = (self.console.last_output, self.messages.last_message, self.group.last_activity)
        silence = now - max(started, saved or 0, *signs)
        if not limit or silence <= limit or starting or self.claim.node:  # Node 0 judges for all.
            return None
        return None if self._among_command(self._waiting_for_wandb) else silence

    def _wind_down(self, cause: str, seconds: float) -> None:
        """Have the trainer save and leave, with nothing starting after it."""
        # The end record and the log need a moment of the grace too.
        deadline = time.monotonic() + seconds - min(2, self.notices.grace / 10)
        roles = find_roles(self.command.root, halt=True)
        self.messages.give_notice()
        self.messages.drain()
        self.console.say(f"{cause}; the command has {duration_text(max(0, seconds))} to save")
        trainers, was_between_saves = self._among_command(self._listeners), True
        _log.debug("%s; the flag is for %s", self.notices.signal or cause, trainers or "nobody")
        if not trainers:
            trainers = roles.trainers
            was_between_saves = self._terminate(trainers, (time.monotonic() + deadline) / 2)
        if not self._wait_for(trainers, deadline):
            self.console.say("warning: the command is still running, and is killed")
            return
        if (self.checkpoints.folders.is_watched or not self._listeners) and was_between_saves:
            self.exited_cleanly = self._all_exited_cleanly(
                roles.heads, min(deadline, time.monotonic() + 2)
            )
        kill_descendants(self.command.root, spare=roles.readers)
        self._wait_for(roles.readers, deadline)

    def _terminate(self, trainers: Sequence[psutil.Process], deadline: float) -> bool:
        """Send one SIGTERM, if possible between two saves: it would ruin one that is going on."""
        while True:
            alive = [trainer for trainer in trainers if is_alive(trainer)]
            for trainer in alive:
                freeze(trainer)
            try:
                is_between = self.checkpoints.is_between_saves()
                while is_between and self.checkpoints.is_exposed and time.monotonic() < deadline:
                    self.command.wait(0.01)
                if is_between or not alive or time.monotonic() > deadline or self.notices.hurried:
                    _signal_each(signal.SIGTERM, alive)
                    return is_between
            finally:
                _signal_each(signal.SIGCONT, alive)
            self.command.wait(_TICK)

    def _all_exited_cleanly(self, heads: Sequence[psutil.Process], deadline: float) -> bool:
        self._wait_for(heads, deadline)
        others = [head for head in heads if head.pid != self.command.pid]
        statuses = [zombie_status(head) for head in others]
        if len(others) < len(heads) or not heads:
            self.command.wait(1 if heads and self.command.status is None else 0)
            # With no head left to signal, SIGTERM came from elsewhere, at any moment.
            statuses.append(self.command.status if heads or self.command.status == 0 else None)
        return all(status in _CLEAN for status in statuses)

    def _among_command(self, pids: Collection[int]) -> list[psutil.Process]:
        try:
            found = self.command.root.children(recursive=True)
        except psutil.Error:
            return []
        return [p for p in found if p.pid in pids and is_alive(p)]

    def _wait_for(self, waited: Sequence[psutil.Process], deadline: float) -> bool:
        while any(is_alive(process) for process in waited):
            if time.monotonic() > deadline or self.notices.expired:
                return False
            self._tick()
        return True


def _signal_each(number: signal.Signals, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        tree.send(number, process)


def ending_of(command: Sequence[str], status: int) -> Ending:
    """How a command that nobody interrupted ended. `status` is negative for a signal."""
    if status == 0:
        return Ending(Outcome.DONE)
    if status < 0:
        name = f"signal {-status}"
        with suppress(ValueError):  # A real-time signal has no name.
            name = signal.Signals(-status).name
        return Ending(Outcome.FAILED, f"the command was killed by {name}", 128 - status)
    if status == _NOT_FOUND and os.path.basename(command[0]) in SHELLS:
        return Ending(Outcome.SETUP_ERROR, "the shell did not find a program (exit 127)")
    return Ending(Outcome.FAILED, f"the command exited with {status}", status)
