"""What a checkpoint holds: the task's folders, whole, but for what `left_out` gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from respot.files.globs import matcher
from respot.files.listing import (
    EARLIER,
    GIVEN,
    NAMED,
    SAVE,
    Entry,
    Listing,
    folders_of,
    is_under,
    link_target,
)
from respot.files.snapshot import OUTPUT, Snapshot
from respot.formats.checkpoints import AUTO, Format
from respot.formats.folder_state import FolderState
from respot.formats.names import Rank, pattern_of, place_of, rank_of


@dataclass(frozen=True)
class Save:
    """A complete save, with the folders as they stood then."""

    name: str  # `{path}`
    members: frozenset[str]  # its own files
    snapshot: Snapshot
    written: float  # when the trainer finished it
    step: int | None = None
    is_label: bool = False  # The step was only read from a name.
    series: str = ""  # Steps compare only within one.
    place: tuple[int, ...] | None = None  # its step, or the counts in its name
    seconds: float = 0  # that the command took to write it
    format: Format = AUTO
    is_announced: bool = False
    warnings: Mapping[str, str] = field(default_factory=dict)  # by subject
    within: str = ""  # its own path, where `{path}` is a folder of several saves
    in_bucket: int = 0  # its size, where `{path}` is an address that the trainer has saved to
    # Other saves, as respot's own code in the trainer knows them.
    named: frozenset[str] = frozenset()  # The trainer still refers to them, as to its best.
    earlier: frozenset[str] = frozenset()  # It can begin to train without them.
    outdone: frozenset[str] = frozenset()  # Only respot wanted them.

    def __str__(self) -> str:
        return self.within or self.name


class Contents(NamedTuple):
    listing: Listing
    left_out: dict[str, str]  # each with why
    can_wait: frozenset[str]  # files that were there before, which need not hold up the save


def placed(save: Save, path: str) -> Save:
    """With its series, and a step for a label if nothing states one, from a path in it."""
    place = place_of(path) if save.step is None else None
    folder, slash, name = (place.path if place else path).rpartition("/")
    save = replace(save, series=folder + slash + pattern_of(name))
    if not place:
        return save if save.step is None else replace(save, place=(save.step,))
    within = place.path * place.path.startswith(f"{save.name}/")
    return replace(save, within=within, place=place.time or None, step=place.step, is_label=True)


def skipping(companions: Sequence[str], without: Sequence[str]) -> Callable[[str, bool], bool]:
    """What a scan of a task's folder passes over: respot's own, and what `without` names."""
    is_named, is_excluded = matcher(companions), matcher(without)

    def skip(path: str, is_folder: bool) -> bool:
        if path.startswith(".respot") or "/.respot-" in path or path == "lost+found":
            return True
        if is_folder and companions:  # `with` may name something in it.
            return False
        return is_excluded(path + "/" * is_folder) and not is_named(path)

    return skip


def with_extra(last: Save, now: Snapshot, paths: set[str]) -> Save:
    """The last save with more files. The rest stays as it stood, to agree with its weights."""
    folders = {path.rpartition("/")[0] for path in paths} - folders_of(last.members) - {"", OUTPUT}
    fresh = {p: e for p, e in now.files.items() if p in paths or is_under(p, folders)}
    old = last.snapshot
    files = {p: e for p, e in old.files.items() if p in now.files or p in last.members}
    copies = {**old.copies, **{p: copy for p, copy in now.copies.items() if p in fresh}}
    unfinished = {p: why for p, why in old.unfinished.items() if p not in fresh}
    snapshot = Snapshot(now.roots, files | fresh, copies, unfinished, old.beside.union(fresh))
    return replace(last, snapshot=snapshot, warnings={})


def begun_after(state: FolderState, moment: int) -> list[str]:
    """The folders that hold nothing as old as a save, which a format has shown to be complete."""
    new = [p for p in state.recent if state.files[p].kind == "folder" and not p.startswith(OUTPUT)]
    new = [path for path in new if state.files[path].modified > moment]
    old = folders_of(e.path for e in state.files.values() if new and e.modified <= moment)
    return [path for path in new if path not in old]


def contents_of(save: Save, companions: Sequence[str], newest_of: Sequence[str]) -> Contents:
    snapshot, is_named = save.snapshot, matcher(companions)
    reasons = {path: why for path, why in snapshot.unfinished.items() if not is_named(path)}
    whole = [entry for entry in snapshot.files.values() if not is_under(entry.path, reasons)]
    reasons |= left_out(whole, save, companions, newest_of)
    listing = [_marked(entry, save) for entry in whole if not is_under(entry.path, reasons)]
    needed = _needed(listing, save, companions) | snapshot.beside
    can_wait = frozenset(
        entry.path
        for entry in listing
        if entry.kind == "file" and rank_of(entry.path) is not Rank.BEST
        if entry.origin == EARLIER or not is_under(entry.path, needed)
    )
    return Contents(sorted(listing, key=lambda entry: entry.path.split("/")), reasons, can_wait)


def left_out(
    listing: Listing, save: Save | None, companions: Sequence[str], newest_of: Sequence[str]
) -> dict[str, str]:
    """respot's own older saves, and those that the user has named. Each comes with why."""
    reasons = dict.fromkeys(save.outdone if save else (), "an older save of respot's own")
    own = [e for e in listing if not e.path.startswith(OUTPUT) and not is_under(e.path, reasons)]
    for glob in newest_of:
        matches, newest = matcher([glob]), dict[str, int]()
        tops = {e.path for e in own if matches(e.path + "/" * (e.kind == "folder"))}
        for entry in (entry for entry in own if entry.kind == "file" and entry.path in tops):
            top = min((p for p in (entry.path, *folders_of([entry.path])) if p in tops), key=len)
            newest[top] = max(newest.get(top, 0), entry.modified)
        in_order = sorted(newest, key=lambda top: (newest[top], len(top), top))
        reasons |= dict.fromkeys(in_order[:-1], f"`newest_of` keeps {in_order[-1]}")
    while reasons:  # A save that stays may have links of its own.
        kept = [entry for entry in listing if not is_under(entry.path, reasons)]
        needed = _needed(kept, save, ()) | set(filter(matcher(companions), (e.path for e in own)))
        if not (spared := (needed | folders_of(needed)) & reasons.keys()):
            break
        reasons = {path: why for path, why in reasons.items() if path not in spared}
    return reasons


def _needed(listing: Listing, save: Save | None, companions: Sequence[str]) -> set[str]:
    """The save's own files, and what a link, the hook or `with` names."""
    targets = {link_target(entry) for entry in listing if entry.kind == "link"}
    named = filter(matcher(companions), (entry.path for entry in listing))
    return targets.union(named, *([save.members, save.named] if save else []))


def _marked(entry: Entry, save: Save) -> Entry:
    origin = SAVE if entry.path in save.members else GIVEN * (entry.origin == GIVEN)
    origin = origin or NAMED * is_under(entry.path, save.named)
    is_earlier = entry.origin == EARLIER or is_under(entry.path, save.earlier)
    origin = origin or EARLIER * (is_earlier and save.is_announced)
    return entry if origin == entry.origin else replace(entry, origin=origin)
