"""What a task's folders hold, and what its command has done to them since its last save."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from respot.base.debug import best_effort
from respot.files.listing import Entry, folders_of, is_under, stamp_of
from respot.files.reading import ChangedError
from respot.files.snapshot import IN_MEMORY, OUTPUT, Copy, Roots, Snapshot, copy_of, start_of

# Bounds on the copies that one save makes of the files around it.
MOST_COPIES, _MOST_ON_DISK = 200, 32
_LARGEST_COPY, _ALL_COPIES = 64 << 20, 256 << 20
_END = 64


class FolderState:
    """While a save may be complete, the files around it are pinned as they stood then."""

    def __init__(
        self,
        roots: Roots,
        files: Iterable[Entry],
        spool: Path | None,
        is_log: Callable[[str], bool],
        node: int = 0,
    ) -> None:
        """With no `spool` it makes no copies, as nothing will change."""
        self._is_log = is_log
        self.roots, self.node = roots, node
        self.files = {entry.path: entry for entry in files}
        self.recent: Counter[str] = Counter()  # how often each has changed since the last save
        self.emptied: set[str] = set()  # They had content, and are being written anew.
        self.always_open: set[str] = set()
        self._beside: set[str] = set()
        self.pins: dict[str, Entry | None] | None = None
        self._spool = spool
        self._copies: dict[str, Copy] = {}
        self._ends: dict[str, tuple[Entry, bytes]] = {}
        self._appends: Counter[str] = Counter()

    def apply(self, path: str, entry: Entry | None) -> bool:
        """Take in one change. True if a file's content is new."""
        old = self.files.get(path)
        if entry is None:
            for table in (self.files, self.recent, self._ends, self._appends, self.pins or {}):
                table.pop(path, None)
            for paths in (self.emptied, self.always_open, self._beside):
                paths.discard(path)
            return False
        if old and old.object and not old.stamp:  # It was restored behind the command's start.
            old = self.files[path] = replace(old, stamp=(*entry.stamp[:1], old.size, old.modified))
            if old.stamp == entry.stamp[:3]:
                self.files[path] = replace(old, stamp=entry.stamp)
                return False
        if old and old.kind == entry.kind != "link" and old.stamp[:3] == entry.stamp[:3]:
            self.files[path] = replace(entry, origin=old.origin, node=old.node)  # Say, a chmod.
            if self.pins and self.pins.get(path) == old:
                self.pins[path] = self.files[path]
            return False
        if self.pins is not None:
            self.pins.setdefault(path, old)
        self.files[path] = replace(entry, node=self.node) if self.node else entry
        self.recent[path] += 1
        if entry.size:
            self.emptied.discard(path)
        elif old and old.size:
            self.emptied.add(path)
        if old and (entry.size <= old.size or entry.stamp[:1] != old.stamp[:1]):
            self._appends.pop(path, None)
        if path in self._ends:
            self._appends[path] = self._appends[path] + 1 if self.is_append(entry) else 0
            del self._ends[path]
        return entry.kind == "file"

    def age(self, path: str) -> int:
        return self.files[path].modified

    def is_current(self, entry: Entry) -> bool:
        """Whether the disk still has this version."""
        try:
            return stamp_of(os.stat(self.roots.locate(entry.path))) == entry.stamp
        except OSError:
            return False

    def note_closed(self, entry: Entry) -> None:
        """Remember how a closed file begins and ends, to know an append from a rewrite."""
        self._ends[entry.path] = (entry, self._ends_of(entry))

    def is_append(self, entry: Entry) -> bool:
        before, ends = self._ends.get(entry.path, (entry, b""))
        has_grown = before.stamp[:1] == entry.stamp[:1] and 0 < before.size < entry.size
        return has_grown and self._ends_of(before) == ends

    def only_grows(self, path: str) -> bool:
        return self._appends[path] > 1 or path in self.always_open or self._is_log(path)

    def pin_recent(self, but: Collection[str]) -> None:
        """Hold on to the present version of what has changed, the most restless first."""
        self.pins = {}
        current = [
            (path, copy)
            for path, copy in self._copies.items()
            if path in self.files and self.files[path].stamp == copy.entry.stamp
            if path in self.recent or copy.entry.size <= IN_MEMORY
        ]
        self._copies = dict(current[-MOST_COPIES:])
        paths = sorted(self.recent.keys() - but, key=self.recent.__getitem__, reverse=True)
        self.pin(paths[:MOST_COPIES])

    def pin(self, paths: Iterable[str]) -> None:
        self.pins = self.pins or {}
        for path in paths:
            entry = self.pins[path] = self.files[path]
            if entry.kind == "file":
                with best_effort(f"copying {path}", OSError, ChangedError):
                    self.pins[path] = self._copy(entry)

    def pin_members(self, members: Collection[str]) -> None:
        """A save's own files count in just the version that was checked."""
        self.pins = self.pins or {}
        for number, path in enumerate(members):
            entry = self.pins[path] = self.files[path]
            if number < MOST_COPIES and entry.size <= IN_MEMORY:
                with best_effort(f"copying {path}", OSError, ChangedError):
                    self._copy(entry)

    def begun_after(self, moment: int) -> list[str]:
        """The new folders that hold nothing as old as that."""
        new = [p for p in self.recent if self.files[p].kind == "folder" and self.age(p) > moment]
        old = folders_of(e.path for e in self.files.values() if new and e.modified <= moment)
        return [path for path in new if path not in old and not path.startswith(OUTPUT)]

    def take(
        self, members: Collection[str], unfinished: Mapping[str, str], *, is_extra: bool = False
    ) -> Snapshot:
        """The folders as pinned. An extra to the last save leaves the other changes recent."""
        pins, others = self.pins or {}, self.recent.keys() - members
        files = {path: entry for path, entry in (self.files | pins).items() if entry}
        changed = {path for path, entry in pins.items() if entry != self.files[path]}
        changed.update(path for path in others if is_under(os.path.dirname(path), unfinished))
        self._beside.update(path for path in others if self.files[path].kind == "file")
        self._beside.difference_update(members)
        for copy in self._copies.values():
            if copy.entry.size > IN_MEMORY:  # It may soon be too large to copy.
                self.note_closed(copy.entry)
        if is_extra:
            self.forget(members)
        else:
            self.recent = Counter(changed)
        self.pins = None
        return Snapshot(self.roots, files, dict(self._copies), unfinished, frozenset(self._beside))

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.recent.pop(path, None)

    def _copy(self, entry: Entry) -> Entry:
        path, copy = entry.path, self._copies.pop(entry.path, None)
        if self._spool and not (copy and copy.entry.stamp == entry.stamp):
            file, copy = self.roots.locate(path), None
            if entry.size <= IN_MEMORY or self._has_room(entry.size):
                is_anew = path in self.emptied or (entry.size > 0 and not self.only_grows(path))
                copy = copy_of(file, entry, self._spool, is_rewritten=is_anew)
            elif self.only_grows(path):
                copy = start_of(file, entry)
        if copy:
            self._copies[path] = copy
        return copy.entry if copy else entry

    def _has_room(self, size: int) -> bool:
        sizes = [copy.entry.size for copy in self._copies.values()]
        large = [found for found in sizes if IN_MEMORY < found <= _LARGEST_COPY]
        return size <= _LARGEST_COPY and len(large) < _MOST_ON_DISK and sum(large) < _ALL_COPIES

    def _ends_of(self, entry: Entry) -> bytes:
        with suppress(OSError), open(self.roots.locate(entry.path), "rb") as file:  # It has gone.
            start = file.read(min(_END, entry.size))
            file.seek(max(0, entry.size - _END))
            return start + file.read(min(_END, entry.size))
        return b""
