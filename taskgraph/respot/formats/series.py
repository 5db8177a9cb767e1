"""Earlier saves: the one thing that a checkpoint leaves out of a folder by evidence."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from respot.files.listing import Entry, Listing, is_under, link_target
from respot.formats import names
from respot.formats.checkpoints import holds_weights
from respot.formats.names import Counts, Place

# Files whose numbers run 0, 1, 2 may be parts of one save. Saves have a pause between them.
_PAUSE = 0.25
_SLOWEST_DISK = 50e6  # bytes a second
_MOST_READ = 100


@dataclass
class Unit:
    """One save of a series."""

    place: Place
    files: list[Entry] = field(default_factory=list)

    @property
    def completed(self) -> int:
        return max(entry.modified for entry in self.files)


def series_in(listing: Iterable[Entry], recognised: Collection[str] = ()) -> dict[str, list[Unit]]:
    """Each series' units, in the order of their completion. A format knows the `recognised`."""
    units: dict[str, Unit] = {}
    for entry in listing:
        if entry.kind == "file" and (place := names.place_of(entry.path)):
            if place.path in recognised:
                place = place._replace(counts=Counts.SURELY)
            units.setdefault(place.path, Unit(place)).files.append(entry)
    found = defaultdict(list)
    for unit in sorted(units.values(), key=lambda unit: (unit.completed, unit.place.time)):
        found[unit.place.series].append(unit)
    return found


def follows(earlier: Unit, later: Unit) -> bool:
    """Whether two siblings are saves one after the other, and not the parts of one."""
    if later.place.time <= earlier.place.time:
        return False
    if later.place.counts is Counts.SURELY:
        return True
    stride = later.place.time[0] - earlier.place.time[0]
    first = min(later.files, key=lambda entry: entry.modified)
    pause = (first.modified - earlier.completed) / 1e9
    return stride >= 10 or pause >= _PAUSE + first.size / _SLOWEST_DISK


def earlier_saves(
    series: dict[str, list[Unit]], members: Collection[str], recognised: Collection[str]
) -> dict[str, str]:
    """The path of each, with that of a later save. `members` are the newest save's files."""
    earlier: dict[str, str] = {}
    for units in series.values():
        if _is_of_saves(units, members, recognised):
            later: list[Unit] = []  # the nearest first
            for unit in reversed(units):
                successor = next((u for u in later if u.place.time > unit.place.time), None)
                if successor and (follows(unit, successor) or successor.place.path in earlier):
                    earlier[unit.place.path] = earlier.get(*[successor.place.path] * 2)
                later.insert(0, unit)
    # Where one series of a pair lags, its newest still needs its partner in the other.
    units = [unit for found in series.values() for unit in found]
    newest = {_moment(u) for u in units if u.place.path not in earlier and _is_saved(u)}
    for unit in units:
        if _moment(unit) in newest or any(entry.path in members for entry in unit.files):
            earlier.pop(unit.place.path, None)
    return earlier


def referred_to(
    earlier: Collection[str], listing: Listing, read: Callable[[Entry], bytes]
) -> set[str]:
    """The earlier saves that a link or the trainer's state names."""
    rest = [entry for entry in listing if not is_under(entry.path, earlier)] if earlier else []
    found: set[str] = set()
    for link in (entry for entry in rest if entry.kind == "link"):
        found.update(path for path in earlier if is_under(link_target(link), {path}))
    by_name = defaultdict(list)
    for path in earlier:
        by_name[path.rpartition("/")[2].encode(errors="surrogateescape")].append(path)
    # A name that is only a number is known by the slash or the quotes around it.
    either = b"|".join(
        rb"(?<=[/\"'])%s(?=[/\"'])" % name if name.isdigit() else re.escape(name)
        for name in sorted(by_name, key=len, reverse=True)
    )
    mention = re.compile(rb"(?<![-_])(?:%s)(?!\d)" % either)
    states = (e for e in rest if e.kind == "file" and not names.is_no_save(e.path, is_text=False))
    for entry in sorted(states, key=lambda entry: -entry.modified)[:_MOST_READ]:
        content = b"" if names.is_log(entry.path) else read(entry)
        if not any(name in content for name in by_name):  # far faster than the pattern
            continue
        for name in set(mention.findall(content)):
            beside = [p for p in by_name[name] if is_under(entry.path, {p.rpartition("/")[0]})]
            found.update(beside or by_name[name])
    return found


def _is_of_saves(units: list[Unit], members: Collection[str], recognised: Collection[str]) -> bool:
    newest = units[-1]
    if newest.place.path in recognised:
        return True
    is_current = any(entry.path in members for entry in newest.files)
    if not (_is_saved(newest) or (is_current and _may_be_replaced(newest))):
        return False
    if newest.place.counts is Counts.MAYBE:
        times = sorted(unit.place.time[0] for unit in units)
        strides = [later - earlier for earlier, later in itertools.pairwise(times)]
        return len(strides) > 1 and min(strides) >= 10 and strides.count(strides[0]) > 1
    # A numbered folder with a log of its own is a run.
    has_log = any(names.is_log(entry.path) for entry in newest.files)
    return newest.place.counts is Counts.SURELY or not has_log


def _may_be_replaced(unit: Unit) -> bool:
    paths = (entry.path for entry in unit.files)
    return any(names.may_be_replaced(p) and not names.is_no_save(p, is_text=False) for p in paths)


def _is_saved(unit: Unit) -> bool:
    return any(holds_weights(e.path) and names.may_be_replaced(e.path) for e in unit.files)


def _moment(unit: Unit) -> tuple[str, tuple[float, ...]]:
    return unit.place.path.rpartition("/")[0], unit.place.time
