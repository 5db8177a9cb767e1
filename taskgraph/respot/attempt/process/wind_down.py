"""Having the trainer save and leave, with nothing starting after it."""

from __future__ import annotations

import logging
import signal
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from psutil import Process

from respot.attempt.context import Context, Fields, Handlers
from respot.attempt.process import tree
from respot.attempt.process.channel import Channel
from respot.attempt.process.command import Command
from respot.attempt.process.endings import OF_A_NOTICE
from respot.attempt.process.tree import is_alive
from respot.base.notice_signals import is_caught
from respot.base.units import duration_text
from respot.journal.retries import Exit
from respot.trainer.channel import FLAGGED, Message

_OF_ITS_OWN_WILL = {0, Exit.AGAIN}
_log = logging.getLogger(__name__)


class Saves(Protocol):
    @property
    def is_exposed(self) -> bool: ...

    def is_between_saves(self) -> bool: ...


class WindDown:
    def __init__(
        self, context: Context, channel: Channel, saves: Saves, tick: Callable[[], None]
    ) -> None:
        """`tick` waits a moment, and takes in the command's messages and saves."""
        self._notices, self._console = context.notices, context.console
        self._channel, self._saves, self._tick = channel, saves, tick
        self._listeners: set[int] = set()  # processes that will see the notice flag
        self._shielded: set[int] = set()  # those, and any that no longer will
        self.handlers: Handlers = {
            Message.LISTENING: self._note_listener,
            Message.HOOKED: self._note_listener,
            Message.UNHOOKED: lambda m: self._listeners.discard(m["pid"]),
        }

    def run(self, command: Command, cause: str, is_watched: bool) -> bool:
        """Whether the trainer is known to have left with no save half written.

        With no `cause` it is the notice's.
        """
        self._command, notices = command, self._notices
        roles = tree.find_roles(command.root, halt=True)
        self._channel.set_flag(FLAGGED)
        seconds = notices.grace if cause else notices.left()
        cause = cause or notices.cause
        deadline = time.monotonic() + seconds - notices.margin
        halfway = (time.monotonic() + deadline) / 2
        self._console.say(f"{cause}; the command has {duration_text(max(0, seconds))} to save")
        if "srun" in tree.names_beneath(command.root):
            self._console.warn(
                "an srun inside the command kills its tasks at a notice, so they cannot save. "
                "Make srun the command's first word, or put `respot exec` after it"
            )
        self._tick()  # One that begins to listen from now on finds the flag.
        listeners = tree.among(command.root, self._listeners)
        _log.debug("%s; the flag is for %s", self._notices.signal or cause, listeners or "nobody")
        clean = _OF_ITS_OWN_WILL | OF_A_NOTICE
        if not listeners:
            clean = self._terminate(roles.trainers, halfway)
        has_left = self._wait_for(listeners or roles.trainers, deadline)
        if has_left and not listeners and (orphans := list(filter(is_alive, roles.beneath))):
            self._terminate(orphans, halfway)  # A front end has left without its trainer.
            has_left = self._wait_for(orphans, deadline)
        if not has_left:
            self._console.say("warning: the command is still running, and is killed")
            return False
        is_clean = False
        if clean and (is_watched or not self._listeners):
            statuses = self._statuses(roles.heads, min(deadline, time.monotonic() + 2))
            is_clean = clean.issuperset(statuses)
        tree.kill_descendants(command.root, spare=roles.readers)
        self._wait_for(roles.readers, deadline)
        return is_clean

    def _note_listener(self, message: Fields) -> None:
        self._listeners.add(message["pid"])
        self._shielded.add(message["pid"])

    def _terminate(self, trainers: Sequence[Process], deadline: float) -> set[int]:
        """See that each has had one signal. Gives the exit statuses that would then be clean."""
        # Many trainers take a second SIGTERM for an order to stop without saving.
        self._command.catch_up(deadline)
        signalled = self._command.signalled
        due = [
            trainer
            for trainer in trainers
            if trainer.pid in self._shielded
            or not signalled & {signal.SIGTERM, self._signal_for(trainer)}
        ]
        is_between = self._signal_between_saves(due, deadline) if due else None
        if is_between is False:
            return set()
        # One that was signalled from elsewhere may have died at any moment.
        return _OF_ITS_OWN_WILL | (OF_A_NOTICE if is_between and due == list(trainers) else set())

    def _signal_between_saves(self, trainers: Sequence[Process], deadline: float) -> bool | None:
        """A signal would ruin a save that is going on.

        False if it could wait no longer, and None if they have left in the middle of one.
        """
        while True:
            alive = [trainer for trainer in trainers if is_alive(trainer)]
            for trainer in alive:
                tree.freeze(trainer)
            try:
                is_between = self._saves.is_between_saves()
                while is_between and self._saves.is_exposed and time.monotonic() < deadline:
                    self._command.wait(0.01)
                if is_between or not alive or time.monotonic() > deadline or self._notices.hurried:
                    for trainer in alive:
                        self._channel.set_flag(number := self._signal_for(trainer))
                        tree.send(number, trainer)
                    return is_between or (False if alive else None)
            finally:
                for trainer in alive:
                    tree.send(signal.SIGCONT, trainer)
            self._command.wait(0.04)
            self._tick()

    def _signal_for(self, trainer: Process) -> signal.Signals:
        """One that was written for Slurm may save at its warning, and know nothing of SIGTERM."""
        given = self._notices.signal
        if given not in (signal.SIGUSR1, signal.SIGUSR2) or tree.hears_sigterm(trainer):
            return signal.SIGTERM
        return given if is_caught(trainer.pid, given) else signal.SIGTERM

    def _statuses(self, heads: Sequence[Process], deadline: float) -> list[int | None]:
        command = self._command
        self._wait_for(heads, deadline)
        others = [head for head in heads if head.pid != command.pid]
        statuses = [tree.zombie_status(head) for head in others]
        if len(others) < len(heads) or not heads:
            command.catch_up(deadline)
            statuses.append(command.status)
        return statuses

    def _wait_for(self, waited: Sequence[Process], deadline: float) -> bool:
        while any(is_alive(process) for process in waited):
            if time.monotonic() > deadline or self._notices.expired:
                return False
            self._tick()
        return True
