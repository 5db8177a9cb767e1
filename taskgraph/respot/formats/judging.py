"""What a format, and the files' own bytes, say of files that were written together."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from respot.files.folder_state import FolderState
from respot.files.globs import matcher
from respot.files.listing import Entry
from respot.formats.checkpoints import AUTO, Format, holds_weights
from respot.formats.file_checks import is_complete_file
from respot.formats.folder_scan import FolderScan
from respot.formats.names import Rank, has_parts, pattern_of, place_of, rank_of, resume_path

_NO_OPTIMIZER = "checkpoints have no optimizer state, so a resume will differ"


class Judgement(NamedTuple):
    lack: str = ""  # why it is not complete
    name: str = ""  # `{path}`
    main: str = ""  # the path that its label is read from
    members: Collection[str] = ()
    format: Format = AUTO  # the one that knows it
    step: int | None = None
    is_checked: bool = False  # Each of its files reads to its end.
    has_stragglers: bool = False
    warnings: Mapping[str, str] = {}  # by subject
    later: Collection[str] = ()  # saves that have been begun since

    @property
    def is_whole(self) -> bool:
        """Whether a format vouches for all of the save."""
        return self.format.is_whole


def cut_short(state: FolderState, members: Collection[str]) -> dict[str, str]:
    """The new files beside a save whose own bytes show that they are still being written."""

    def is_cut(path: str, entry: Entry) -> bool:
        if entry.kind != "file" or state.only_grows(path) or path.endswith(".json"):
            return False  # JSON may be a log, with an object a line.
        is_emptied = path in state.emptied and holds_weights(path)
        return is_emptied or is_complete_file(state.roots.locate(path)) is False

    others = {path: state.files[path] for path in state.recent if path not in members}
    current = (p for p, entry in others.items() if (state.pins or {}).get(p, entry) == entry)
    return {path: "it is cut short" for path in current if is_cut(path, others[path])}


def around(state: FolderState, members: Collection[str]) -> list[Entry]:
    """What a format needs to see. What changes at every step would only mislead it."""
    tops = {path.partition("/")[0] for path in (*members, *state.recent)}
    return [
        entry
        for path, entry in state.files.items()
        if "/" not in path or path.partition("/")[0] in tops
        if path in members or not (state.recent[path] > 2 or state.only_grows(path))
        if not path.startswith(".respot")
    ]


def judge(
    state: FolderState, members: Collection[str], format: Format, companions: Sequence[str]
) -> Judgement:
    root, main = state.roots.checkpoints, _main([state.files[path] for path in members])
    found = Judgement("", resume_path(main, list(members)), main, members)
    if format is not AUTO:
        found = _by_format(FolderScan(root, around(state, members), format), found, format)
    checks = {path: is_complete_file(root / path) for path in found.members if path in members}
    for path in sorted(found.members):
        is_empty = not state.files[path].size and (len(found.members) == 1 or holds_weights(path))
        if path in state.emptied or (is_empty and found.format is AUTO):
            return found._replace(lack=f"{path} is empty")
        if checks.get(path) is False and (found.format is AUTO or not path.endswith(".json")):
            return found._replace(lack=f"{path} is cut short")
    for glob in companions:
        if not any(map(matcher([glob]), state.files)):
            return found._replace(lack=found.lack or f"there is no {glob}, which `with` names")
    return found._replace(is_checked=all(checks.values()))


def _by_format(scan: FolderScan, found: Judgement, format: Format) -> Judgement:
    written = found.members
    touched = [c for c in scan.candidates if any(entry.path in written for entry in c.members)]
    touched += [c for c in scan.candidates if scan.pointer(c.name) in written and not scan.lack(c)]
    if not touched:
        return found
    touched.sort(
        key=lambda c: (rank_of(c.name) is not Rank.BEST, max(e.modified for e in c.members))
    )
    later = list[str]()
    if format.is_whole:  # The newest that it vouches for, though the next may have begun.
        at = max((n for n, c in enumerate(touched) if not scan.lack(c)), default=len(touched) - 1)
        touched, later = [touched[at]], [candidate.name for candidate in touched[at + 1 :]]
        written = [path for path in written if path == scan.pointer(touched[0].name)]
    name, lack = touched[-1].name, next(filter(None, map(scan.lack, touched)), "")
    members = {*written, *(entry.path for candidate in touched for entry in candidate.members)}
    folders = [c.name for c in touched if c.name not in members and c.name != "."]
    if len(folders) > 1 and (shared := os.path.commonpath(folders)):
        name = shared
    warnings = {"optimizer": _NO_OPTIMIZER} if scan.lacks_optimizer(name) else {}
    more = scan.has_stragglers(name), warnings, later
    return Judgement(lack, name, name, members, format, scan.step(name), False, *more)


def _main(members: Sequence[Entry]) -> str:
    """The newest of those most like a model. Of its namesakes from other ranks, the first."""

    def likeness(entry: Entry) -> tuple[bool, Rank, bool, int, str]:
        rank, is_weights = rank_of(entry.path), holds_weights(entry.path)
        is_no_pointer = rank > Rank.BEST and (is_weights or place_of(entry.path) is not None)
        return is_no_pointer, rank, is_weights, entry.modified, entry.path

    best = max(members, key=likeness).path
    alike = (entry.path for entry in members if pattern_of(entry.path) == pattern_of(best))
    return min(alike) if has_parts(best) else best
