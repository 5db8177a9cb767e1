"""Watches the running command, and says how it ended."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Sequence

from respot.attempt.checkpoints.saving.checkpoints import Checkpoints
from respot.attempt.checkpoints.saving.late_writers import LateWriters
from respot.attempt.context import Context, Fields, Handlers
from respot.attempt.messages import TrainerMessages
from respot.attempt.nodes.group import NodeGroup
from respot.attempt.process import tree
from respot.attempt.process.channel import Channel
from respot.attempt.process.command import Command
from respot.attempt.process.endings import OF_A_NOTICE, ending_of
from respot.attempt.process.hidden_ends import HiddenEnds
from respot.attempt.process.wind_down import WindDown
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base.errors import name_some
from respot.base.units import duration_text
from respot.journal.records import Outcome
from respot.journal.retries import Ending
from respot.trainer.channel import Message

_TICK, _HURRIED_TICK = 0.05, 0.01
_LAST_WORDS = 10.0


class Supervisor:
    command: Command

    def __init__(
        self,
        context: Context,
        recorder: Recorder,
        channel: Channel,
        checkpoints: Checkpoints,
        group: NodeGroup,
        listeners: Sequence[Handlers],
        chores: Sequence[Callable[[], None]],
    ) -> None:
        """`listeners` get the command's messages, and `chores` are done at each tick."""
        self.settings, self.claim = context.settings, context.claim
        self.notices, self.console = context.notices, context.console
        self.recorder, self.checkpoints, self.group = recorder, checkpoints, group
        self._chores = chores
        # Whether the command left of its own will, so that the files it closed are complete.
        self.exited_cleanly = False
        self._waiting_for_wandb: set[int] = set()
        self._crashed: tuple[int, float] | None = None  # one of those after an exception, and when
        self._killed_crashed = False
        self._ticked = 0.0
        self._winding = WindDown(context, channel, checkpoints, self._tick)
        self._hidden = HiddenEnds(context.scratch)
        own: Handlers = {
            Message.WARNING: lambda m: self.console.warn(m["text"]),
            Message.NOTICED: lambda _: self.notices.give("another node has a notice"),
            Message.WANDB_WAIT: self._note_wandb_wait,
            Message.WANDB_DONE: lambda m: self._waiting_for_wandb.discard(m["pid"]),
        }
        parts = [own, *listeners, self._winding.handlers, self._hidden.handlers]
        self.messages = TrainerMessages(channel, recorder, parts)

    def run(self, command: Command, workspace: Workspace) -> Ending:
        """Return when the command has ended or must. The caller kills what is left of it."""
        self.command, started, timeout = command, time.monotonic(), self.settings.timeout
        while True:
            self._tick()
            if self.notices.received:  # Before the status: trainers exit 0 after their last save.
                self._wind_down()
                return Ending(Outcome.INTERRUPTED, self.notices.cause)
            if self.command.status is not None:
                if self._notice_follows():
                    continue
                return self._ending(workspace)
            if trouble := self.group.trouble:
                return trouble
            if timeout and time.monotonic() - started > timeout:
                reason = f"it ran past its timeout of {duration_text(timeout)}"
                self._wind_down(reason)
                return Ending(Outcome.TIMED_OUT, reason)
            self._end_crashed()
            if silence := self._stall(started):
                reason = f"no output, heartbeat or checkpoint for {duration_text(silence)}"
                return Ending(Outcome.STALLED, reason)

    def take_last_save(self, *, finished: bool) -> None:
        """Call it once every process of the command has gone."""
        self.messages.drain()
        self.checkpoints.finish(clean_exit=self.exited_cleanly, finished=finished)

    def _ending(self, workspace: Workspace) -> Ending:
        """Of a command that has exited with no notice."""
        status = self.command.status
        assert status is not None
        self.console.wait(0.5)  # For the likes of `tee`, which outlive their writer.
        if status == 0 and (cut_short := self._await_writers(workspace)):
            return cut_short
        if status == 0 and (hidden := self._hidden_failure()):
            return hidden
        self.exited_cleanly = status == 0
        if self._killed_crashed and status:
            return Ending(Outcome.FAILED, "the trainer ended with an exception")
        has_worked = bool(self.claim.state.checkpoints or self.checkpoints.last_save)
        return ending_of(self.settings.command, status, has_worked=has_worked)

    def _hidden_failure(self) -> Ending | None:
        running = tree.pids_beneath(self.command.root)
        self.messages.drain()  # Whichever has gone by now has said all that it will.
        return self._hidden.failure(running)

    def _await_writers(self, workspace: Workspace) -> Ending | None:
        """The task is done only once the processes that its command left have stopped writing."""
        deadline, writers = time.monotonic() + self.notices.grace, None
        while left := name_some(tree.names_beneath(self.command.root)):
            writers = writers or LateWriters(workspace, self.checkpoints.folders)
            if self.notices.received:
                return Ending(Outcome.INTERRUPTED, self.notices.cause)
            if (paths := writers.unfinished()) is None:
                self.console.say(
                    f"the command has left {left} running, which is now killed. "
                    "If it has work to do, `wait` for it"
                )
                break
            if paths and time.monotonic() > deadline:
                return Ending(
                    Outcome.FAILED,
                    f"the command has exited, but after {duration_text(self.notices.grace)} "
                    f"{left} still writes {name_some(paths)}. `wait` for it, or end it",
                )
            self._tick()
            self.checkpoints.folders.refresh()
        return None

    def _tick(self) -> None:
        # After a save, an optimizer may be about to wait for an answer.
        if self.notices.received or (self.checkpoints.is_saving and not self.checkpoints.is_stuck):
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
        for chore in self._chores:
            chore()

    def _note_wandb_wait(self, message: Fields) -> None:
        self._waiting_for_wandb.add(message["pid"])
        if message["crashed"]:
            self._crashed = (message["pid"], time.monotonic())

    def _end_crashed(self) -> None:
        """A trainer that has crashed is not left waiting for a W&B that is down."""
        if self._crashed and time.monotonic() - self._crashed[1] > _LAST_WORDS:
            (pid, _), self._crashed = self._crashed, None
            for process in tree.among(self.command.root, {pid}):
                self.console.say(
                    "the trainer has crashed and W&B keeps it waiting, so it is killed"
                )
                tree.send(signal.SIGKILL, process)
                self.recorder.last_message, self._killed_crashed = time.monotonic(), True

    def _notice_follows(self) -> bool:
        """Slurm signals every process of a job, and the trainer's turn may come before ours."""
        is_likely = self.command.status in OF_A_NOTICE or self.command.signalled
        deadline = time.monotonic() + (0.5 if is_likely else 0)
        while not self.notices.received and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.notices.received

    def _stall(self, started: float) -> float | None:
        limit, now = self.settings.stall_timeout, time.monotonic()
        saved = self.checkpoints.last_save
        is_training = self.recorder.step is not None or saved is not None
        starting = not is_training and now - started < (self.settings.startup_timeout or 0)
        signs = (self.console.last_output, self.recorder.last_message, self.group.last_activity)
        silence = now - max(started, saved or 0, *signs)
        if not limit or silence <= limit or starting or self.claim.node:  # Node 0 judges for all.
            return None
        return None if tree.among(self.command.root, self._waiting_for_wandb) else silence

    def _wind_down(self, cause: str = "") -> None:
        is_watched = self.checkpoints.folders.is_watched
        self.exited_cleanly = self._winding.run(self.command, cause, is_watched)
