"""`respot checkpoints ls`, `get` and `gc`."""

from __future__ import annotations

import json
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from respot.base import folders
from respot.base.addresses import is_bucket
from respot.base.errors import RespotError, UsageError, name_some
from respot.base.retry import STORE_TIMEOUT, Patience
from respot.base.units import count_text, size_text
from respot.cli import explain, flags
from respot.cli.commands.get import download, require_empty
from respot.cli.selection import SelectedTask, selected_tasks
from respot.cli.text import note, table
from respot.files.snapshot import OUTPUT
from respot.settings import values
from respot.store import json_records, transfer
from respot.store.cleanup import collect
from respot.store.journal import Journal
from respot.store.progress import Meter


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, (summary, _, _) in ACTIONS.items():
        actions.add_parser(name, help=summary)


def parse(parser: ArgumentParser, rest: list[str]) -> Namespace:
    if not rest or rest[0] not in ACTIONS:
        return parser.parse_args(rest)
    summary, declare, _ = ACTIONS[rest[0]]
    declare(parser := flags.command_parser(f"checkpoints {rest[0]}", summary))
    return Namespace(action=rest[0], **vars(flags.parse(parser, rest[1:])))


def _add_get(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    add = parser.add_argument
    add("--step", type=values.count, metavar="N", help="the one at this step (the newest)")
    add("--back", type=values.count, default=0, metavar="N", help="the one N before the newest")
    add("--to", type=Path, metavar="DIR", help=f"a new or empty folder (in {folders.DOWNLOADS})")


def _add_gc(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    add = parser.add_argument
    add(
        "--keep",
        type=values.positive,
        metavar="N",
        help="first drop all but the newest N checkpoints",
    )
    add("--dry-run", action="store_true", help="only say what would go")


def run(arguments: Namespace) -> int:
    ACTIONS[arguments.action][2](arguments)
    return 0


def _ls(arguments: Namespace) -> None:
    tasks = selected_tasks(arguments)
    found = [(t.label, j, c) for t in tasks for j in [_journal(t)] for c in j.state().checkpoints]
    if arguments.json:
        rows = [
            {
                "label": label,
                "key": journal.key,
                **{
                    name: value
                    for name, value in json_records.fields_of(checkpoint).items()
                    if name != "files"
                },
                "size": checkpoint.size,
                "address": checkpoint.address_in(journal.store.url),
            }
            for label, journal, checkpoint in found
        ]
        print(json.dumps({"checkpoints": rows}, indent=2))
        return
    lines = [
        [
            label,
            checkpoint.name,
            "-" if checkpoint.step is None else str(checkpoint.step),
            str(checkpoint.attempt),
            time.strftime("%b %d %H:%M:%S", time.localtime(checkpoint.time)),
            size_text(checkpoint.size),
        ]
        for label, _, checkpoint in found
    ]
    header = ["task", "checkpoint", "step", "attempt", "stored", "size"]
    print(table([header, *lines]) if lines else "There are no checkpoints.")


def _get(arguments: Namespace) -> None:
    tasks = selected_tasks(arguments)
    if len(tasks) > 1:
        raise UsageError(f"name one task, not {name_some(task.label for task in tasks)}")
    [task] = tasks
    journal = _journal(task)
    kept = journal.state().checkpoints
    wanted = [c for c in kept if arguments.step in (None, c.step)]
    if not wanted:
        which = "" if arguments.step is None else f" at step {arguments.step}"
        others = f". It has {name_some(map(str, kept))}." if kept else ""
        raise RespotError(f"{task.label} has no checkpoint{which}{others}")
    if arguments.back >= len(wanted):
        raise RespotError(f"{task.label} has only {count_text(len(wanted), 'such checkpoint')}")
    checkpoint = wanted[-1 - arguments.back]
    folder = arguments.to or Path(folders.DOWNLOADS, f"{journal.key}-checkpoint")
    require_empty(folder, checkpoint.files)
    download(journal.store, checkpoint.files, folder)
    size, name = size_text(checkpoint.size), checkpoint.name
    if is_bucket(name):
        from respot.store import bucket_saves  # obstore is slow to import.

        name, listing = checkpoint.within, transfer.read_listing(journal.store, checkpoint.files)
        if manifest := bucket_saves.read_manifest(journal.store, listing):
            meter = Meter("downloading", checkpoint.in_bucket, note)
            bucket_saves.fetch_save(manifest, folder, meter, Patience(STORE_TIMEOUT, note))
    print(f"{task.label}: {checkpoint}, {size}, in {folder / name}")
    if (folder / OUTPUT).is_dir():
        print(f"Its output folder, as it was then, is {folder / OUTPUT}")


def _gc(arguments: Namespace) -> None:
    tasks = selected_tasks(arguments)
    drop, delete = ("would drop", "delete") if arguments.dry_run else ("dropped", "deleted")
    for task in tasks:
        garbage = collect(task.journal, arguments.keep, dry_run=arguments.dry_run)
        size = size_text(sum(found.size for found in garbage.objects))
        print(
            f"{task.label}: {drop} {count_text(garbage.checkpoints, 'checkpoint')} and "
            f"{delete} {count_text(len(garbage.objects), 'file')} ({size})"
        )
        if task.earlier:
            note(f"{task.label}'s last key is left alone. For that, give --key {task.earlier.key}.")


def _journal(task: SelectedTask) -> Journal:
    if task.earlier:
        note(f"these are of {task.label}'s last key, {task.earlier.key}: {task.outdated}")
    return task.earlier or task.journal


ACTIONS = {
    "ls": ("list the checkpoints that the store keeps", flags.add_listing, _ls),
    "get": ("download a checkpoint, verified", _add_get, _get),
    "gc": ("delete uploaded files that no checkpoint or output refers to", _add_gc, _gc),
    "explain": ("say what respot makes of a trainer's folder", explain.add_arguments, explain.run),
}
