"""`respot.current()`: the task as a trainer's own loop sees it. Standard library only."""

from __future__ import annotations

import functools
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, cast

from respot.trainer import channel
from respot.trainer.channel import Message
from respot.trainer.loop.process import as_step, this_process

_TEMPORARY = ("tmp", "old.tmp")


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
        self._listening = self._asks = False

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

    def log(self, metrics: Mapping[str, object], step: int) -> None:
        """Add metrics to the curve at a step. It also counts as a heartbeat."""
        self._process.log(metrics, step)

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
        final = self._process.home.checkpoints / channel.checkpoint_name(step)
        with _warning_of_absent_ranks() if self._process.voters > 1 else nullcontext():
            _, token = self._process.vote(int.from_bytes(os.urandom(3), "big"))
        partial, old = (final.with_name(f".{final.name}.{token:x}.{end}") for end in _TEMPORARY)
        channel.declare_own(step, final.name, partial.name, old.name)
        partial.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            # Ranks that share a disk all try each rename, and one of them makes it.
            for source, target in ((final, old), (partial, final)):
                self._process.vote()
                with suppress(FileNotFoundError):
                    source.rename(target)
        finally:
            for folder in (partial, old):
                shutil.rmtree(folder, ignore_errors=True)

    def _listen(self) -> None:
        # Only a loop that resumes or asks when to save will see a flag. A script that just logs
        # or writes its output must still get SIGTERM, or each notice would last the whole grace.
        self._listening = True
        channel.send(Message.LISTENING, pid=os.getpid(), asks=self._asks)
        self._process.add_listener(self)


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
