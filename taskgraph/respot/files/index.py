"""A folder's listing, kept current at a cost that follows its changes and not its size."""

from __future__ import annotations

import ctypes
import logging
import os
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import inotify_simple
from inotify_simple import INotify, flags

from respot.files.listing import Entry, is_under, scan

_OF_NAMES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_OF_ITSELF = flags.DELETE_SELF | flags.MOVE_SELF
_MASK = _OF_NAMES | _OF_ITSELF | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
# The least pause between two scans of everything, and how many times a scan's cost it is.
# inotify misses what other machines write to a shared disk, so there are scans beside it too.
_WITH_INOTIFY, _WITHOUT = (1.0, 200), (0.1, 60)
_CHEAP = 0.1
_log = logging.getLogger(__name__)
inotify_simple._libc = ctypes.CDLL(None, use_errno=True)  # It would run ldconfig to find that.

Changes = dict[str, Entry | None]  # None for what has gone


class FolderIndex:
    def __init__(self, root: Path, skip: Callable[[str, bool], bool]) -> None:
        self.entries: dict[str, Entry] = {}
        self.unreadable: set[str] = set()
        self._root, self._skip = root, skip
        self._inotify: INotify | None = None
        self._watched: dict[int, str] = {}
        self._is_covered = False
        self._scanned = self._cost = 0.0
        try:
            self._inotify = INotify() if sys.platform == "linux" else None
        except OSError as error:
            _log.debug("no inotify, so %s is scanned: %s", root, error)

    @property
    def descriptors(self) -> list[int]:
        return [self._inotify.fileno()] if self._inotify else []

    def refresh(self, also: Collection[str] = (), *, thorough: bool = False) -> Changes:
        """What has changed since the last call. `thorough` is for when a miss would matter."""
        dirty, touched = self._events()
        least, factor = _WITH_INOTIFY if self._is_covered else _WITHOUT
        is_due = time.monotonic() - self._scanned >= max(least, factor * self._cost)
        needs_scan = thorough and (not self._is_covered or self._cost < _CHEAP)
        if "" in dirty or "." in also or is_due or needs_scan:
            return self.rescan()
        if not (dirty := dirty.union(also)) and not touched:
            return {}
        tops = {path for path in dirty if not is_under(path.rpartition("/")[0], dirty)}
        old = tops & self.entries.keys()
        if folders := {path for path in old if self.entries[path].kind == "folder"}:
            old.update(path for path in self.entries if is_under(path, folders))
        found = self._scan(tops)
        if others := self._other_names(old, found):
            old, found = old | others, found | self._scan(others)
        for path in touched - found.keys() - old:  # A folder's time counts for some trainers.
            with suppress(KeyError, OSError):  # It is the root, or has gone.
                modified = os.stat(self._root / path).st_mtime_ns
                found[path] = replace(self.entries[path], modified=modified)
        return self._update(old, found)

    def rescan(self) -> Changes:
        began, self._is_covered = time.monotonic(), self._inotify is not None
        self._watch("")
        changes = self._update(set(self.entries), self._scan(None))
        self._scanned = time.monotonic()
        self._cost = self._scanned - began
        return changes

    def unwatch(self) -> None:
        """The kernel takes milliseconds to drop watches. Otherwise the exit would wait for that."""
        self._is_covered = False
        while self._inotify and self._watched:
            with suppress(OSError):  # It has gone with its folder.
                self._inotify.rm_watch(self._watched.popitem()[0])

    def _events(self) -> tuple[set[str], set[str]]:
        """The paths to list again, and the folders whose own time may have moved."""
        dirty, touched = set[str](), set[str]()
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            folder = self._watched.get(event.wd)
            if event.mask & flags.Q_OVERFLOW or (folder == "" and event.mask & _OF_ITSELF):
                dirty.add("")
            elif event.mask & flags.IGNORED:
                self._watched.pop(event.wd, None)
            elif folder is not None and event.name:
                path = os.path.join(folder, event.name)
                is_renamed = event.mask & _OF_NAMES
                (dirty if is_renamed or not event.mask & flags.ISDIR else touched).add(path)
                touched.update([folder] if is_renamed else ())
        return dirty, touched

    def _other_names(self, old: set[str], found: dict[str, Entry]) -> set[str]:
        """inotify tells of a hard-linked file only under the name that was used."""
        changed = [*(self.entries[path] for path in old), *found.values()]
        inodes = {e.stamp[0] for e in changed if e.kind == "file" and e.stamp[3] > 1}
        if not inodes:
            return set()
        files = (entry for entry in self.entries.values() if entry.kind == "file")
        return {entry.path for entry in files if entry.stamp[0] in inodes} - old

    def _scan(self, paths: Collection[str] | None) -> dict[str, Entry]:
        try:
            listing = scan(self._root, paths, self._skip, entering=self._watch)
        except (FileNotFoundError, NotADirectoryError):  # Trainers delete and remake their folder.
            return {}
        return {entry.path: entry for entry in listing}

    def _watch(self, folder: str) -> None:
        try:
            if self._inotify:
                self._watched[self._inotify.add_watch(self._root / folder, _MASK)] = folder
        except PermissionError:
            self.unreadable.add(folder)
        except OSError as error:
            if not folder or not isinstance(error, FileNotFoundError):
                self._is_covered = False

    def _update(self, old: set[str], found: dict[str, Entry]) -> Changes:
        changes: Changes = dict.fromkeys(old - found.keys())
        for path in changes:
            del self.entries[path]
        fresh = {path: entry for path, entry in found.items() if entry != self.entries.get(path)}
        self.entries |= fresh
        return changes | fresh
