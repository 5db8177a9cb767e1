"""The lines that differ between the code of two keys."""

import difflib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from respot.store.catalog.descriptions import read_description
from respot.store.inputs import project_copy, read_files
from respot.store.journal import Journal

_LARGEST = 1 << 20


def changed_lines(journals: Sequence[Journal]) -> dict[str, str]:
    """By path, a unified diff of each changed file that counts in either key, or that one read."""
    store, codes = journals[0].store, [project_copy.code_of(journal) for journal in journals]
    listings = [project_copy.code_listing(store, code) if code else None for code in codes]
    if None in listings:
        return {}
    used: set[str] = set()
    for journal in journals:
        description = read_description(store, journal.key)
        used.update(read_files.get(store, journal.state()))
        if description:
            used.update(description.recipe["code"])
    one, other = ({(e.path, e.checksum) for e in own or () if e.path in used} for own in listings)
    if not (paths := sorted({path for path, _ in one ^ other})):
        return {}
    with tempfile.TemporaryDirectory() as top:
        for journal, code, listing in zip(journals, codes, listings, strict=True):
            wanted = [entry for entry in listing or () if entry.path in paths and entry.checksum]
            project_copy.get_code(store, code, wanted, Path(top, journal.key))
        return {path: _diff(Path(top), [f"{j.key}/{path}" for j in journals]) for path in paths}


def _diff(top: Path, names: Sequence[str]) -> str:
    before, after = ((top / n).read_bytes() if (top / n).is_file() else b"" for n in names)
    if max(len(before), len(after)) > _LARGEST or b"\0" in before + after:
        return f"{names[0]} and {names[1]} differ"
    one, other = (data.decode(errors="replace").split("\n") for data in (before, after))
    return "\n".join(difflib.unified_diff(one, other, names[0], names[1], lineterm=""))
