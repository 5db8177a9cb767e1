"""What respot would make of a folder that a trainer has left, by replaying its files' times."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from respot.files.contents import Contents, Globs, skipping
from respot.files.folder_state import FolderState
from respot.files.listing import Entry, scan
from respot.files.snapshot import Roots
from respot.formats.checkpoints import Format
from respot.formats.finder import SaveFinder
from respot.formats.names import is_log
from respot.formats.save import Save

_REPLAYED = 3000  # Older files count as there from the start.
_TICK = 10**8


class Explanation(NamedTuple):
    save: Save | None
    contents: Contents | None
    without: list[str]
    later: list[str]  # written after the save, so the next one would bring them
    problem: str  # with the newest files, if they are no save


def explain(root: Path, format: Format, globs: Globs, without: Sequence[str]) -> Explanation:
    is_skipped, left_out = skipping(globs.companions, without), []

    def skip(path: str, is_folder: bool) -> bool:
        if found := is_skipped(path, is_folder):
            left_out.append(path)
        return found

    listing = sorted(scan(root, skip=skip, entering=lambda path: None), key=_age)
    state = FolderState(Roots(root), listing[:-_REPLAYED], None, is_log)
    finder, save, now = SaveFinder(state, format, globs.companions, tuple), None, 0.0
    for tick, entries in itertools.groupby(listing[-_REPLAYED:], lambda e: _age(e) // _TICK):
        now = tick * _TICK / 1e9
        save = finder.look(now) or save
        finder.observe({entry.path: entry for entry in entries}, now)
        save = finder.look(now) or save
    save = finder.finish(now, clean_exit=True, finished=False) or save
    stuck = finder.stuck()
    problem = f"{stuck[0]}: {finder.lack}" if stuck else ""
    named = sorted({path for path in left_out if not path.startswith(".respot")})
    later = [
        e.path
        for e in listing
        if e.kind != "folder" and not (save and e.path in save.snapshot.files)
    ]
    return Explanation(save, save and save.contents(globs), named, later, problem)


def _age(entry: Entry) -> int:
    """Links and folders count as there from the start."""
    return entry.modified if entry.kind == "file" else 0
