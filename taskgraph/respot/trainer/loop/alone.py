"""A script that was started without respot. It keeps everything in one local folder."""

from __future__ import annotations

import atexit
import fcntl
import functools
import itertools
import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from respot.base import folders
from respot.base.defaults import DEFAULT_KEEP
from respot.trainer import channel
from respot.trainer.respot_exits import write_exit_status

# Each process of a run holds a lock on the first. In the second, each that resumes or saves leaves
# one byte, and in the third its exit status.
_ARGUMENTS, _BEGUN, _ENDED = "arguments.json", "begun", "ended"


class Standalone:
    def __init__(self) -> None:
        script = Path(sys.argv[0]).stem.strip("-") or "python"
        words = [word for word in sys.argv[1:] if not re.fullmatch(r"--local[-_]rank=\d+", word)]
        self._folder, note = _enter(
            Path(folders.HOME, "alone", script).absolute(), json.dumps(words)
        )
        self.output, self.checkpoints = self._folder / "output", self._folder / "checkpoints"
        self.resume_address = ""
        for folder in (self.output, self.checkpoints):
            folder.mkdir(exist_ok=True)
        self._resume_from = next(reversed(self._checkpoints()), None)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._rows = os.open(self._folder / "rows.jsonl", flags, 0o666)
        note += f"; resuming from {self._resume_from.name}" if self._resume_from else ""
        where = f"not under `respot exec`, so files go to {self._folder}"
        print(f"respot: {where}{note}", file=sys.stderr)

    @property
    def resume_from(self) -> Path | None:
        _record_end(self._folder, os.getpid())
        return self._resume_from

    def noticed(self) -> bool:
        return False

    def chosen_every(self) -> float:
        return 0

    def row_writer(self, sender: str, role: str) -> channel.RowWriter:
        return channel.row_writer(self._rows, role)

    def saved(self, step: int, seconds: float) -> None:
        _record_end(self._folder, os.getpid())
        for old in self._checkpoints()[:-DEFAULT_KEEP]:
            if old.name != channel.checkpoint_name(step):
                shutil.rmtree(old, ignore_errors=True)  # Another rank may be at it too.

    def _checkpoints(self) -> list[Path]:
        steps = ((channel.checkpoint_step(path.name), path) for path in self.checkpoints.iterdir())
        return [path for _, path in sorted(pair for pair in steps if pair[0] is not None)]


def _enter(usual: Path, arguments: str) -> tuple[Path, str]:
    """The folder of the unfinished run with these arguments, or a new one, and what was moved.

    That is the `usual` one, unless another run is at work there. Other runs have a number after it.
    """
    folders.make_folder(usual.parent)
    with open(usual.with_name(f".{usual.name}.lock"), "a") as lock:
        _lock(lock.fileno(), fcntl.LOCK_EX)
        numbered = (usual.with_name(f"{usual.name}.{number}") for number in itertools.count(1))
        free, note = next(path for path in numbered if not path.exists()), ""
        others = (p for p in usual.parent.iterdir() if p.stem == usual.name and p != usual)
        alike = (run for run in (usual, *others) if _read(run / _ARGUMENTS) == arguments.encode())
        found = next((run for run in alike if _is_in_use(run) or not _has_finished(run)), None)
        is_joined = bool(found and _is_in_use(found))
        if found != usual and not (is_joined or _is_in_use(usual)):
            if usual.exists():
                why = "had finished" if _has_finished(usual) else "had other arguments"
                note = f"; the last run {why}, and is now in {usual.rename(free).name}"
            found = found.rename(usual) if found else usual
        (folder := found or free).mkdir(exist_ok=True)
        if not is_joined:
            for name, text in ((_ARGUMENTS, arguments), (_BEGUN, ""), (_ENDED, "")):
                (folder / name).write_text(text)
        _lock(os.open(folder / _ARGUMENTS, os.O_RDONLY), fcntl.LOCK_SH)
    return folder, note


@functools.cache
def _record_end(folder: Path, pid: int) -> None:
    def append(name: str, byte: int) -> None:
        with open(folder / name, "ab") as file:
            file.write(bytes([byte]))

    def at_exit() -> None:
        if os.getpid() == pid and folder.is_dir() and not write_exit_status(str(folder / _ENDED)):
            append(_ENDED, hasattr(sys, "last_value"))

    append(_BEGUN, 0)
    atexit.register(at_exit)


def _has_finished(run: Path) -> bool:
    return _read(run / _BEGUN) == _read(run / _ENDED) != b""


def _is_in_use(run: Path) -> bool:
    return (run / _ARGUMENTS).exists() and folders.is_locked(run / _ARGUMENTS)


def _lock(descriptor: int, how: int) -> None:
    with suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(descriptor, how)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
