"""What a checkpoint has in place of a file beside its save that changed before it was read."""

from __future__ import annotations

import os
from collections.abc import Callable

from respot.files.listing import Entry
from respot.files.reading import ChangedError
from respot.files.snapshot import shown
from respot.formats.names import is_temporary
from respot.formats.save import Save


def without_the_unreadable(
    save: Save, stored: Callable[[str], Entry | None], warn: Callable[[str], None]
) -> Callable[[Entry, ChangedError], Entry | None]:
    """It costs no save. What the trainer has rotated away or renamed meanwhile is no news."""

    def instead(entry: Entry, error: ChangedError) -> Entry | None:
        if entry.path in save.members:
            raise error
        earlier, snapshot = stored(entry.path), save.snapshot
        is_spent = is_temporary(entry.path) or entry.path not in snapshot.beside
        if not is_spent or os.path.lexists(snapshot.roots.locate(entry.path)):
            outcome = "has an earlier version of" if earlier else "lacks"
            warn(
                f"a checkpoint {outcome} {shown(entry.path)}: {error}. Write it only along with a "
                "save, or leave it out with `checkpoint.without`"
            )
        return earlier

    return instead
