"""Whether any process on this machine reads any of some files, before it writes over them."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable
from pathlib import Path

from inotify_simple import INotify, flags

_READ = flags.ACCESS | flags.CLOSE_NOWRITE | flags.Q_OVERFLOW
_WRITTEN = flags.MODIFY | flags.CREATE | flags.MOVED_TO
_log = logging.getLogger(__name__)


class Openings:
    def __init__(self, files: Iterable[Path], folders: Iterable[Path]) -> None:
        self.is_read = False
        self.has_writer = False  # On a shared disk, what other machines do cannot be seen.
        self._open, self._written = set[int](), set[int]()
        self._inotify: INotify | None = None
        try:
            if sys.platform == "linux":
                self._inotify = inotify = INotify()
                for file in files:
                    inotify.add_watch(file, flags.OPEN | flags.MODIFY | _READ & ~flags.Q_OVERFLOW)
                for folder in folders:
                    inotify.add_watch(folder, flags.CREATE | flags.MOVED_TO)
        except OSError as error:
            _log.debug("cannot tell whether the checkpoint is read: %s", error)
            self.close()

    @property
    def is_unread(self) -> bool:
        return bool(self._inotify) and not (self._open or self.is_read)

    def poll(self) -> None:
        if not self._inotify:
            return
        before = set(self._open)
        for event in self._inotify.read(timeout=0):
            if event.mask & _WRITTEN:
                self.has_writer = True
                self._written.add(event.wd)
                self._open.discard(event.wd)
            elif event.wd not in self._written and event.mask & (_READ | flags.OPEN):
                self._open.add(event.wd)
                self.is_read |= bool(event.mask & _READ)
        if self.is_read or before & self._open:  # A file that is mapped shows only its opening.
            self.is_read = True
            self.close()

    def close(self) -> None:
        if inotify := self._inotify:
            self._inotify = None
            inotify.close()
