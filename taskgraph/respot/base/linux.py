"""Controls that only Linux has. Elsewhere they do nothing."""

from __future__ import annotations

import ctypes
import fcntl
import os
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_PUNCH_HOLE = 0x3  # with KEEP_SIZE
_FICLONE = 0x40049409
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def adopt_orphans() -> None:
    """Keep every descendant beneath this process, even one that detaches itself."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_dies(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def reuse_buffers() -> None:
    """Keep freed buffers in one heap for all threads, until `release_buffers`.

    By itself glibc keeps some for each thread, and has the kernel zero new pages for the rest.
    """
    if _libc and hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def release_buffers() -> None:
    if _libc and hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def free_start(descriptor: int, size: int) -> None:
    """Give back the space of a file's first bytes, where its file system can. Offsets stay."""
    if _libc:
        _libc.fallocate(descriptor, _PUNCH_HOLE, ctypes.c_int64(0), ctypes.c_int64(size))


def clone(original: os.PathLike[str], descriptor: int) -> bool:
    """Make an open file share another's blocks until either is written, as XFS and Btrfs can."""
    if _libc:
        with suppress(OSError), open(original, "rb", buffering=0) as file:  # It is copied then.
            fcntl.ioctl(descriptor, _FICLONE, file.fileno())
            return True
    return False


def boot_id() -> str:
    """Equal for two processes only if they share a kernel's cache of files."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:  # Only Linux has it.
        return file.read().strip()
    return os.urandom(8).hex()


def _prctl(option: int, value: int) -> None:
    if _libc:
        _libc.prctl(option, *(ctypes.c_ulong(n) for n in (value, 0, 0, 0)))
