"""The folders that an attempt works in."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from respot.base import folders
from respot.base.errors import RespotError
from respot.settings.exec import ExecSettings

_LOCK = ".respot-lock"
_STAGING = "staging"
_PARTS = (folders.CODE, folders.INPUTS, folders.OUTPUT, folders.CHECKPOINTS, _STAGING)


class Workspace(NamedTuple):
    root: Path
    cwd: Path
    output: Path
    checkpoints: Path
    lock: int

    @property
    def staging(self) -> Path:
        """For a private copy of a checkpoint that is being uploaded."""
        return self.root / _STAGING

    @property
    def is_fresh(self) -> bool:
        """Whether the checkpoint folder is one of ours, with nothing left of earlier attempts."""
        return any(self.checkpoints.is_relative_to(self.root / part) for part in _PARTS)

    def clear(self) -> None:
        """Remove respot's own folders. Those that the user named are never touched."""
        for part in _PARTS:
            folders.remove(self.root / part)


def with_own_workdir(settings: ExecSettings) -> ExecSettings:
    """A worker that runs each task as a new user may have the folder left from an earlier one."""
    lock = settings.workdir / _LOCK if settings.workdir else None
    if not lock or not lock.exists() or os.access(lock, os.W_OK):
        return settings
    old, new = str(lock.parent), f"{lock.parent}.{os.getuid()}"
    own = settings.checkpoint_dir
    return replace(
        settings,
        workdir=Path(new),
        command=[word.replace(old, new) for word in settings.command],
        env={name: value.replace(old, new) for name, value in settings.env.items()},
        checkpoint_dir=own and Path(str(own).replace(old, new)),
        resume_args=settings.resume_args and settings.resume_args.replace(old, new),
    )


def take_workspace(
    settings: ExecSettings, key: str, attempt: int, waiting: Callable[[Path], None]
) -> Workspace:
    """Lock the task's working folder. `waiting` is called while another holds it."""
    root = (settings.workdir or folders.default_workdir(Path.cwd(), key, settings.node)).absolute()
    began = time.monotonic()
    while (lock := _try_lock(root)) is None:
        if time.monotonic() - began > 2:
            if settings.workdir:  # The command was rendered with this very path.
                waiting(root)
            else:  # A frozen predecessor may never let go.
                root = root.with_name(f"{root.name}.{attempt}")
        time.sleep(0.05)
    cwd = root / folders.CODE if settings.code else Path.cwd()
    workspace = Workspace(
        root,
        cwd,
        output=Path(os.path.normpath(cwd / (settings.output or root / folders.OUTPUT))),
        checkpoints=Path(
            os.path.normpath(cwd / (settings.checkpoint_dir or root / folders.CHECKPOINTS))
        ),
        lock=lock,
    )
    if cwd.is_relative_to(workspace.checkpoints):
        raise RespotError(
            f"the checkpoint folder {workspace.checkpoints} holds the command's own folder. "
            "Give checkpoints a folder to themselves."
        )
    for folder in (workspace.checkpoints, workspace.output):
        if Path(settings.store).is_relative_to(folder) and not _is_hidden(settings.store, folder):
            raise RespotError(f"the store {settings.store} must not lie inside {folder}")
    return workspace


def _is_hidden(path: str, folder: Path) -> bool:
    """Whether scans of a folder pass over a path in it."""
    return str(Path(path).relative_to(folder)).startswith(folders.HOME)


def _try_lock(root: Path) -> int | None:
    if any((root / part).exists() for part in _PARTS) and not (root / _LOCK).exists():
        raise RespotError(f"--workdir {root} has files that respot did not make. Name another.")
    return folders.try_lock(root / _LOCK)
