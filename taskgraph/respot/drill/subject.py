"""What is drilled: a pipeline's task or a bare command. Each attempt gets a machine like new."""

from __future__ import annotations

import functools
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from respot.base import folders
from respot.base.errors import UsageError
from respot.drill.contents import mark_of
from respot.pipeline.graph import Task
from respot.planning.submission import Submission

_CODE = (".py", ".sh")


@dataclass(frozen=True)
class Subject:
    label: str
    grace: float
    # For a key, each node's arguments of `respot` and the folder to start in.
    prepare: Callable[[str], Sequence[tuple[Sequence[str], Path]]]
    # What it has written since then, where no store has it. Each has its content's mark.
    work_files: Callable[[], Mapping[str, object]] = dict


def of_task(submission: Submission, task: Task, scratch: Path) -> Subject:
    nodes = task.settings.nodes

    def prepare(key: str) -> Sequence[tuple[Sequence[str], Path]]:
        workdirs = [scratch / f"work-{node}" for node in range(nodes)]
        own = task.invocation(str(workdirs[0])).checkpoint_dir
        if own and not Path(own).is_relative_to(scratch):
            raise task.place.error(
                f'a drill would write to "checkpoint.dir", {own}. Make it relative.'
            )
        arguments = functools.partial(
            submission.local_arguments, task, key=key, retries=0, notify=()
        )
        return [
            (arguments(str(folder), node_rank=node if nodes > 1 else None), folder)
            for node, folder in enumerate(workdirs)
        ]

    return Subject(task.label, task.settings.grace, prepare)


def of_command(
    command: Sequence[str], flags: Sequence[str], own: Collection[Path], grace: float, scratch: Path
) -> Subject:
    """It runs among links to the current folder's files, less the `own` folders that it fills."""
    here = Path.cwd()
    for path in own:
        if path.is_absolute() or ".." in path.parts or here.is_relative_to(path.resolve()):
            raise UsageError(
                f"a drill needs its own copy of {path}. Name a folder inside this one."
            )
    filled = {_within(here, path) or path for path in own}
    left_out = {*filled, Path(folders.HOME)}
    given = list[tuple[Path, int]]()
    scripts = [here / word for word in command if word.endswith(_CODE)]

    def prepare(key: str) -> Sequence[tuple[Sequence[str], Path]]:
        folders.remove(scratch / "work")
        _mirror(here, scratch / "work", left_out, scratch / "work", scripts)
        for path in filled:
            (scratch / "work" / path).mkdir(parents=True, exist_ok=True)
        given[:] = files()
        ours = [f"--store={scratch / 'store'}", f"--key={key}", "--wandb-mode=disabled"]
        ours.append(f"--workdir={scratch / 'work' / folders.HOME}")
        return [(["exec", *ours, *flags, "--", *command], scratch / "work")]

    def files() -> Iterator[tuple[Path, int]]:
        for folder, names, own in os.walk(scratch / "work"):
            inside = Path(folder).relative_to(scratch / "work")
            inner = (n for n in names if not n.startswith(("__pycache__", folders.HOME)))
            names[:] = (name for name in inner if inside / name not in left_out)
            paths = (Path(folder, name) for name in own)
            yield from ((path, path.stat().st_mtime_ns) for path in paths if path.is_file())

    def work_files() -> dict[str, object]:
        new = (file for file, _ in set(files()) - set(given))
        return {str(file.relative_to(scratch / "work")): mark_of(file) for file in new}

    return Subject(" ".join(command), grace, prepare, work_files)


def _within(folder: Path, path: Path) -> Path | None:
    real = Path(os.path.realpath(path))
    return real.relative_to(folder) if real.is_relative_to(folder) else None


def _mirror(
    source: Path, target: Path, left_out: Collection[Path], top: Path, scripts: Collection[Path]
) -> None:
    """No way may lead to the user's saves. So a link within the current folder stays within `top`,
    and code is copied, as it may find its folders from its own real path.
    """
    target.mkdir()
    for path in source.iterdir():
        if path.name.startswith(f"{folders.HOME}-"):  # What respot keeps beside the user's saves.
            continue
        within = {Path(*own.parts[1:]) for own in left_out if own.parts[0] == path.name}
        if within or (not path.is_symlink() and _holds_code(path, scripts)):
            if Path() not in within:
                _mirror(path, target / path.name, within, top, scripts)
        elif path.suffix in _CODE and path.is_file() and not path.is_symlink():
            shutil.copy2(path, target / path.name)
        else:
            inner = _within(Path.cwd(), path) if path.is_symlink() else None
            is_mirrored = inner and folders.HOME not in inner.parts
            (target / path.name).symlink_to(top / inner if inner and is_mirrored else path)


def _holds_code(path: Path, scripts: Collection[Path]) -> bool:
    return path.is_dir() and (any(path in s.parents for s in scripts) or any(path.glob("*.py")))
