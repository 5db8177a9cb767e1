"""respot's own local folders: the working folder of a task, and making and removing them."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

HOME = ".respot"
DEFAULT_STORE = f"{HOME}/store"
SLURM = f"{HOME}/slurm"  # for its jobs' logs and working folders
DOWNLOADS = "respot-output"
LEFTOVERS = ".respot-leftovers"

# The parts of a working folder. Commands are rendered with these paths, so they count in keys.
CODE = "code"
INPUTS = "inputs"
OUTPUT = "output"
CHECKPOINTS = "checkpoints"


def default_workdir(base: Path, key: str, node: int) -> Path:
    return base / HOME / "work" / (f"{key}.node-{node}" if node else key)


def make_folder(path: Path) -> None:
    """Make a folder and its parents. Those that are respot's own are kept out of git."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        if path.name in (HOME, DOWNLOADS, LEFTOVERS):
            (path / ".gitignore").write_text("*\n")


def beside(folder: Path) -> Path | None:
    """Trainers go through their folder, so respot's files lie beside it, if on the same disk."""
    is_usable = not os.path.ismount(folder) and os.access(folder.parent, os.W_OK)
    return folder.parent if is_usable else None


def make_like(path: Path, folder: Path) -> None:
    """Make a folder of respot's own that lets in whom another does, and is kept out of git."""
    with suppress(FileExistsError):
        path.mkdir(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
        (path / ".gitignore").write_text("*\n")


@contextmanager
def locked(path: Path, waiting: Callable[[], object] = bool) -> Iterator[None]:
    """Hold a lock on the file. `waiting` is called while another process does."""
    while (lock := try_lock(path)) is None:
        waiting()
        time.sleep(0.05)
    try:
        yield
    finally:
        os.close(lock)


def is_locked(path: Path) -> bool:
    if (lock := try_lock(path)) is not None:
        os.close(lock)
    return lock is None


def try_lock(path: Path) -> int | None:
    """A descriptor that holds a lock on the file, or None if another process has it."""
    make_folder(path.parent)
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    except OSError:  # Some cluster file systems have no locks. The journal still fences.
        pass
    return lock


def keep_from_cleaners(folder: Path) -> None:
    """systemd-tmpfiles leaves a locked folder alone. The lock lasts as long as this process."""
    with suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)


def sync(path: Path) -> None:
    """Return once a file's content is on its disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_names(folder: Path) -> None:
    with suppress(OSError):  # Some network and FUSE file systems cannot.
        sync(folder)


def remove(path: Path) -> None:
    """Delete a file or a tree, even one that a command made read-only."""
    if path.is_symlink() or path.is_file():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    with suppress(OSError):  # `rmtree` will say if it matters.
                        folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
