"""The entrypoint's end of the channel's files, which outlasts a full disk and a cleaned folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from respot.base import linux
from respot.base.debug import best_effort
from respot.trainer import channel

_FREE_EVERY = 1 << 20
_PIPE = 1 << 20  # A pipe holds no more.


class Channel:
    def __init__(self, folder: Path) -> None:
        self._folder, self._flag = folder, 0
        self._sets = [_Files(folder, self._flag)]

    def set_flag(self, value: int) -> None:
        self._flag = value
        for files in self._sets:
            files.set_flag(value)

    def set_every(self, seconds: float) -> None:
        for files in self._sets:
            files.set_every(seconds)

    def set_saves_seen(self, count: int) -> None:
        for files in self._sets:
            files.set_saves_seen(count)

    def drain(self, handle: Callable[[bytes], None]) -> None:
        """Pass on each new line."""
        # Running processes keep the files that they opened, and later ones need new files.
        if not self._sets[-1].are_in_place():
            with best_effort("making the channel again", OSError):
                self._sets.append(_Files(self._folder, self._flag))
        for files in self._sets:
            files.drain(handle)


class _Files:
    def __init__(self, folder: Path, flag: int) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for name in channel.FILES:
            (folder / name).unlink(missing_ok=True)
        os.mkfifo(folder / channel.SPILL)
        (folder / channel.NOTICE).write_bytes(bytes([flag]))
        (folder / channel.READ).write_bytes(bytes(channel.SAVES_SEEN + 1))
        (folder / channel.EVENTS).touch()  # last, as the command opens it first
        self._all = [os.open(folder / name, os.O_RDWR | os.O_NONBLOCK) for name in channel.FILES]
        self._events, self._spill, self._notice, self._read = self._all
        self._offset = self._freed = self._rounds = 0
        self._partial = b""

    def are_in_place(self) -> bool:
        return all(os.fstat(descriptor).st_nlink for descriptor in self._all)

    def set_flag(self, value: int) -> None:
        _overwrite(self._notice, bytes([value]))

    def set_every(self, seconds: float) -> None:
        at = channel.PROGRESS.size
        _overwrite(self._read, channel.EVERY.pack(seconds)[at:], at)

    def set_saves_seen(self, count: int) -> None:
        _overwrite(self._read, bytes([count % 256]), channel.SAVES_SEEN)

    def drain(self, handle: Callable[[bytes], None]) -> None:
        # What a process wrote to the file came before what it spilled, so the file is read last.
        spilled, before = b"", (self._offset, self._rounds)
        with suppress(BlockingIOError):
            spilled = os.read(self._spill, _PIPE)
        if (size := os.fstat(self._events).st_size) > self._offset:
            self._drain_file(handle, size)
        if spilled or self._rounds:
            *lines, self._partial = (self._partial + spilled).split(b"\n")
            for line in lines:
                handle(line + b"\n")
            self._rounds += 1
        if (self._offset, self._rounds) != before:
            _overwrite(self._read, channel.PROGRESS.pack(self._offset, self._rounds))

    def _drain_file(self, handle: Callable[[bytes], None], size: int) -> None:
        """It stops at `size`, as a command may write faster than this reads, and for ever."""
        with open(self._events, "rb", closefd=False) as file:
            file.seek(self._offset)
            for line in file:
                if self._offset >= size or not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                handle(line)
        if self._offset - self._freed > _FREE_EVERY:
            linux.free_start(self._events, self._offset)
            self._freed = self._offset


def _overwrite(descriptor: int, data: bytes, at: int = 0) -> None:
    with best_effort("answering the command", OSError):  # A full Btrfs or ZFS refuses even this.
        os.pwrite(descriptor, data, at)
