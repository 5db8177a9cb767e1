"""`respot get`."""

from __future__ import annotations

import itertools
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from respot.base import folders
from respot.base.errors import RespotError, UsageError, name_some
from respot.base.retry import STORE_TIMEOUT, Patience
from respot.base.units import size_text
from respot.cli import flags
from respot.cli.selection import SelectedTask, selected_tasks
from respot.cli.text import note
from respot.files.listing import total_size
from respot.files.snapshot import WORK
from respot.journal.records import FileSet
from respot.store.api import Store
from respot.store.inputs import project_copy
from respot.store.transfers import delivery
from respot.store.transfers.listings import read_listing
from respot.store.transfers.progress import Meter


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    about = "download the project copy that the task ran with, in place of its output"
    flags.add(parser, "--code", about)
    about = f"download into this new or empty folder ({folders.DOWNLOADS}/KEY)"
    flags.add(parser, "--to DIR", about, Path)


def run(arguments: Namespace) -> int:
    if not (arguments.only or arguments.key):
        raise UsageError("name the task whose output to get. `respot graph` lists them.")
    tasks = selected_tasks(arguments)
    if arguments.code:
        for task in tasks:
            _get_code(task, arguments.to, len(tasks) > 1)
        return 0
    places = [(t, _folder(t.journal.key, arguments.to, len(tasks) > 1)) for t in tasks]
    try:
        wanted = [(task, _output(task), folder) for task, folder in places]
    except RespotError:  # What an unfinished task has written there is to be had in no other way.
        for task, folder in places:
            if not task.outdated and task.journal.state().work_files:
                require_empty(folder)
                _get_work(task, folder)
        raise
    # A `get` of several that was cut short has finished the first ones.
    unfinished = [(t, out, to) for t, out, to in wanted if not _has_all(t, to)]
    for task, output, folder in unfinished or wanted:
        if not (unfinished and _holds(folder, task.journal.store, output)):
            require_empty(folder, output)
    for task, output, folder in wanted:
        download(task.journal.store, output, folder)
        print(f"{task.label}: {size_text(output.size)} in {folder}")
        _get_work(task, folder)
    return 0


def require_empty(folder: Path, file_set: FileSet | None = None) -> None:
    """But for what an unfinished download of the same files has left."""
    if not folder.exists() or (file_set and delivery.staging_of(file_set, folder).is_dir()):
        return
    if not folder.is_dir() or any(
        not n.startswith((delivery.STAGING, WORK)) for n in os.listdir(folder)
    ):
        raise UsageError(f"{folder} is not empty. Remove it, or name another folder with --to.")


def download(store: Store, file_set: FileSet, folder: Path) -> None:
    folders.make_folder(folder)
    meter = Meter("downloading", file_set.size, note)
    delivery.fill(store, file_set, folder, meter, Patience(STORE_TIMEOUT, note))


def _get_work(task: SelectedTask, folder: Path) -> None:
    """An earlier attempt's may be there already. The user may have edited those, so they stay."""
    store, files, target = task.journal.store, task.journal.state().work_files, folder / WORK
    if not files:
        return
    is_begun = delivery.staging_of(files, target).is_dir()
    if target.exists() and not (is_begun or _holds(target, store, files)):
        free = (folder / f"{WORK}.{number}" for number in itertools.count(1))
        target.rename(next(path for path in free if not path.exists()))
    download(store, files, target)
    names = name_some(entry.path for entry in read_listing(store, files))
    print(
        f"{task.label}: from its copy of the project, {names} ({size_text(files.size)}) in {target}"
    )


def _has_all(task: SelectedTask, folder: Path) -> bool:
    state = task.journal.state()
    parts = ((folder, state.output), (folder / WORK, state.work_files))
    return all(_holds(place, task.journal.store, files) for place, files in parts if files)


def _get_code(task: SelectedTask, to: Path | None, one_of_many: bool) -> None:
    journal, store = task.latest, task.journal.store
    if task.earlier:
        note(f"this is the code of {task.label}'s last key, {journal.key}: {task.outdated}")
    if not (code := project_copy.code_of(journal)):
        raise RespotError(f"{task.label} has no project copy: it has not run in a pipeline")
    folder = _folder(f"{journal.key}-code", to, one_of_many)
    require_empty(folder)
    folders.make_folder(folder)
    listing, staging = project_copy.require_code(store, code), folder / f"{delivery.STAGING}-code"
    project_copy.get_code(store, code, listing, staging, Patience(STORE_TIMEOUT, note))
    for path in staging.iterdir():
        path.rename(folder / path.name)
    staging.rmdir()
    print(f"{task.label}: {size_text(total_size(listing))} in {folder}")


def _holds(folder: Path, store: Store, file_set: FileSet) -> bool:
    listing = read_listing(store, file_set) if folder.is_dir() else []
    return bool(listing) and all(delivery.has(folder, entry) for entry in listing)


def _output(task: SelectedTask) -> FileSet:
    if task.outdated:
        raise RespotError(
            f"{task.label} must run again: {task.outdated}. "
            f"For what it gave before, use --key {task.latest.key}."
        )
    if not (output := task.journal.state().output):
        raise RespotError(f"{task.label} has not finished. See `respot status`.")
    return output


def _folder(name: str, to: Path | None, one_of_many: bool) -> Path:
    if to and not one_of_many:
        return to
    return (to or Path(folders.DOWNLOADS)) / name
