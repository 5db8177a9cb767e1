"""Process controls that only Linux has. Elsewhere they do nothing."""

from __future__ import annotations

import ctypes
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def adopt_orphans() -> None:
    """Keep every descendant beneath this process, even one that detaches itself."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_dies(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def share_one_heap() -> None:
    """glibc gives each thread a heap, and each keeps the large buffers that it has freed."""
    if _libc and hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def _prctl(option: int, value: int) -> None:
    if _libc:
        _libc.prctl(option, *(ctypes.c_ulong(n) for n in (value, 0, 0, 0)))
