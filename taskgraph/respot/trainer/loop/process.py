"""This process's part in a task, which `Task` and the frameworks' callbacks share."""

from __future__ import annotations

import functools
import mmap
import operator
import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from respot.base.defaults import DEFAULT_EVERY
from respot.trainer import channel, ranks, signals
from respot.trainer.channel import Message
from respot.trainer.loop import vote
from respot.trainer.loop.alone import Standalone


@functools.cache
def this_process() -> TrainerProcess:
    return TrainerProcess()


def declared_role() -> str:
    return this_process().role if this_process.cache_info().currsize else ""


class TrainerProcess:
    """A rank or a role: where its rows go, and how it agrees with the others on when to save."""

    def __init__(self) -> None:
        self.home = _Supervised(ends) if (ends := channel.open_ends()) else Standalone()
        self.role = ""
        self.name = ranks.rank_name(os.environ)  # or its role, once it has one
        self._every = float(os.environ.get(channel.EVERY_VARIABLE, DEFAULT_EVERY))
        self._ranks = os.environ.get(channel.RANKS_VARIABLE, "first")
        self.listeners: set[object] = set()  # what looks at the notice flag
        self._counted = 0
        self._keeps_own_log = False
        self._open_rows()
        if (ranks.rank_of(os.environ) or (0, 1))[1] != 1:
            self._keep_own_log()

    @property
    def voters(self) -> int:
        return 1 if self.role else vote.size()

    def log(self, metrics: Mapping[str, object], step: int) -> None:
        step = step if type(step) is int and step >= 0 else as_step(step)
        self._write_row(step, metrics if type(metrics) is dict else dict(metrics))

    def should_save(self, saved_at: float) -> bool:
        """Whether any rank has a notice, or finds its last save `every` old."""
        return any(self.vote(self.is_due(saved_at)))

    def is_due(self, saved_at: float) -> bool:
        return time.monotonic() - saved_at >= (self.home.chosen_every() or self._every)

    def vote(self, value: int = 0) -> tuple[bool, int]:
        noticed, value = self.votes(value)
        return bool(noticed), value

    def votes(self, *values: int) -> Sequence[int]:
        """Whether any rank has a notice, and the highest of each value on any."""
        noticed, voters = self.home.noticed(), self.voters
        if voters != self._counted and not self.role:
            self._counted = voters
            channel.send(Message.RANKS, count=voters)
        if voters == 1:
            return noticed, *values
        found = vote.highest(int(noticed), *map(int, values))
        if found[0] and not noticed:
            channel.send(Message.NOTICED)
        return found

    def add_listener(self, listener: object) -> None:
        """Call it as `listener` begins to look at the notice flag."""
        self.listeners.add(listener)
        if channel.open_ends():
            signals.shield_trainer()

    def take_role(self, role: str) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", role, re.ASCII):
            raise ValueError(f"a role must be letters, digits, _, - and ., not {role!r}")
        self.role = self.name = role
        self._open_rows()
        self._keep_own_log()

    def _open_rows(self) -> None:
        is_apart = self._ranks == "each" or not (
            self.role or ranks.is_lead(os.environ, self._ranks)
        )
        # A row with a role is not on the task's one curve.
        self._write_row = self.home.row_writer(self.name or "main", self.name * is_apart)

    def _keep_own_log(self) -> None:
        """All processes share one pipe, so only a process itself knows which lines are its own."""

        def copying(write: Callable[[str], int]) -> Callable[[str], int]:
            def write_both(text: str) -> int:
                if isinstance(text, str):
                    channel.send(Message.OUTPUT, role=self.name, text=text)
                return write(text)

            return write_both

        if not self._keeps_own_log:
            self._keeps_own_log = True
            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError):  # It may be None, or take no attributes.
                    stream.write = copying(stream.write)  # type: ignore[method-assign]


class _Supervised:
    """A task under `respot exec`."""

    def __init__(self, ends: channel.Ends) -> None:
        self.output = Path(os.environ[channel.OUTPUT_VARIABLE])
        self.checkpoints = Path(os.environ[channel.CHECKPOINTS_VARIABLE])
        resume_from = os.environ.get(channel.RESUME_VARIABLE)
        self.resume_from = Path(resume_from) if resume_from else None
        # A Path would spoil an address.
        self.resume_address = resume_from if resume_from and "://" in resume_from else ""
        self._notice, self._events = ends.notice, ends.events
        self._answers = mmap.mmap(ends.read, 0, access=mmap.ACCESS_READ)

    def noticed(self) -> bool:
        return self._notice[0] != 0

    def chosen_every(self) -> float:
        return float(channel.EVERY.unpack_from(self._answers)[0])

    def row_writer(self, sender: str, role: str) -> channel.RowWriter:
        return channel.row_writer(self._events, role, sender)

    def saved(self, step: int, seconds: float) -> None:
        channel.announce(Message.CHECKPOINT, step=step, seconds=seconds)


def as_step(step: int) -> int:
    try:
        number = operator.index(step)
    except TypeError:
        raise TypeError(f"step must be a whole number, not {step!r}") from None
    if number < 0:
        raise ValueError(f"step must not be negative, and is {number}")
    return number
