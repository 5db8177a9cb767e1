"""Why a resume is broken: by what was compared or, failing that, by the names in a checkpoint."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from respot.files.listing import Listing
from respot.formats.checkpoints import holds_weights
from respot.formats.file_checks import is_text, is_zip
from respot.formats.names import is_no_save
from respot.journal.records import Attempt
from respot.journal.resumes import START, witness_differences

Witness = Mapping[str, str]
_WEIGHTS = "model's state"
_MOST_READ = 16 << 20
_TORCH_RANDOM = 5056  # bytes in the state of its generator, whatever that is called
_OPTIMIZER = re.compile(rb"(?i)optim|opt_?state|momentum|exp_avg")
_RANDOM = re.compile(rb"(?i)(?<![a-z0-9+])p?rng|random_?state|MT19937|PCG64")
_PLACE = re.compile(rb"(?i)sampler|loader|iterator|position|data_?(iter|state)")


def checked(attempts: Sequence[Attempt]) -> list[str]:
    """The first difference of each kind that the attempts' own checks have found."""
    found: dict[str, str] = {}
    for one in (d for attempt in attempts for d in attempt.differences if d.what != START):
        found.setdefault(one.what.partition(" at ")[0], str(one))
    return list(found.values())


def traced(whole: Sequence[Witness], resumes: Sequence[Sequence[Witness]]) -> list[str]:
    """How a PyTorch script's first step after a resume differs from the one with its weights."""
    first, final = (whole[0], whole[-1]) if whole else ({}, {})
    unused = {name for name in first if "random" in name and first[name] == final.get(name)}
    whole = [{name: text for name, text in one.items() if name not in unused} for one in whole]
    for steps in filter(None, resumes):
        # A step that only makes room for a state may come before the loading.
        pairs = [
            (old, new)
            for new in steps[:2]
            for old in whole
            if old.get(_WEIGHTS) == new.get(_WEIGHTS)
        ]
        if not pairs:
            return ["the weights differ: they are those of no step of the undisturbed run"]
        last = next((new for old, new in pairs if old is not whole[0]), pairs[0][1])
        if found := min(
            (witness_differences(old, new) for old, new in pairs if new is last), key=len
        ):
            return list(map(str, found))
    return []


def lacking_in(store: Path, checkpoint: Listing) -> list[str]:
    """Nothing, if it has weights in a form that does not show what is in them."""
    texts = []
    for entry in (entry for entry in checkpoint if entry.kind == "file"):
        file = store / entry.object
        texts.append(entry.path.encode(errors="replace"))
        if is_zip(file):
            try:
                texts += _names_in(file)
            except zipfile.BadZipFile:
                return []
        elif is_text(file) and not is_no_save(entry.path, is_text=True):
            with file.open("rb") as text:
                texts.append(text.read(_MOST_READ))
        elif holds_weights(entry.path):
            return []

    def has(kind: re.Pattern[bytes]) -> bool:
        return any(map(kind.search, texts))

    lacking = [] if has(_OPTIMIZER) else ["an optimizer's state"]
    if not has(_RANDOM):  # With one, the step alone may give the place.
        lacking += ["a random state"] + ["a place in the data"] * (not has(_PLACE))
    return lacking if texts else []


def _names_in(file: Path | IO[bytes]) -> Iterator[bytes]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            yield b"rng" if member.file_size == _TORCH_RANDOM else member.filename.encode()
            if member.filename.endswith((".pkl", ".json")):
                with archive.open(member) as inner:
                    yield inner.read(_MOST_READ)
            elif member.filename.endswith((".pt", ".pth")):
                with archive.open(member) as inner:
                    yield from _names_in(inner)
