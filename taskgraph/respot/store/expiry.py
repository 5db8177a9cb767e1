"""Whether stored files are still there. A bucket's lifecycle rule deletes them unasked."""

from __future__ import annotations

import re
from contextlib import closing

from respot.files.listing import Entry
from respot.journal.records import FileSet
from respot.store import transfer
from respot.store.api import Object, Store
from respot.store.rereading import DamagedError, reread

_FILE_SET = re.compile(r".*?/attempts/\d+/(output|checkpoints/\d+)(?=/)|.*(?=/)", re.DOTALL)


def what_has_gone(store: Store, file_set: FileSet) -> str:
    """One of its files, if any. One bad answer must not cost a task's work, so it reads again."""
    try:
        listing = [entry for entry in transfer.read_listing(store, file_set) if entry.object]
    except DamagedError:
        return "its listing"
    # It may share files with checkpoints.
    prefixes = {found[0] for entry in listing if (found := _FILE_SET.match(entry.object))}
    present = {found.path for prefix in prefixes for found in store.walk(prefix)}
    unlisted = (entry for entry in listing if entry.object not in present)
    return next((entry.path for entry in unlisted if _is_missing(store, entry)), "")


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
