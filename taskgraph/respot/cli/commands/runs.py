"""`respot runs`."""

from __future__ import annotations

import json
import re
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Container, Sequence

from respot.base.errors import UsageError, differing_words, suggest
from respot.base.units import age_text, number_text, size_text
from respot.cli import flags
from respot.cli.selection import store_of
from respot.cli.text import metrics_text, note, one_line, pairs, table
from respot.files.globs import label_pattern
from respot.journal.records import About
from respot.pipeline.keys import FROM
from respot.settings import values
from respot.store.catalog.descriptions import read_description
from respot.store.catalog.keys import current_entry, find_key, list_keys
from respot.store.catalog.reuses import reused_by
from respot.store.index_entries import IndexEntry
from respot.store.inputs.code_changes import changed_lines
from respot.store.journal import Journal

_HEADER = ["task", "key", "set", "state", "step", "metrics", "size", "age", "commit", "W&B"]


def add_arguments(parser: ArgumentParser) -> None:
    about = "then the tasks to list. A name means all its instances, and * is a wildcard"
    flags.add_whole_store(parser, "LABEL", about)
    flags.add(parser, "--only LABEL ...", "list this task too")
    about = "list only this key; its start is enough if it is unique"
    flags.add(parser, "--key KEY", about, values.key)
    flags.add(parser, "--diff KEY KEY", "show what differs between two keys", values.key)
    flags.add(parser, "--json", "print JSON")


def run(arguments: Namespace) -> int:
    if sum(map(bool, (arguments.only, arguments.key, arguments.diff))) > 1:
        raise UsageError("give only one of a label, --key and --diff")
    store = store_of(arguments)
    if arguments.diff:
        _print_diff([find_key(store, key) for key in arguments.diff], arguments.json)
        return 0
    if arguments.key:
        entries, problems = [current_entry(find_key(store, arguments.key))], list[str]()
    else:
        entries, problems = list_keys(store)
    entries = _with_labels(entries, arguments.only)
    for problem in problems:
        note(f"warning: {problem}")
    reused = reused_by(store)
    if arguments.json:
        runs = [_plain(entry) | {"reused_by": reused.get(entry.key, [])} for entry in entries]
        print(json.dumps({"runs": runs}, indent=2))
    else:
        print(_table(entries, reused) if entries else f"The store {store.url} has no runs.")
    return 0


def _with_labels(entries: list[IndexEntry], patterns: Sequence[str]) -> list[IndexEntry]:
    names = {name for entry in entries for name in (entry.label, entry.label.partition("[")[0])}
    chosen: set[str] = set()
    for pattern in patterns:
        if not (found := set(filter(label_pattern(pattern).fullmatch, names))):
            raise UsageError(f'no run matches "{pattern}".{suggest(pattern, names)}')
        chosen |= found
    return [c for c in entries if not patterns or chosen & {c.label, c.label.partition("[")[0]}]


def _plain(entry: IndexEntry) -> dict[str, object]:
    about: dict[str, object] = {"values": entry.about.values, "commit": entry.about.commit}
    about["is_uncommitted"] = entry.about.is_uncommitted
    return {name: value for name, value in vars(entry).items() if name != "about"} | about


def _table(entries: Sequence[IndexEntry], reused: Container[str]) -> str:
    now = time.time()
    rows = [
        [
            one_line(entry.label),
            entry.key,
            pairs(entry.about.values),
            entry.state + ", reused" * (entry.key in reused),
            "" if entry.step is None else str(entry.step),
            metrics_text(entry.metrics, 2),
            size_text(entry.size),
            age_text(now - entry.time),
            _commit(entry.about, 8),
            entry.wandb_url,
        ]
        for entry in entries
    ]
    return table([_HEADER, *rows], without_empty=True)


def _print_diff(journals: Sequence[Journal], as_json: bool) -> None:
    one, other = map(_facts, journals)
    differing = {n: [one.get(n), other.get(n)] for n in one | other if one.get(n) != other.get(n)}
    keys, lines = [journal.key for journal in journals], changed_lines(journals)
    if as_json:
        print(json.dumps({"keys": keys, "differences": differing, "lines": lines}, indent=2))
        return
    rows = []
    for name, both in differing.items():
        shown = ["-" if text is None else one_line(text) for text in both]
        if name == "command" and all(both):
            shown = differing_words(*shown)
        elif name.startswith("file ") or name == "commit":
            shown = [re.sub("^([0-9a-f]{8})[0-9a-f]+", r"\1", text) for text in shown]
        rows.append([one_line(name), *shown])
    if rows:
        print(table([["", *keys], *rows]))
    elif not lines:
        print("The store records no difference between them.")
    for diff in lines.values():
        print(
            "", *(one_line(line.expandtabs().rstrip("\r")) for line in diff.split("\n")), sep="\n"
        )


def _commit(about: About, digits: int | None = None) -> str:
    return " ".join(filter(None, [about.commit[:digits], "+ uncommitted" * about.is_uncommitted]))


def _facts(journal: Journal) -> dict[str, str]:
    entry, description = current_entry(journal), read_description(journal.store, journal.key)
    recipe, origin = description.recipe if description else {}, journal.state().origin
    variables = description.variables if description else {}
    facts = {
        "task": entry.label,
        **{f"variable {name}": value for name, value in variables.items()},
        "pipeline": recipe.get("pipeline"),
        "command": " ".join(recipe.get("command", ())) or entry.about.command,
        "image": recipe.get("image"),
        **{f"env {name}": value for name, value in recipe.get("env", {}).items()},
        **{f"file {path}": checksum for path, checksum in recipe.get("code", {}).items()},
        **{
            f"needs {label}": key for label, key in recipe.get("needs", {}).items() if label != FROM
        },
        "from": origin and str(origin),
        "commit": _commit(entry.about),
        "state": entry.state,
        "step": None if entry.step is None else str(entry.step),
        **{f"metric {name}": number_text(value) for name, value in entry.metrics.items()},
    }
    return {name: fact for name, fact in facts.items() if fact is not None}
