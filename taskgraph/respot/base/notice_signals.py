"""The signals that are notices, and what a process has arranged for them."""

from __future__ import annotations

import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

# Slurm's sites, Lightning and submitit warn with the last two.
NOTICE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def on_notice(handler: Callable[[int, FrameType | None], object]) -> None:
    for number in NOTICE_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, handler)


def is_caught(pid: int, number: int) -> bool:
    return _is_in("SigCgt", pid, number)


def is_blocked(pid: int, number: int) -> bool:
    return _is_in("SigBlk", pid, number)


def _is_in(mask: str, pid: int, number: int) -> bool:
    # Only Linux has this file, and only while the process lasts.
    with suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as status:
        for name, _, value in (line.partition(":") for line in status):
            if name == mask:
                return bool(int(value, 16) >> (number - 1) & 1)
    return False
