"""`respot checkpoints ls`, `get`, `rollback` and `gc`."""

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
from respot.cli import explain, flags, rollback
from respot.cli.commands.get import download, require_empty
from respot.cli.selection import SelectedTask, one_task, selected_tasks
from respot.cli.text import metrics_text, note, or_dash, table
from respot.files.snapshot import OUTPUT
from respot.journal import retention
from respot.journal.records import Checkpoint, State
from respot.settings import values
from respot.store import json_records
from respot.store.gc.dropped_files import collect
from respot.store.going_back import pick
from respot.store.journal import Journal
from respot.store.transfers.listings import read_listing
from respot.store.transfers.progress import Meter


def add_arguments(parser: ArgumentParser) -> None:
    summaries = {name: summary for name, (summary, _, _) in ACTIONS.items()}
    for name, action in flags.add_commands(parser, "ACTION", summaries).items():
        action.set_defaults(action=name)
        ACTIONS[name][1](action)


def parse(parser: ArgumentParser, rest: list[str]) -> Namespace:
    name = rest[0] if rest and rest[0] in ACTIONS else parser.parse_args(rest).action
    (words := list(rest)).remove(name)
    summary, declare, _ = ACTIONS[name]
    declare(parser := flags.command_parser(f"checkpoints {name}", summary))
    return Namespace(action=name, **vars(flags.parse(parser, words)))


def _add_get(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    flags.add(parser, "--step N", "get the checkpoint at this step (the newest)", values.step)
    flags.add(parser, "--best", "get the best checkpoint, by the metric that `keep.best` names")
    about = "get the checkpoint that is N before the newest"
    flags.add(parser, "--back N", about, values.count, default=0)
    about = f"download into this new or empty folder (one in {folders.DOWNLOADS})"
    flags.add(parser, "--to DIR", about, Path)


def _add_rollback(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    one_of = parser.add_mutually_exclusive_group()
    flags.add(one_of, "--step N", "go back to the checkpoint at this step", values.step)
    about = "go back to the checkpoint that is N before the newest"
    flags.add(one_of, "--back N", about, values.count)
    flags.add(one_of, "--undo", "undo the last rollback or override")


def _add_gc(parser: ArgumentParser) -> None:
    flags.add_selection(parser)
    flags.add(parser, "--keep N", "first drop all but the newest N checkpoints", values.positive)
    flags.add(parser, "--dry-run", "show what would be deleted, and delete nothing")


def run(arguments: Namespace) -> int:
    ACTIONS[arguments.action][2](arguments)
    return 0


def _ls(arguments: Namespace) -> None:
    kept, aside, lines = list[object](), list[object](), []
    for task in selected_tasks(arguments):
        state = (journal := _journal(task)).state()
        places = {checkpoint: place for place, checkpoint in enumerate(state.checkpoints)}
        found = retention.explained(state)
        # In JSON, the last is the one to resume from.
        for checkpoint, why in sorted(found, key=lambda f: places.get(f[0], -1) * arguments.json):
            fields = json_records.fields_of(checkpoint)
            del fields["files"]
            address = checkpoint.address_in(journal.store.url)
            more = {"size": checkpoint.size, "address": address, "why": why}
            row = {"label": task.label, "key": journal.key, **fields, **more}
            (kept if checkpoint in state.checkpoints else aside).append(row)
            lines.append(
                [
                    task.label,
                    checkpoint.name,
                    or_dash(checkpoint.step),
                    str(checkpoint.attempt),
                    time.strftime("%b %d %H:%M:%S", time.localtime(checkpoint.time)),
                    size_text(checkpoint.size),
                    ", ".join(why),
                    metrics_text(checkpoint.metrics),
                ]
            )
    if arguments.json:
        print(json.dumps({"checkpoints": kept, "set_aside": aside}, indent=2))
        return
    header = ["task", "checkpoint", "step", "attempt", "stored", "size", "kept as", "metrics"]
    print(table([header, *lines], without_empty=True) if lines else "There are no checkpoints.")


def _chosen(label: str, state: State, arguments: Namespace) -> Checkpoint:
    if not arguments.best:
        is_own = arguments.step in (None, *(checkpoint.step for checkpoint in state.checkpoints))
        kept = state.checkpoints if is_own else [one for one, _ in retention.explained(state)]
        return pick(label, kept, arguments.step, arguments.back)
    if arguments.step is not None or arguments.back:
        raise UsageError("--best takes no --step or --back")
    pick(label, state.checkpoints, None)
    logged = name_some({name: 0 for one in state.checkpoints for name in one.metrics}, 20)
    have = f"Its checkpoints have {logged or 'no metrics'}."
    if not (state.keep and state.keep.metric):
        raise RespotError(f"{label} has no `keep.best`, or --keep-best, to name the metric. {have}")
    if not (ranked := retention.ranked(state.checkpoints, state.keep)):
        raise RespotError(
            f'{label} has no checkpoint with a value of "{state.keep.metric}". {have}'
        )
    return ranked[0]


def _get(arguments: Namespace) -> None:
    journal = _journal(task := one_task(arguments))
    checkpoint = _chosen(task.label, journal.state(), arguments)
    folder = arguments.to or Path(folders.DOWNLOADS, f"{journal.key}-checkpoint")
    require_empty(folder, checkpoint.files)
    download(journal.store, checkpoint.files, folder)
    size, name = size_text(checkpoint.size), checkpoint.name
    if is_bucket(name):
        from respot.store.transfers import bucket_saves  # obstore is slow to import.

        name, listing = checkpoint.within, read_listing(journal.store, checkpoint.files)
        if manifest := bucket_saves.read_manifest(journal.store, listing):
            meter = Meter("downloading", checkpoint.in_bucket, note)
            bucket_saves.fetch_save(manifest, folder, meter, Patience(STORE_TIMEOUT, note))
    print(f"{task.label}: {checkpoint}, {size}, in {folder / name}")
    if checkpoint.lacks:
        note(f"warning: {checkpoint.lack_text}")
    if (folder / OUTPUT).is_dir():
        print(f"Its output folder, as it was then, is {folder / OUTPUT}")


def _gc(arguments: Namespace) -> None:
    drop, delete = ("would drop", "delete") if arguments.dry_run else ("dropped", "deleted")
    for task in selected_tasks(arguments):
        garbage = collect(task.journal, arguments.keep, dry_run=arguments.dry_run)
        size = size_text(sum(found.size for found in garbage.objects))
        print(
            f"{task.label}: {drop} {count_text(garbage.checkpoints, 'checkpoint')} and "
            f"{delete} {count_text(len(garbage.objects), 'file')} ({size})"
        )
        if task.earlier:
            note(
                f"{task.label}'s last key is left alone. To clean that key up, give --key "
                f"{task.earlier.key}."
            )


def _journal(task: SelectedTask) -> Journal:
    if task.earlier:
        note(f"these belong to {task.label}'s last key, {task.earlier.key}: {task.outdated}")
    return task.latest


ACTIONS = {
    "ls": ("list the checkpoints that the store keeps", flags.add_listing, _ls),
    "get": ("download a checkpoint and verify it", _add_get, _get),
    "rollback": ("make a task resume from an earlier checkpoint", _add_rollback, rollback.run),
    "gc": ("delete uploaded files that no checkpoint or output refers to", _add_gc, _gc),
    "explain": (
        "show which save respot finds in a trainer's folder, and what it would store",
        explain.add_arguments,
        explain.run,
    ),
}
