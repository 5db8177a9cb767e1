"""`respot.current()`: the task as a trainer's own loop sees it. Standard library only."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from respot.trainer import channel
from respot.trainer.channel import Message
from respot.trainer.loop.process import as_step, this_process
from respot.trainer.loop.saves import new_folder
from respot.trainer.stated.things import State, Things
from respot.trainer.stated.turns import Position

if TYPE_CHECKING:
    from respot.trainer.stated.loops import Loops

_Item = TypeVar("_Item")


def current(role: str | None = None) -> Task:
    """The task that this process belongs to. Outside respot, one on a local folder.

    `role` names a process that has no rank, such as an actor or an evaluator.
    """
    if role is not None:
        this_process().take_role(role)
    return _the_task()


current.__module__ = "respot.task"  # as pickles name it


@functools.cache
def _the_task() -> Task:
    return Task()


class Task:
    """Resume, log and save from a training loop. Get it from `respot.current()`."""

    def __init__(self) -> None:
        self._process = this_process()
        self._saved_at = time.monotonic()
        self._listening = self._asks = self._is_new_step = False
        self._position, self._pid = Position(), os.getpid()
        self._stated: Loops | None = None

    def __reduce__(self) -> tuple[Callable[[], Task], tuple[()]]:
        """A copy, or one that is passed to another process, is that process's own."""
        return current, ()

    @property
    def output(self) -> Path:
        """The folder whose files later tasks get."""
        return self._process.home.output

    @property
    def resume_from(self) -> Path | None:
        """The folder of the checkpoint to go on from, or None to start from nothing.

        Where `checkpoint.dir` is in a bucket, it is an address, as text.
        """
        if not self._listening:
            self._listen()
        return cast(Path, self._process.home.resume_address) or self._process.home.resume_from

    @property
    def step(self) -> int:
        """The number of the present turn of `each`, from 1, counted over all loops."""
        return self._position.step

    def state(self, **things: Any) -> State:
        """State what a resume needs. The result has these as attributes, as they were saved."""
        state = State(**things)
        if loops := self._loops():
            loops.add(Things(state))
        return state

    def each(self, iterable: Iterable[_Item]) -> Turns[_Item]:
        """Iterate, and save between two turns. After a resume it goes on at its next turn."""
        return Turns(iterable, lambda: (item for _, item in self._turns(iterable)))

    def enumerate(self, iterable: Iterable[_Item], start: int = 0) -> Turns[tuple[int, _Item]]:
        """As `each`, with a count that also goes on."""
        return Turns(iterable, lambda: ((n + start, item) for n, item in self._turns(iterable)))

    def log(self, metrics: Mapping[str, object], step: int | None = None) -> None:
        """Add metrics to the curve at a step, by default `task.step`. It is also a heartbeat."""
        if self._stated and self._stated.way:
            return
        if step is None and not self._position.step:
            raise TypeError("`task.log` needs a step, before the first turn of `task.each`")
        self._process.log(metrics, self._position.step if step is None else step)
        if step is not None:
            self._position.own_step = int(step)

    def heartbeat(self, role: str | None = None, **state: object) -> None:
        """Report that a role is alive, and what it is doing, without adding to the curve."""
        channel.send(Message.HEARTBEAT, role=role or self._process.name or "main", state=state)

    def should_save(self) -> bool:
        """Whether to save now: after a notice, and when the last save is `every` old.

        Every rank must ask at the same step, and gets the same answer.
        """
        if not self._asks:
            self._asks = True
            channel.report_training()
            self._listen()
        return self._process.should_save(self._saved_at)

    @contextmanager
    def checkpoint(self, step: int) -> Iterator[Path]:
        """Give an empty folder to save into. It is a checkpoint once the block ends.

        Every rank must enter it, and those of a node share the folder. After a notice the process
        then exits, so that nothing takes it for finished.

        Where `checkpoint.dir` is in a bucket, it gives an address, as text.
        """
        step, began = as_step(step), time.monotonic()
        channel.report_training()
        if address := channel.checkpoint_address():
            with _awaiting_background_work():
                yield cast(Path, f"{address}/{channel.checkpoint_name(step)}")
        else:
            with self._new_folder(step) as folder, _awaiting_background_work():
                yield folder
        noticed, _ = self._process.vote()
        self._saved_at = time.monotonic()
        self._process.home.saved(step, self._saved_at - began)
        if noticed:
            raise SystemExit(channel.INTERRUPTED)

    @contextmanager
    def _new_folder(self, step: int) -> Iterator[Path]:
        with _warning_of_absent_ranks() if self._process.voters > 1 else nullcontext():
            _, token = self._process.vote(int.from_bytes(os.urandom(3), "big"))
        with new_folder(self._process.home.checkpoints, step, token, self._process.vote) as folder:
            folder.mkdir(parents=True, exist_ok=True)
            yield folder

    def _loops(self) -> Loops | None:
        """None where the calls are plain iteration."""
        if self._process.role or self._pid != os.getpid() or not channel.open_ends():
            return None
        if not self._stated:
            from respot.trainer.stated.loops import Loops

            self._stated = Loops(self._process, self._position)
        return self._stated

    def _turns(self, iterable: Iterable[_Item]) -> Iterator[tuple[int, _Item]]:
        if loops := self._loops():
            yield from loops.run(iterable)
            return
        for turn in enumerate(iterable):
            self._position.step += not self._is_new_step
            self._is_new_step = True
            yield turn
            self._is_new_step = False
        self._is_new_step = False

    def _listen(self) -> None:
        # Only a loop that resumes or asks when to save will see a flag. A script that just logs
        # or writes its output must still get SIGTERM, or each notice would last the whole grace.
        self._listening = True
        channel.send(Message.LISTENING, pid=os.getpid(), asks=self._asks)
        self._process.add_listener(self)


class Turns(Generic[_Item]):
    """It has the length of what it wraps, for a progress bar."""

    def __init__(self, iterable: Any, begin: Callable[[], Iterator[_Item]]) -> None:
        self._iterable, self._begin = iterable, begin

    def __iter__(self) -> Iterator[_Item]:
        return self._begin()

    def __len__(self) -> int:
        return len(self._iterable)


@contextmanager
def _awaiting_background_work() -> Iterator[None]:
    """All that the block gives to a pool of threads, as `dcp.async_save` does."""
    from concurrent.futures import Future, ThreadPoolExecutor

    plain, thread, futures = ThreadPoolExecutor.submit, threading.get_ident(), list[Future[Any]]()

    def submit(*arguments: Any, **named: Any) -> Any:
        future = plain(*arguments, **named)
        futures.extend([future] * (threading.get_ident() == thread))
        return future

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign]
    try:
        yield
    finally:
        ThreadPoolExecutor.submit = plain  # type: ignore[method-assign]
    for future in (future for future in futures if not future.cancelled()):
        future.result()


@contextmanager
def _warning_of_absent_ranks() -> Iterator[None]:
    text = (
        "respot: warning: not every rank has entered `task.checkpoint`. "
        "Put `if rank == 0` inside the block, not around it."
    )
    timer = threading.Timer(30, lambda: print(text, file=sys.stderr))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
