"""`respot gc`."""

from __future__ import annotations

import json
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.units import age_text, count_text, size_text
from respot.cli import flags
from respot.cli.selection import store_of
from respot.cli.text import one_line, table
from respot.settings import values
from respot.store import paths
from respot.store.api import Object
from respot.store.catalog.keys import find_key
from respot.store.gc.choosing import Wanted
from respot.store.gc.whole_keys import Sweep, collect, preview

_NOUNS = {"code": "project copy", "data": "data set", "submissions": "submission"}


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_whole_store(
        parser, "KEY", "then the keys to delete; the start of a key is enough if it is unique"
    )
    flags.add(parser, "--key KEY ...", "delete this key too", values.key)
    about = "delete the keys that nothing has written to for this long, such as 30d"
    flags.add(parser, "--older-than TIME", about, values.duration)
    flags.add(parser, "--yes -y", "delete without asking")
    flags.add(parser, "--dry-run", "show what would be deleted, and delete nothing")
    flags.add(parser, "--json", "print JSON; it needs --yes or --dry-run")


def run(arguments: Namespace) -> int:
    if arguments.json and not (arguments.yes or arguments.dry_run):
        raise UsageError("--json cannot ask first, so give --yes or --dry-run")
    store = store_of(arguments)
    named = {find_key(store, key).key for key in (*arguments.only, *arguments.key)}
    sweep = preview(store, wanted := Wanted(named, arguments.older_than))
    has_any = bool(sweep.keys or sweep.shared)
    if not arguments.json:
        print(_text(sweep))
    if has_any and not arguments.dry_run:
        if not (arguments.yes or _is_agreed(sweep, store.url)):
            raise RespotError("nothing was deleted. --yes goes ahead without asking")
        shown, sweep = sweep, collect(store, wanted, sweep)
        if not arguments.json:
            for key in sorted(_keys(shown) - _keys(sweep)):
                print(f"{key} has come into use, so it stays.")
            keys = count_text(len(_keys(sweep)), "key")
            print(f"Deleted {keys}, and freed {size_text(sweep.size)}.")
    if arguments.json:
        print(json.dumps(_plain(sweep, is_done=not arguments.dry_run), indent=2))
    return 1 if named - _keys(sweep) else 0


def _keys(sweep: Sweep) -> set[str]:
    return {one.key.state.key for one in sweep.keys if one.key.state.label}


def _is_agreed(sweep: Sweep, store: str) -> bool:
    what = f"{size_text(sweep.size)} for good from {store}, in {name_some(_paths(sweep), 10)}"
    print(f"Delete {what}? [y/N] ", end="", file=sys.stderr, flush=True)
    with suppress(EOFError, RuntimeError):  # There is nobody to ask.
        return input().strip().lower() in ("y", "yes")
    print(file=sys.stderr)
    return False


def _paths(sweep: Sweep) -> list[str]:
    shared = (one for objects in sweep.shared.values() for one in objects)
    return [*(f"{paths.task_path(one.key.state.key)}/" for one in sweep.keys), *_places(shared)]


def _places(objects: Iterable[Object]) -> list[str]:
    """Each as far as the name in its top folder."""
    parts = (one.path.split("/", 2) for one in objects)
    return sorted({f"{top}/{name}{'/' * len(rest)}" for top, name, *rest in parts})


def _size(objects: Sequence[Object]) -> int:
    return sum(one.size for one in objects)


def _text(sweep: Sweep) -> str:
    rows = [
        [
            state.label,
            state.key,
            state.word,
            age_text(time.time() - one.key.active),
            size_text(_size(one.objects)),
        ]
        for one in sweep.keys
        if (state := one.key.state).label
    ]
    rest = sweep.size - sum(_size(one.objects) for one in sweep.keys if one.key.state.label)
    lines = [table([["task", "key", "state", "age", "size"], *rows])] if rows else []
    for top, noun in _NOUNS.items():
        if objects := sweep.shared.get(top):
            count = len({one.path.split("/")[1].partition(".")[0] for one in objects})
            what = f"{size_text(_size(objects))} in {name_some(_places(objects), 3)}"
            lines.append(f"{count_text(count, noun)} that nothing needs: {what}")
            rest -= _size(objects)
    if len(rows) < len(sweep.keys) or set(sweep.shared) - set(_NOUNS):
        lines.append(f"records and files of keys that are gone: {size_text(rest)}")
    lines.append(f"In all: {size_text(sweep.size)}" if lines else "There is nothing to delete.")
    staying = [f"{key} stays: {why}." for key, why in sweep.spared.items()]
    if foreign := sweep.foreign:
        folders = sum(path.endswith("/") for path in foreign)
        counts = {"file": len(foreign) - folders, "folder": folders}
        many = " and ".join(count_text(n, noun) for noun, n in counts.items() if n)
        staying.append(f"Not respot's own, so left alone: {many} ({one_line(name_some(foreign))})")
    return "\n".join([*staying, *lines])


def _plain(sweep: Sweep, *, is_done: bool) -> dict[str, object]:
    keys = [
        {"label": state.label, "key": state.key, "time": one.key.active, "size": _size(one.objects)}
        for one in sweep.keys
        if (state := one.key.state).label
    ]
    return {
        "deleted": is_done,
        "keys": keys,
        "spared": sweep.spared,
        "shared": {top: _size(objects) for top, objects in sweep.shared.items()},
        "size": sweep.size,
        "paths": _paths(sweep),
        "not_its_own": len(sweep.foreign),
    }
