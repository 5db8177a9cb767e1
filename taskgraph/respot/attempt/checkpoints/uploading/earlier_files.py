"""Earlier files that the store lacks never hold up a save. They follow it, in growing parts."""

from __future__ import annotations

from collections.abc import Callable, Collection

from respot.files.listing import Entry, Listing, folders_of, total_size
from respot.formats.names import Rank, rank_of

# Files this small go with the save: they take less time than a second commit would.
_SMALL, _SHARE_OF_SAVE, _COST_OF_A_FILE = 256 << 10, 50, 1000


def waiting(
    listing: Listing, can_wait: Collection[str], stored: Callable[[str], object]
) -> dict[str, list[Entry]]:
    """The files by the topmost path that has nothing else, as a save goes whole or not at all."""
    late = [entry for entry in listing if entry.path in can_wait and not stored(entry.path)]
    late = [entry for entry in late if rank_of(entry.path) is not Rank.BEST]
    paths = {entry.path for entry in late}
    busy = folders_of(
        e.path for e in listing if late and e.kind != "folder" and e.path not in paths
    )
    found: dict[str, list[Entry]] = {}
    for entry in late:
        top = min({entry.path, *folders_of([entry.path])} - busy, key=len)
        found.setdefault(top, []).append(entry)
    return found


def with_the_save(late: dict[str, list[Entry]], size: int) -> list[str]:
    """The smallest, as far as they cost next to nothing beside a save of that size."""
    return _within(
        late, sorted(late, key=lambda top: _cost(late[top])), _SMALL + size // _SHARE_OF_SAVE
    )


def next_part(late: dict[str, list[Entry]], size: int) -> list[str]:
    """The newest, up to about that size."""
    newest = sorted(late, key=lambda top: -max(entry.modified for entry in late[top]))
    return _within(late, newest, size) or newest[:1]


def _within(late: dict[str, list[Entry]], tops: list[str], room: int) -> list[str]:
    return [top for top in tops if (room := room - _cost(late[top])) >= 0]


def _cost(files: Listing) -> int:
    return total_size(files) + _COST_OF_A_FILE * len(files)
