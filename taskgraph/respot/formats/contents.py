"""What a checkpoint holds: a save, and nearly all else in the task's folders."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from respot.files.globs import matcher
from respot.files.listing import SAVE, Entry, Listing, is_under
from respot.files.reading import ChangedError
from respot.files.snapshot import OUTPUT, Snapshot, shown
from respot.formats import series
from respot.formats.checkpoints import AUTO, Format
from respot.formats.file_checks import pickle_in
from respot.formats.folder_scan import FolderScan
from respot.formats.folder_state import FolderState
from respot.formats.names import Counts, Place, place_of

_LARGEST_STATE = 4 << 20


@dataclass(frozen=True)
class Save:
    """A complete save, with the folders as they stood then."""

    name: str  # `{path}`
    members: frozenset[str]  # its own files
    snapshot: Snapshot
    written: float  # when the trainer finished it
    step: int | None = None
    is_label: bool = False  # The step was only read from a name.
    series: str = ""
    place: tuple[float, ...] | None = None  # in the series, where that is sure
    seconds: float = 0  # that the command took to write it
    format: Format = AUTO
    is_announced: bool = False
    warnings: Mapping[str, str] = field(default_factory=dict)  # by subject
    within: str = ""  # its own path, where `{path}` is a folder of several saves
    in_bucket: int = 0  # its size, where `{path}` is an address that the trainer has saved to

    def __str__(self) -> str:
        return self.within or self.name


class Contents(NamedTuple):
    listing: Listing
    earlier: dict[str, str]  # the saves that are left out, each with why
    unfinished: dict[str, str]  # likewise


def placed(save: Save, path: str) -> Save:
    """With its series, and a step for a label if nothing states one, from a path in it."""
    place = place_of(path)
    if save.step is not None:
        return replace(save, series=place.series if place else path, place=(save.step,))
    if not place:
        return replace(save, series=save.name)
    time, within = sure_time(place) or None, place.path * place.path.startswith(f"{save.name}/")
    save = replace(save, within=within)
    return replace(save, series=place.series, place=time, step=place.step, is_label=True)


def sure_time(place: Place) -> tuple[float, ...]:
    """Empty for a low bare number, which may be of slots that are used in turn."""
    return place.time if place.counts is Counts.SURELY or place.time > (10,) else ()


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


def restored_members(state: FolderState, name: str) -> frozenset[str]:
    """The files of the restored save. Respot 0.1.0 did not mark them."""
    files = [entry for entry in state.files.values() if entry.kind == "file"]
    marked = [entry for entry in files if entry.origin == SAVE]
    return frozenset(e.path for e in marked or files if marked or is_under(e.path, {name}))


def with_extra(last: Save, now: Snapshot, paths: set[str]) -> Save:
    """The last save with more files. The rest stays as it stood, to agree with its weights."""
    folders = {path.rpartition("/")[0] for path in paths}
    folders = {f for f in folders if f and not any(is_under(p, {f}) for p in last.members)}
    fresh = {p: e for p, e in now.files.items() if p in paths or is_under(p, folders)}
    files = {p: e for p, e in last.snapshot.files.items() if p in now.files or p in last.members}
    snapshot = Snapshot(
        now.roots,
        files | fresh,
        {**last.snapshot.copies, **{p: copy for p, copy in now.copies.items() if p in fresh}},
        {p: why for p, why in last.snapshot.unfinished.items() if p not in fresh},
    )
    return replace(last, snapshot=snapshot, warnings={})


def contents_of(save: Save, state: FolderState, companions: Sequence[str]) -> Contents:
    snapshot, is_named = save.snapshot, matcher(companions)
    own = [e for e in snapshot.files.values() if not e.path.startswith(f"{OUTPUT}/")]
    scan = FolderScan(snapshot.roots.checkpoints, own, save.format)
    recognised = {candidate.name for candidate in scan.candidates}
    found = series.series_in(own, recognised | {save.name} if save.is_announced else recognised)
    unfinished = {**snapshot.unfinished, **_later_saves(save, found, own)}
    unfinished = {path: why for path, why in unfinished.items() if not is_named(path)}
    listing = [e for e in snapshot.files.values() if not is_under(e.path, unfinished)]
    if unfinished:
        own = [entry for entry in own if not is_under(entry.path, unfinished)]
        found = series.series_in(own, recognised)
    read = _state_reader(state, snapshot)
    earlier = earlier_in(listing, found, save.members, save.format, recognised, is_named, read)
    kept = (entry for entry in listing if not is_under(entry.path, earlier))
    marked = (_marked(entry, entry.path in save.members) for entry in kept)
    return Contents(sorted(marked, key=lambda entry: entry.path.split("/")), earlier, unfinished)


def earlier_saves_in(
    state: FolderState, members: Collection[str], format: Format, companions: Sequence[str]
) -> dict[str, str]:
    """Those that a finished task does not pass on."""
    snapshot = Snapshot(state.roots, state.files, {}, {})
    own = [e for e in snapshot.files.values() if not e.path.startswith(f"{OUTPUT}/")]
    scan = FolderScan(snapshot.roots.checkpoints, own, format)
    # One that is not complete is passed on too, but replaces none.
    broken = {candidate.name for candidate in scan.candidates if scan.is_broken(candidate)}
    recognised = {candidate.name for candidate in scan.candidates}
    found = series.series_in((e for e in own if not is_under(e.path, broken)), recognised)
    read = _state_reader(state, snapshot)
    return earlier_in(own, found, members, format, recognised, matcher(companions), read)


def earlier_in(
    listing: Listing,
    found: dict[str, list[series.Unit]],
    members: Collection[str],
    format: Format,
    recognised: Collection[str],
    is_named: Callable[[str], bool],
    read: Callable[[Entry], bytes],
) -> dict[str, str]:
    earlier = series.earlier_saves(found, members, recognised)
    needed = set(recognised) if format.keeps_all else set()
    for unit in (unit for units in found.values() for unit in units):
        if unit.place.path in earlier and any(is_named(entry.path) for entry in unit.files):
            needed.add(unit.place.path)
    needed.update(series.referred_to(earlier.keys() - needed, listing, read))
    return {p: f"an earlier save than {later}" for p, later in earlier.items() if p not in needed}


def without_the_unreadable(
    save: Save, stored: Callable[[str], Entry | None], warn: Callable[[str], None]
) -> Callable[[Entry, ChangedError], Entry | None]:
    """What stands in for a file beside a save that changed before it was read. It costs no save."""

    def instead(entry: Entry, error: ChangedError) -> Entry | None:
        if entry.path in save.members:
            raise error
        earlier = stored(entry.path)
        outcome = "has an earlier version of" if earlier else "lacks"
        warn(
            f"a checkpoint {outcome} {shown(entry.path)}: {error}. Write it only along with a "
            "save, or leave it out with `checkpoint.without`"
        )
        return earlier

    return instead


def _marked(entry: Entry, is_member: bool) -> Entry:
    is_right = is_member == (entry.origin == SAVE)
    return entry if is_right else replace(entry, origin=SAVE if is_member else "")


def _later_saves(save: Save, found: dict[str, list[series.Unit]], own: Listing) -> dict[str, str]:
    """Those of its series that the trainer has begun since. They may be only empty folders yet."""
    ours = [u for u in found.get(save.series, ()) if any(e.path in save.members for e in u.files)]
    if not ours:
        return {}
    later = [
        unit.place.path
        for unit in found[save.series]
        if unit not in ours and unit.completed >= ours[-1].completed
        if series.follows(ours[-1], unit)
    ]
    filled = {unit.place.path for unit in found[save.series]}
    for folder in (entry.path for entry in own if entry.kind == "folder"):
        place = place_of(folder)
        if place and place.series == save.series and place.path == folder and folder not in filled:
            later += [folder] * (place.time > ours[-1].place.time)
    return dict.fromkeys(later, f"it was begun after {save}")


def _state_reader(state: FolderState, snapshot: Snapshot) -> Callable[[Entry], bytes]:
    return lambda entry: b"" if state.only_grows(entry.path) else _state_in(snapshot, entry)


def _state_in(snapshot: Snapshot, entry: Entry) -> bytes:
    if entry.size > _LARGEST_STATE:
        return pickle_in(snapshot.roots.locate(entry.path))
    try:
        return b"".join(snapshot.read(entry))
    except ChangedError:
        return b""
