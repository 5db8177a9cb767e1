"""What a trial left, and where two trials differ."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from respot.files.globs import matching
from respot.files.listing import Entry
from respot.formats.checkpoints import holds_weights
from respot.store import transfer
from respot.store.curve import Curves
from respot.store.journal import Journal

# These tell how a model came about, which an interruption does change.
_BOOKKEEPING = re.compile(
    r"(.*/)?(trainer_state\.json|training_args\.bin|respot-\d+\.json|(all|train)_results\.json"
    r"|.*\.log|.*tfevents.*|wandb/.*|lightning_logs/.*\.(csv|yaml))"
)
_TIMING = re.compile(
    r"(?i)time|second|speed|throughput|elapsed|memory|(^|[/_])(eta|mem|mfu|\w?ps)$"
)


@dataclass(frozen=True)
class Results:
    files: Mapping[str, object]  # by path, something that is equal for equal content
    curve: Mapping[int, Mapping[str, str]]


@dataclass(frozen=True)
class Difference:
    step: int
    metric: str
    one: str | None
    other: str | None


def read_results(journal: Journal, ignored: Sequence[str]) -> Results:
    output, curves = journal.state().output, Curves(journal.store, journal.lineage())
    assert output
    listing = {
        e.path: e for e in transfer.read_listing(journal.store, output) if e.kind != "folder"
    }
    left_out = {path for glob in ignored for path in matching(glob, listing)}
    files = {
        path: _content(Path(journal.store.url), entry)
        for path, entry in listing.items()
        if path not in left_out and not _BOOKKEEPING.fullmatch(path)
    }
    curves.read()
    curve: dict[int, dict[str, str]] = {}
    for role in curves.roles:
        for row in curves.take(role):
            for name, value in row.metrics.items():
                if not _TIMING.search(name) and name not in ignored:
                    curve.setdefault(row.step, {})[f"{role} {name}".strip()] = json.dumps(value)
    return Results(files, curve)


def differing_files(one: Results, other: Results) -> list[str]:
    return sorted(p for p in {*one.files, *other.files} if one.files.get(p) != other.files.get(p))


def first_difference(one: Results, other: Results) -> Difference | None:
    for step in sorted({*one.curve, *other.curve}):
        ours, theirs = one.curve.get(step, {}), other.curve.get(step, {})
        for name in {**ours, **theirs}:
            if ours.get(name) != theirs.get(name):
                return Difference(step, name, ours.get(name), theirs.get(name))
    return None


def _content(store: Path, entry: Entry) -> object:
    """Of an archive of tensors, just those: its dates and its pickle's bytes may vary."""
    if entry.kind == "file" and holds_weights(entry.path) and not entry.path.endswith(".distcp"):
        # Weights in any other form are compared by their checksum.
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(store / entry.object) as archive:
            members = [m for m in archive.infolist() if re.search(r"/data/\d+$|\.npy$", m.filename)]
            if members:
                return sorted((member.CRC, member.file_size) for member in members)
    return entry.checksum or entry.target
