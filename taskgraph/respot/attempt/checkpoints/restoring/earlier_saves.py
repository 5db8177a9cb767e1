"""Earlier saves, which come behind the command's start where a hook can wait for them."""

from __future__ import annotations

import logging
import os
import shutil
import threading
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from respot.attempt.context import Context
from respot.attempt.notices import NoticedError
from respot.base import folders
from respot.base.errors import RespotError, StoreUnavailableError, explain, name_some
from respot.files.contents import Globs, Others, left_out
from respot.files.listing import (
    EARLIER,
    NAMED,
    SAVE,
    Entry,
    Listing,
    folders_of,
    is_under,
    total_size,
)
from respot.files.snapshot import OUTPUT
from respot.formats.names import pattern_of
from respot.journal.records import Checkpoint
from respot.store.transfers import fetching
from respot.store.transfers.progress import Meter
from respot.trainer import channel

_log = logging.getLogger(__name__)


def newest_only(listing: list[Entry], checkpoint: Checkpoint, globs: Globs) -> list[Entry]:
    """`newest_of` may have been added since the checkpoint was stored."""
    if not globs.newest_of:
        return listing
    needed = {entry.path for entry in listing if entry.origin in (SAVE, NAMED)}
    reasons = left_out(listing, frozenset({checkpoint.name, *needed}), Others(), globs)
    return [entry for entry in listing if not is_under(entry.path, reasons)]


def late_part(listing: Listing, root: Path, kept: Collection[str]) -> list[Entry]:
    """The saves that a hook has said so of, unless the disk has some of one already."""
    paths = {entry.path for entry in listing if entry.origin == EARLIER}
    others = folders_of(e.path for e in listing if e.path not in paths or e.path in kept)
    tops = {top for top in _tops(paths) - others - {*kept} if not os.path.lexists(root / top)}
    return [entry for entry in listing if is_under(entry.path, tops)]


def _tops(paths: set[str]) -> set[str]:
    return {path for path in paths if os.path.dirname(path) not in paths}


def newest_of_globs(listing: Listing) -> list[str]:
    """Globs that would leave most of a checkpoint out, going by names like those of its save."""
    members = {entry.path for entry in listing if entry.origin == SAVE}
    around = folders_of(members)
    globs = {pattern_of(path) for path in members | around}
    sizes: Counter[str] = Counter()
    for entry in (e for e in listing if e.path not in members and not e.path.startswith(OUTPUT)):
        ways = {entry.path, *folders_of([entry.path])} - around
        if (pattern := pattern_of(min(ways, key=len, default=""))) in globs:
            sizes[pattern.replace("#", "*")] += entry.size
    return sorted(sizes) if 2 * sizes.total() > total_size(listing) else []


class LateFetch:
    """While it runs, the channel has a file by which a hook knows to wait."""

    def __init__(self, context: Context, listing: Listing, root: Path, staging: Path) -> None:
        self.listing = listing
        self._context, self._root, self._staging = context, root, staging
        self._error: RespotError | None = None
        self._is_stopped = self._is_back = False
        self._sign = context.scratch / channel.FETCHING
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._sign.touch()
        self._thread.start()

    def check(self) -> None:
        """Raise if the saves cannot come. The script would go on as if they had never been."""
        if self._error:
            raise self._error

    def close(self, *, is_needed: bool) -> bool:
        """Whether they are back. Unless they are needed, it does not wait for that."""
        self._is_stopped = not is_needed
        self._thread.join(None if is_needed else 0.1)
        if is_needed:
            self.check()
        return self._is_back

    def _run(self) -> None:
        context, tops = self._context, sorted(_tops({entry.path for entry in self.listing}))
        size, step = total_size(self.listing), context.retry_store.step
        meter = Meter("restoring the earlier saves", size, context.console.say, self._heed)
        try:
            fetching.download(context.claim.store, self.listing, self._staging, meter, step)
            for top in tops:
                if not os.path.lexists(target := self._root / top):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(self._staging / top, target)
            self._is_back = True
            self._sign.unlink(missing_ok=True)
            _log.debug("the earlier saves are back")
        except NoticedError:  # The next checkpoint refers to them where they are.
            pass
        except (RespotError, OSError) as error:
            kind = type(error) if type(error) is StoreUnavailableError else RespotError
            self._error = kind(f"cannot restore {name_some(tops)}: {explain(error)}")
        finally:
            folders.remove(self._staging)

    def _heed(self) -> None:
        if self._is_stopped or self._context.notices.received:
            raise NoticedError
