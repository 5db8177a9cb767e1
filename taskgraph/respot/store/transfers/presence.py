"""Whether stored files are still there. A bucket's lifecycle rule deletes them unasked."""

from __future__ import annotations

import re
from contextlib import closing

from respot.base.parallel import in_parallel
from respot.files.listing import Entry, Listing
from respot.journal.records import FileSet
from respot.store.api import Object, Store
from respot.store.rereading import DamagedError, reread
from respot.store.transfers.listings import read_listing

_FILE_SET = re.compile(r".*?/attempts/\d+/(output|checkpoints/\d+)(?=/)|.*(?=/)", re.DOTALL)


def what_has_gone(store: Store, file_set: FileSet) -> str:
    """One of its files, if any. One bad answer must not cost a task's work, so it reads again."""
    try:
        listing = [entry for entry in read_listing(store, file_set) if entry.object]
    except DamagedError:
        return "its listing"
    present = listed_sizes(store, listing)
    unlisted = (entry for entry in listing if entry.object not in present)
    return next((entry.path for entry in unlisted if _is_missing(store, entry)), "")


def listed_sizes(store: Store, listing: Listing) -> dict[str, int]:
    """Of the objects that the store lists where these files should be: in several checkpoints."""
    prefixes = {found[0] for entry in listing if (found := _FILE_SET.match(entry.object))}
    return {one.path: one.size for found in in_parallel(store.walk, prefixes) for one in found}


def _is_missing(store: Store, entry: Entry) -> bool:
    def read() -> None:
        try:
            with closing(store.fetch(Object(entry.object, entry.size))) as pieces:
                next(pieces, None)
        except FileNotFoundError:
            raise DamagedError(f"{store.url}/{entry.object} is missing", entry.object) from None

    try:
        reread(store, read)
    except DamagedError:
        return True
    return False
