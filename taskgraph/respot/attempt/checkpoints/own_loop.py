"""The checkpoints that `task.checkpoint` makes. These are respot's to tidy up."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from respot.attempt.checkpoints.source import Save
from respot.base import folders
from respot.files.listing import Entry, Listing, is_under, scan
from respot.formats.folder_scan import companions_by_glob
from respot.formats.ignored_names import is_noise
from respot.journal.records import State
from respot.settings.exec import ExecSettings
from respot.trainer import channel


class OwnLoopSource:
    def __init__(
        self,
        root: Path,
        options: ExecSettings,
        state: State,
        offer: Callable[[Save], None],
        sending: Callable[[], str],
    ) -> None:
        """`sending` gives the name of the checkpoint that is being uploaded."""
        self.tidies = True
        self._root, self._companions, self._keep = root, options.companions, options.keep
        self._offer, self._sending = offer, sending
        kept = (checkpoint.name for checkpoint in state.checkpoints)
        self._local = [name for name in kept if channel.checkpoint_step(name) is not None]
        self._offered: Listing = ()

    def saved(self, step: int, seconds: float) -> None:
        name = channel.checkpoint_name(step)
        listing = self._scan(name)
        # Each rank reports it. Two scans differ only if the step is being saved again, and then
        # another event follows.
        if listing and listing != self._offered and listing == self._scan(name):
            self._offered = listing
            self._offer(Save(name, step, listing, seconds, is_settled=True, is_everywhere=True))
        self._local = [*(other for other in self._local if other != name), name]
        for old in self._local[: -self._keep] if self.tidies else ():
            if old != self._sending():
                self._local.remove(old)
                with suppress(OSError):
                    folders.remove(self._root / old)

    def older_checkpoints(self) -> set[str]:
        """The names of all but the newest."""
        names = (
            name for name in os.listdir(self._root) if channel.checkpoint_step(name) is not None
        )
        return set(names) - set(self._local[-1:])

    def _scan(self, name: str) -> list[Entry]:
        paths = {name}
        if self._companions:
            paths |= companions_by_glob(scan(self._root, skip=is_noise), self._companions)
        tops = (path for path in paths if not is_under(os.path.dirname(path), paths))
        return scan(self._root, tops)
