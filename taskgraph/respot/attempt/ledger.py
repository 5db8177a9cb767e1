"""The ledger of a folder that outlives an attempt: which task and attempt wrote what in it.

It has a JSON object on each line. The first names the attempt that has the folder, and marks all
that the folder held as that began. Later lines add the files of each save, and the names that
respot itself saves under. What has no mark is the attempt's while the ledger is open, and the
user's once it is closed.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from respot.base import folders
from respot.files.checksums import checksum_of
from respot.files.contents import skipping
from respot.files.listing import Entry, scan
from respot.journal.records import Claimant
from respot.store import json_records

FOLDER, WHOLE = -1, -2  # as sizes. Nothing in a folder that `without` names has a mark of its own.
_SAMPLE = 4096
SILENCE = 600.0  # An attempt may have gone on this long after it last touched its ledger.


class Author(NamedTuple):
    key: str
    line: str  # It changes when the key starts afresh or goes back.
    attempt: int
    started: float


class Mark(NamedTuple):
    size: int
    modified: int
    sample: str = ""  # of its first and last bytes, to know it again with another time
    author: Author | None = None  # None for the user's
    save: float = 0  # when the first save was written that it stood at like this
    was_given: bool = False  # It was the user's until an attempt changed it.


class Holder(Struct, frozen=True):
    author: Author
    store: str
    claimant: Claimant
    companions: Sequence[str]
    without: Sequence[str]
    ours: Sequence[str]  # respot's other folders, to which a link may lead


def mark_of(entry: Entry, author: Author | None = None, save: float = 0) -> Mark:
    size = (entry.size or FOLDER) if entry.kind == "folder" else entry.size
    return Mark(size, entry.modified, entry.target, author, save)


def _home_of(root: Path, output: Path) -> Path:
    """Wherever it is already. A new one lies beside the folder, or beside the output around it."""
    homes = {root: root / ".respot-ledger"}
    for parent in root.parents:
        name = os.fsencode(root.relative_to(parent)).replace(b"/", b"%")[-200:]
        homes[parent] = parent / f".respot-ledger-{os.fsdecode(name)}"
    if found := next(filter(os.path.isdir, homes.values()), None):
        return found
    is_inside = root.is_relative_to(output) and root.stat().st_dev == output.stat().st_dev
    return homes[(is_inside and folders.beside(output)) or folders.beside(root) or root]


class Ledger:
    def __init__(self, root: Path, output: Path | None = None) -> None:
        self.root = root.resolve()
        self._home = _home_of(self.root, output.resolve() if output else self.root)
        self.path = self._home / "files.jsonl"
        self.holder: Holder | None = None
        self.is_open, self.touched = False, 0.0
        self.marks: dict[str, Mark] = {}
        self.own_saves: dict[str, int] = {}  # each with its step
        self._last_save = 0.0

    def locked(self, waiting: Callable[[], object] = bool) -> AbstractContextManager[None]:
        folders.make_like(self._home, self.root)
        return folders.locked(self._home / "lock", waiting)

    def read(self) -> None:
        self.holder, self.is_open, self.marks, self.own_saves = None, False, {}, {}
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            self.touched = os.fstat(file.fileno()).st_mtime
            for line in file:
                with suppress(ValueError, TypeError):  # A power cut has torn it.
                    self._take_in(json.loads(line))

    def write(self, holder: Holder, *, is_open: bool) -> None:
        self.holder, self.is_open = holder, is_open
        self.own_saves = {name: n for name, n in self.own_saves.items() if name in self.marks}
        line = {"holder": holder, "is_open": is_open, "own": self.own_saves, "marks": self.marks}
        with open(new := self._home / "new", "wb") as file:
            file.write(json_records.encode(line) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        new.replace(self.path)
        folders.sync_names(self._home)

    def entries(self, holder: Holder) -> dict[str, Entry]:
        """What the folder holds now."""
        is_ours, is_left_out = skipping((), ()), skipping(holder.companions, holder.without)
        root, found, others = self.root, {}, set(holder.ours) - {str(self.root)}

        def skip(path: str, is_folder: bool) -> bool:
            if is_ours(path, is_folder) or (is_folder and os.path.realpath(root / path) in others):
                return True
            if is_whole := is_folder and is_left_out(path, True):
                found[path] = Entry(path, "folder", size=WHOLE)
            return is_whole

        listing = scan(root, skip=skip, entering=bool) if root.is_dir() else []
        return found | {entry.path: entry for entry in listing}

    def settle(self, entries: Mapping[str, Entry]) -> None:
        """Mark all that the folder holds, and nothing else."""
        author = self.holder.author if self.holder and self.is_open else None
        whole = {path: mark for path, mark in self.marks.items() if mark.size == WHOLE}
        marks = {}
        for path, entry in entries.items():
            old = self.marks.get(path)
            if not old and (around := whole.get(os.path.dirname(path))):
                old = mark_of(entry, around.author)
            mark = self._mark(entry, old, author if author and not self._is_late(entry) else None)
            if mark.size >= 0 and not mark.sample:
                mark = mark._replace(sample=self._sample(entry))
            elif mark.size < 0 and os.path.dirname(path) in whole:
                whole[path] = mark
            marks[path] = mark
        self.marks = marks

    def add_save(self, entries: Iterable[Entry], written: float) -> None:
        """Call it with all that the folder held at a save."""
        assert self.holder
        # A trainer may give its files any times, and the order of its saves must hold.
        self._last_save, marks = max(written, self._last_save + 1e-6), {}
        for entry in entries:
            mark = self._mark(entry, old := self.marks.get(entry.path), self.holder.author)
            if mark.author == self.holder.author and not mark.save:
                mark = mark._replace(save=self._last_save)
            if mark != old:
                marks[entry.path] = mark
        self.marks |= marks
        with open(self.path, "ab", buffering=0) as file:
            file.write(json.dumps({"marks": marks}).encode() + b"\n")

    def close(self, started: float) -> None:
        """Once no process of the attempt that began then is left, unless another has taken over."""
        with self.locked():
            self.read()
            if self.holder and self.is_open and self.holder.author.started == started:
                self.touched = time.time()
                self.settle(self.entries(self.holder))
                self.write(self.holder, is_open=False)

    def _take_in(self, line: dict[str, Any]) -> None:
        if "holder" in line:
            self.holder = json_records.decode(Holder, json.dumps(line["holder"]).encode())
            self.is_open = line["is_open"]
        self.own_saves |= line.get("own", {})
        for path, (size, modified, sample, author, *rest) in line.get("marks", {}).items():
            self.marks[path] = Mark(size, modified, sample, author and Author(*author), *rest)

    def _mark(self, entry: Entry, old: Mark | None, author: Author | None) -> Mark:
        new = mark_of(entry, author)
        if old and max(old.size, new.size) < 0:
            return old if old.size == new.size else old._replace(size=new.size)
        if old and old.size == new.size:
            if old.modified == new.modified and entry.kind == "file":
                return old
            if old.sample and old.sample == self._sample(entry):
                return old._replace(modified=new.modified)
        was_given = bool(author and old and (old.was_given or not old.author))
        return new._replace(was_given=was_given)

    def _is_late(self, entry: Entry) -> bool:
        """Either time alone may mislead: a trainer can set one, and a chown moves the other."""
        return min((entry.modified, *entry.stamp[-1:])) / 1e9 > self.touched + SILENCE

    def _sample(self, entry: Entry) -> str:
        if entry.kind != "file":
            return entry.target
        with suppress(OSError), open(self.root / entry.path, "rb", buffering=0) as file:
            ends = (0, max(_SAMPLE, entry.size - _SAMPLE))
            return checksum_of(os.pread(file.fileno(), _SAMPLE, at) for at in ends)[:16]
        return ""
