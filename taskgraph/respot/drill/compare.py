"""What a trial left, and where two trials differ."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from respot.base.metric_names import is_timing
from respot.drill.contents import contents_of
from respot.files.globs import matching
from respot.formats.checkpoints import holds_weights
from respot.formats.names import is_no_save, pattern_of
from respot.store.curve.rows import Curves
from respot.store.journal import Journal
from respot.store.transfers.listings import read_listing

# These tell how a model came about, which an interruption does change.
_BOOKKEEPING = re.compile(
    r"(.*/)?(trainer_state\.json|training_args\.bin|respot-\w+\.json|(all|train)_results\.json"
    r"|.*\.log|.*tfevents.*|wandb/.*|lightning_logs/.*\.(csv|yaml)|plugins/profile/.*"
    r"|version_\d+/(metrics\.csv|hparams\.yaml)|\.hydra/.*|(args|command)\.(ya?ml|json|txt)"
    r"|_CHECKPOINT_METADATA|commit_success\.txt|_sharding|array_metadatas/.*)"  # Orbax's
)
# These say how it was started, and a resume is started otherwise.
_SETTINGS = re.compile(
    r"(?i)(.*/)?[^/]*(config|args|param|setting|opts)[^/]*\.(ya?ml|toml|json|ini|cfg|txt)"
)
ELSEWHERE = "./"  # before a file in the command's own folder
# A run's folder is often named by when it began, so each attempt has another.
_MOMENT = re.compile(r"(?<!\d)20\d\d([-_]?\d\d){2}[-_T/ ]?\d\d([-_:]?\d\d){1,2}(?!\d)")


@dataclass(frozen=True)
class Results:
    files: Mapping[str, object]  # by path, something that is equal for equal content
    curve: Mapping[int, Mapping[str, str]]
    checksums: frozenset[str]
    has_saves: bool = False  # The files are the checkpoint folder's.


@dataclass(frozen=True)
class Difference:
    step: int
    metric: str
    one: str | None
    other: str | None


def read_results(
    journal: Journal, on_disk: Mapping[str, object], ignored: Sequence[str]
) -> Results:
    """`on_disk` has the files that a bare command left in its own folder."""
    output, curves = journal.state().output, Curves(journal.store, journal.lineage())
    assert output
    listing = {e.path: e for e in read_listing(journal.store, output) if e.kind != "folder"}
    left_out = {path for glob in ignored for path in matching(glob, listing)}
    kept = [e for p, e in listing.items() if p not in left_out and not _BOOKKEEPING.fullmatch(p)]
    contents = dict(contents_of(Path(journal.store.url), kept))
    files = {_MOMENT.sub("DATE", path): contents[path] for path in sorted(contents)}
    if stored := journal.state().work_files:
        own = [entry for entry in read_listing(journal.store, stored) if entry.kind != "folder"]
        on_disk = dict(contents_of(Path(journal.store.url), own))
    left_out = {path for glob in ignored for path in matching(glob, on_disk)}
    for path in sorted(on_disk.keys() - left_out):
        if not (_BOOKKEEPING.fullmatch(path) or is_no_save(path, is_text=not holds_weights(path))):
            files[ELSEWHERE + _MOMENT.sub("DATE", path)] = on_disk[path]
    curves.read()
    curve: dict[int, dict[str, str]] = {}
    for role in curves.roles:
        for row in curves.rows(role):
            for name, value in row.metrics.items():
                if not is_timing(name) and name not in ignored:
                    curve.setdefault(row.step, {})[f"{role} {name}".strip()] = json.dumps(value)
    checksums = frozenset(entry.checksum for entry in kept)
    return Results(files, curve, checksums, bool(journal.state().passes_on_saves))


def differing_files(one: Results, other: Results) -> list[str]:
    """A trainer that saves at a notice leaves one more save in `other`, which is no difference."""
    saves = set(map(pattern_of, one.files if one.has_saves else ()))
    paths = {*one.files, *(path for path in other.files if pattern_of(path) not in saves)}
    return sorted(path for path in paths if one.files.get(path) != other.files.get(path))


def is_settings(path: str) -> bool:
    return bool(_SETTINGS.fullmatch(path))


def first_difference(one: Results, other: Results) -> Difference | None:
    for step in sorted({*one.curve, *other.curve}):
        ours, theirs = one.curve.get(step, {}), other.curve.get(step, {})
        for name in {**ours, **theirs}:
            if ours.get(name) != theirs.get(name):
                return Difference(step, name, ours.get(name), theirs.get(name))
    return None
