"""The folders that an attempt works in."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from respot.base import folders
from respot.base.addresses import is_within
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.contents import skipping
from respot.files.snapshot import Roots
from respot.settings.exec import ExecSettings

_LOCK = ".respot-lock"
_STAGING, _RESTORING, _EARLIER = "staging", "restoring", "earlier"
_PARTS = (folders.CODE, folders.INPUTS, folders.OUTPUT, folders.CHECKPOINTS, _STAGING)
_PARTS_OF_A_START = (_RESTORING, _EARLIER)


class Workspace(NamedTuple):
    root: Path
    cwd: Path
    output: Path
    checkpoints: Path
    lock: int
    settings: ExecSettings

    @property
    def staging(self) -> Path:
        """For a private copy of a checkpoint that is being uploaded."""
        return self.root / _STAGING

    @property
    def restoring(self) -> Path:
        """For a checkpoint that is bound for respot's own folders."""
        return self.root / _RESTORING

    @property
    def roots(self) -> Roots:
        """What a checkpoint is the state of. An output folder that holds the project is not."""
        is_apart = not (_is_in(self.output, self.checkpoints) or self.is_in_output)
        return Roots(self.checkpoints, self.output if is_apart else None)

    @property
    def is_in_output(self) -> bool:
        return _is_in(self.cwd, self.output)

    @property
    def ours(self) -> tuple[Path, ...]:
        """The folders that a link in one of the `roots` must not lead a scan into."""
        return self.root, self.cwd, Path(self.settings.store), self.checkpoints

    def is_fresh(self, folder: Path) -> bool:
        """Whether it is one of ours, with nothing left of earlier attempts."""
        return any(_is_in(folder, self.root / part) for part in _PARTS)

    def skip_in(self, folder: Path) -> Callable[[str, bool], bool]:
        """What a scan of one of the `roots` passes over."""
        skip = skipping(self.settings.companions, self.settings.without)
        own = {os.path.realpath(path) for path in self.ours} - {os.path.realpath(folder)}

        def is_skipped(path: str, is_folder: bool) -> bool:
            return skip(path, is_folder) or (is_folder and os.path.realpath(folder / path) in own)

        return is_skipped

    def check(self) -> None:
        """Refuse folders that cannot be stored. A project copy may bring links that matter here."""
        if _is_in(self.cwd, self.checkpoints):
            raise RespotError(
                f"the checkpoint folder {self.checkpoints} holds the command's own folder. "
                "Give checkpoints a folder to themselves."
            )
        if (address := self.settings.checkpoint_address) and is_within(
            self.settings.store, address
        ):
            raise RespotError(f"the store {self.settings.store} must not lie inside {address}")
        store = Path(self.settings.store)
        for folder in (self.checkpoints, self.output):
            if store.is_absolute() and _is_scanned(store, folder):
                raise RespotError(f"the store {store} must not lie inside {folder}")

    def clear(self) -> None:
        """Remove respot's own folders. Those that the user named are never touched."""
        for part in (*_PARTS, *_PARTS_OF_A_START):
            folders.remove(self.root / part)

    def clear_but_for_saves(self) -> dict[str, Path]:
        """Likewise, and say where the files of each of the `roots` now are, by its prefix."""
        for part in _PARTS_OF_A_START:
            folders.remove(self.root / part)
        earlier = dict(self.roots.by_prefix())
        for prefix, folder in sorted(earlier.items(), key=lambda pair: -len(pair[1].parts)):
            if self.is_fresh(folder):
                earlier[prefix] = self.root / _EARLIER / (prefix or folders.CHECKPOINTS)
                with best_effort("keeping an earlier attempt's files", OSError):
                    if folder.is_dir():
                        earlier[prefix].parent.mkdir(exist_ok=True)
                        folder.rename(earlier[prefix])
        for part in _PARTS:
            folders.remove(self.root / part)
        return earlier

    def drop_earlier(self) -> None:
        folders.remove(self.root / _EARLIER)


def with_own_workdir(settings: ExecSettings) -> ExecSettings:
    """A worker that runs each task as a new user may have the folder left from an earlier one."""
    lock = settings.workdir / _LOCK if settings.workdir else None
    if not lock or not lock.exists() or os.access(lock, os.W_OK):
        return settings
    old, new = str(lock.parent), f"{lock.parent}.{os.getuid()}"
    own = settings.checkpoint_folder
    return replace(
        settings,
        workdir=Path(new),
        command=[word.replace(old, new) for word in settings.command],
        env={name: value.replace(old, new) for name, value in settings.env.items()},
        checkpoint_dir=Path(str(own).replace(old, new)) if own else settings.checkpoint_dir,
        resume_args=settings.resume_args and settings.resume_args.replace(old, new),
    )


def has_run_here(settings: ExecSettings, key: str) -> bool:
    """Only an attempt that has claimed its key takes a working folder."""
    root = settings.workdir or folders.default_workdir(Path.cwd(), key, settings.node)
    return os.path.exists(root / _LOCK)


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
            os.path.normpath(cwd / (settings.checkpoint_folder or root / folders.CHECKPOINTS))
        ),
        lock=lock,
        settings=settings,
    )
    workspace.check()
    return workspace


def _is_in(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _is_scanned(path: Path, folder: Path) -> bool:
    """Whether a scan of the folder comes to the path, or to a link that is part of it."""
    links = (way.parent.resolve() / way.name for way in (path, *path.parents) if way.is_symlink())
    real = folder.resolve()
    return any(
        place.is_relative_to(real) and not str(place.relative_to(real)).startswith(folders.HOME)
        for place in (path.resolve(), *links)
    )


def _try_lock(root: Path) -> int | None:
    parts = (root / part for part in (*_PARTS, *_PARTS_OF_A_START))
    if any(map(os.path.lexists, parts)) and not (root / _LOCK).exists():
        raise RespotError(f"--workdir {root} has files that respot did not make. Name another.")
    return folders.try_lock(root / _LOCK)
