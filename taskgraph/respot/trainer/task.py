"""`respot.current()`: the task as a trainer's own loop sees it. Standard library only."""

from __future__ import annotations

import functools
import mmap
import operator
import os
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from respot.base.defaults import DEFAULT_EVERY, DEFAULT_KEEP
from respot.trainer import channel, ranks, vote

_TEMPORARY = ("tmp", "old.tmp")


def current(role: str | None = None) -> Task:
    """The task that this process belongs to. Outside respot, one on a local folder.

    `role` names a process that has no rank, such as an actor or an evaluator.
    """
    task = _the_task()
    if role is not None:
        task._take_role(role)
    return task


def declared_role() -> str:
    return _the_task()._role if _the_task.cache_info().currsize else ""


current.__module__ = "respot.task"  # as pickles name it


@functools.cache
def _the_task() -> Task:
    return Task()


class Task:
    """Resume, log and save from a training loop. Get it from `respot.current()`."""

    def __init__(self) -> None:
        if folder := os.environ.get(channel.FOLDER_VARIABLE):
            self._home: _Supervised | _Standalone = _Supervised(Path(folder))
        else:
            self._home = _Standalone()
        self._every = float(os.environ.get(channel.EVERY_VARIABLE, DEFAULT_EVERY))
        self._saved_at = time.monotonic()
        self._listening = False
        self._counted = 0
        self._role = ""
        self._ranks = os.environ.get(channel.RANKS_VARIABLE, "first")
        self._rank, self._is_lead = (
            ranks.rank_name(os.environ),
            ranks.is_lead(os.environ, self._ranks),
        )
        self._keeps_own_log = False
        self._open_rows()
        if (ranks.rank_of(os.environ) or (0, 1))[1] != 1:
            self._keep_own_log()

    def __reduce__(self) -> tuple[Callable[[], Task], tuple[()]]:
        """A copy, or one that is passed to another process, is that process's own."""
        return current, ()

    @property
    def output(self) -> Path:
        """The folder whose files later tasks get."""
        return self._home.output

    @property
    def resume_from(self) -> Path | None:
        """The folder of the checkpoint to go on from, or None to start from nothing."""
        self._listen()
        return self._home.resume_from

    def log(self, metrics: Mapping[str, object], step: int) -> None:
        """Add metrics to the curve at a step. It also counts as a heartbeat."""
        step = step if type(step) is int and step >= 0 else _as_step(step)
        self._write_row(step, metrics if type(metrics) is dict else dict(metrics))

    def heartbeat(self, role: str | None = None, **state: object) -> None:
        """Report that a role is alive, and what it is doing, without adding to the curve."""
        self._home.send(
            {"event": "heartbeat", "role": role or self._name or "main", "state": state}
        )

    def should_save(self) -> bool:
        """Whether to save now: after a notice, and when the last save is `every` old.

        Every rank must ask at the same step, and gets the same answer.
        """
        is_due = time.monotonic() - self._saved_at >= self._every
        if self._listening and self._counted == 1 == vote.size():
            return is_due or self._home.noticed()  # It is asked at every step.
        self._listen()
        return any(self._vote(is_due))

    @contextmanager
    def checkpoint(self, step: int) -> Iterator[Path]:
        """Give an empty folder to save into. It is a checkpoint once the block ends.

        Every rank must enter it, and those of a node share the folder. After a notice the process
        then exits, so that nothing takes it for finished.
        """
        step, began = _as_step(step), time.monotonic()
        final = self._home.checkpoints / channel.checkpoint_name(step)
        with _warning_of_absent_ranks() if self._voters > 1 else nullcontext():
            _, token = self._vote(int.from_bytes(os.urandom(3), "big"))
        partial, old = (final.with_name(f".{final.name}.{token:x}.{end}") for end in _TEMPORARY)
        partial.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            # Ranks that share a disk all try each rename, and one of them makes it.
            for source, target in ((final, old), (partial, final)):
                self._vote(0)
                with suppress(FileNotFoundError):
                    source.rename(target)
        finally:
            for folder in (partial, old):
                shutil.rmtree(folder, ignore_errors=True)
        noticed, _ = self._vote(0)
        self._saved_at = time.monotonic()
        self._home.saved(step, self._saved_at - began)
        if noticed:
            raise SystemExit(channel.INTERRUPTED)

    @property
    def _voters(self) -> int:
        return 1 if self._role else vote.size()

    def _vote(self, value: int) -> tuple[bool, int]:
        """Whether any rank has a notice, and the highest `value` of any."""
        noticed, voters = self._home.noticed(), self._voters
        if voters != self._counted and not self._role:
            self._counted = voters
            self._home.send({"event": "ranks", "count": voters})
        if voters == 1:
            return noticed, value
        anywhere, value = vote.highest(int(noticed), int(value))
        if anywhere and not noticed:
            self._home.send({"event": "noticed"})
        return bool(anywhere), value

    @property
    def _name(self) -> str:
        return self._role or self._rank

    def _take_role(self, role: str) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", role, re.ASCII):
            raise ValueError(f"a role must be letters, digits, _, - and ., not {role!r}")
        self._role = role
        self._open_rows()
        self._keep_own_log()

    def _open_rows(self) -> None:
        is_apart = self._ranks == "each" or not (self._role or self._is_lead)
        # A row with a role is not on the task's one curve.
        self._write_row = self._home.row_writer(self._name or "main", self._name * is_apart)

    def _keep_own_log(self) -> None:
        """All processes share one pipe, so only a process itself knows which lines are its own."""

        def copying(write: Callable[[str], int]) -> Callable[[str], int]:
            def write_both(text: str) -> int:
                if isinstance(text, str):
                    self._home.send({"event": "output", "role": self._name, "text": text})
                return write(text)

            return write_both

        if not self._keeps_own_log:
            self._keeps_own_log = True
            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError):
                    stream.write = copying(stream.write)  # type: ignore[method-assign]

    def _listen(self) -> None:
        # Only a loop that resumes or asks when to save will see a flag. A script that just logs
        # or writes its output must still get SIGTERM, or each notice would last the whole grace.
        if not self._listening:
            self._listening = True
            self._home.send({"event": "listening", "pid": os.getpid()})
            if "SLURM_JOB_ID" in os.environ and isinstance(self._home, _Supervised):
                _survive_slurms_sigterm(self._home.noticed)


class _Supervised:
    """A task under `respot exec`."""

    def __init__(self, folder: Path) -> None:
        self.output = Path(os.environ["RESPOT_OUTPUT_DIR"])
        self.checkpoints = Path(os.environ["RESPOT_CHECKPOINT_DIR"])
        resume_from = os.environ.get("RESPOT_RESUME_FROM")
        self.resume_from = Path(resume_from) if resume_from else None
        with open(folder / channel.NOTICE, "rb") as file:
            self._notice = mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)
        self._folder = str(folder)

    def noticed(self) -> bool:
        return self._notice[0] != 0

    def send(self, event: dict[str, object]) -> None:
        channel.send(self._folder, event)

    def row_writer(self, sender: str, role: str) -> channel.RowWriter:
        return channel.row_writer(channel.open_events(self._folder), role, sender)

    def saved(self, step: int, seconds: float) -> None:
        self.send({"event": "checkpoint", "step": step, "seconds": seconds})


class _Standalone:
    """A script that was started without respot. It keeps everything in one local folder."""

    def __init__(self) -> None:
        folder = Path(".respot", "alone", Path(sys.argv[0]).stem.strip("-") or "python").absolute()
        self.output = folder / "output"
        self.checkpoints = folder / "checkpoints"
        self.output.mkdir(parents=True, exist_ok=True)
        self.checkpoints.mkdir(exist_ok=True)
        self.resume_from = next(reversed(self._checkpoints()), None)
        self._rows = os.open(folder / "rows.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        note = f"; resuming from {self.resume_from.name}" if self.resume_from else ""
        print(f"respot: not under `respot exec`, so files go to {folder}{note}", file=sys.stderr)

    def noticed(self) -> bool:
        return False

    def send(self, event: dict[str, object]) -> None:
        """Nobody listens."""

    def row_writer(self, sender: str, role: str) -> channel.RowWriter:
        return channel.row_writer(self._rows, role)

    def saved(self, step: int, seconds: float) -> None:
        for old in self._checkpoints()[:-DEFAULT_KEEP]:
            if old.name != channel.checkpoint_name(step):
                shutil.rmtree(old, ignore_errors=True)  # Another rank may be at it too.

    def _checkpoints(self) -> list[Path]:
        steps = ((channel.checkpoint_step(path.name), path) for path in self.checkpoints.iterdir())
        return [path for _, path in sorted(pair for pair in steps if pair[0] is not None)]


def _survive_slurms_sigterm(noticed: Callable[[], bool]) -> None:
    """Slurm signals every process of a job. Live on to save, if that proves to be a notice."""

    def on_sigterm(number: int, frame: object) -> None:
        for _ in range(100):
            if noticed():
                return
            time.sleep(0.02)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def reset() -> None:
        if signal.getsignal(signal.SIGTERM) is on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGTERM, on_sigterm)
            os.register_at_fork(after_in_child=reset)


def _as_step(step: int) -> int:
    try:
        number = operator.index(step)
    except TypeError:
        raise TypeError(f"step must be a whole number, not {step!r}") from None
    if number < 0:
        raise ValueError(f"step must not be negative, and is {number}")
    return number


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
