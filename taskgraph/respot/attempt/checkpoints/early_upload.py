"""Uploads a save's files while the trainer is still at it: the closed ones, and one that grows.

It is a guess, and commits nothing. A checkpoint uses a file from here only if that has not been
written since; what no checkpoint uses is deleted.
"""

from __future__ import annotations

import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from respot.attempt.context import Context
from respot.attempt.process.open_files import OpenFiles
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.checksums import Checksum
from respot.files.listing import Entry, Listing, scan
from respot.files.reading import ChangedError, read_growing
from respot.formats.ignored_names import is_log, is_noise, is_temporary
from respot.store import transfer
from respot.store.api import Store

_WORKERS = 8
_START = 1 << 20  # longer than a header, which may never change
_STOPPING = 2.0  # What takes longer is for `gc`.
_LARGEST_GROWN = 64 << 30  # A larger one is sent again once its size is known.


@dataclass
class _File:
    path: str  # in the finished save
    seen_as: str
    closed: Entry | None  # None while it grows
    has_begun: bool = False
    done: threading.Event = field(default_factory=threading.Event)

    def is_like(self, entry: Entry) -> bool:
        return self.closed is not None and self.closed.stamp == entry.stamp


class EarlyUpload(transfer.UploadedFiles):
    """The early files of one save, under the path that its upload will have."""

    def __init__(self, store: Store, path: str, root: Path, base: Listing) -> None:
        super().__init__(base)
        self.path = path
        self._store, self._root = store, root
        self._namesakes = {os.path.basename(e.path): e.object for e in base if e.size}
        self._files: dict[str, _File] = {}  # Each is stored once at most.
        self._followed: set[str] = set()
        self._objects: set[str] = set()
        self._saved: dict[str, Entry] | None = None  # once the save is known
        self._queue: deque[_File] = deque()
        self._workers = 0
        self._lock = threading.Lock()

    def offer(self, entry: Entry, is_growing: bool) -> None:
        path = final_path(entry.path)
        with self._lock:
            if file := self._files.get(path):
                file.closed = file.closed or (None if is_growing else entry)
            elif not is_growing:
                if not super().untouched(replace(entry, path=path)):
                    self._enqueue(_File(path, entry.path, entry))
            # One at a time, as it holds memory that closed files could use at full speed.
            elif path not in self._followed and all(f.closed for f in self._files.values()):
                self._followed.add(path)
                self._enqueue(_File(path, entry.path, None))

    def seal(self, listing: Listing) -> bool:
        """Go on only with the save's files that have begun.

        True if the save can use this path, with no object written twice.
        """
        with self._lock:
            self._queue.clear()
            self._files = {path: file for path, file in self._files.items() if file.has_begun}
            saved = {entry.path: entry for entry in listing}
            for file in self._files.values():
                file.closed = file.closed or saved.get(file.path)
            self._saved = saved
            return all(f.is_like(saved[f.path]) for f in self._files.values() if f.path in saved)

    def untouched(self, entry: Entry) -> Entry | None:
        if (file := self._files.get(entry.path)) and file.is_like(entry):
            file.done.wait()
        return super().untouched(entry)

    def discard(self, used: Listing) -> None:
        """Stop, and delete all but the `used` objects. One that is under way might land later."""
        self.seal(())
        deadline = time.monotonic() + _STOPPING
        for file in list(self._files.values()):
            file.done.wait(deadline - time.monotonic())
        if unused := self._objects - {entry.object for entry in used}:
            self._store.delete(sorted(unused))

    def _enqueue(self, file: _File) -> None:
        self._files[file.path] = file
        self._queue.append(file)
        if self._workers < _WORKERS:
            self._workers += 1
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._workers -= 1
                    return
                file = self._queue.popleft()
                file.has_begun = True
            try:
                with best_effort(f"sending {file.path} early", RespotError, OSError):
                    self._send(file)
            finally:
                file.done.set()

    def _send(self, file: _File) -> None:
        with best_effort(f"following {file.path} as it grows", RespotError, OSError):
            if not file.closed and self._is_new(file):
                self._follow(file)
                return
        with self._lock:
            if not file.closed:  # It is offered again when it is.
                del self._files[file.path]
                return
        self._check(file)
        entry = replace(file.closed, path=self._local_path(file))
        if twin := self.alike(self._root, entry):
            entry = replace(entry, checksum=twin.checksum, object=twin.object)
        else:
            target = self._target(file)
            entry = transfer.send_file(
                self._store, target, self._root, entry, lambda _: self._check(file)
            )
        self.add(replace(entry, path=file.path))

    def _follow(self, file: _File) -> None:
        def closed() -> Entry | None:
            self._check(file)
            return file.closed

        checksum, target = Checksum(), self._target(file)
        chunks = read_growing(self._root / self._local_path(file), closed)
        self._store.upload(target, checksum.over(chunks), _LARGEST_GROWN)
        assert file.closed
        self.add(replace(file.closed, path=file.path, checksum=checksum.value, object=target))

    def _is_new(self, file: _File) -> bool:
        """Whether its start shows that the last checkpoint's file of that name will not do."""
        if not (namesake := self._namesakes.get(os.path.basename(file.path))):
            return True
        theirs = self._store.peek(namesake, _START)
        with open(self._root / self._local_path(file), "rb") as ours:
            return ours.read(len(theirs)) != theirs

    def _check(self, file: _File) -> None:
        if self._saved is not None and not (
            file.path in self._saved and file.is_like(self._saved[file.path])
        ):
            raise ChangedError(f"no save has {file.path} as it was")

    def _local_path(self, file: _File) -> str:
        """Its folder may have its final name by now."""
        return file.seen_as if (self._root / file.seen_as).exists() else file.path

    def _target(self, file: _File) -> str:
        target = transfer.object_path(self.path, file.path)
        self._objects.add(target)
        return target


_SMALLEST = 1 << 20
_POLL, _HURRIED_POLL = 0.5, 0.03
_OWN_PARTIAL = re.compile(r"^\.(step-\d+)\.[0-9a-f]+\.tmp/")


class LargeFileFinder:
    def __init__(self, context: Context, root: Path, offer: Callable[[Entry, bool], None]) -> None:
        """Call it before the command starts. `offer` is told whether the file is still growing."""
        self._root, self._offer = root, offer
        self._notices, self._open_files = context.notices, OpenFiles(context)
        self._before = self._scan()
        self._offered = set(self._before)
        self._last_poll, self._cost, self._is_saving = 0.0, 0.0, False

    def poll(self) -> None:
        began, is_hurried = time.monotonic(), self._notices.received
        pause = _HURRIED_POLL if is_hurried or self._is_saving else _POLL
        if began - self._last_poll < max(pause, self._cost * (5 if is_hurried else 20)):
            return
        now = self._scan()
        self._offered.intersection_update(now)
        if fresh := now - self._offered:
            is_open, sizes = (
                self._open_files.writing(self._root),
                {e.path: e.size for e in self._before},
            )
            # A file that is closed now may have grown since the scan.
            closed = self._scan([entry.path for entry in fresh if entry.path not in is_open])
            for entry in sorted(closed, key=lambda entry: entry.modified):
                if entry in fresh:
                    self._offer(entry, False)
                    self._offered.add(entry)
            for entry in fresh:  # One that has its size from the start is filled in any order.
                if entry.path in is_open and entry.size > sizes.get(entry.path, entry.size):
                    self._offer(entry, True)
        self._before, self._is_saving = now, now != self._before
        self._last_poll, self._cost = began, time.monotonic() - began

    def _scan(self, paths: list[str] | None = None) -> set[Entry]:
        try:
            listing = scan(self._root, paths, skip=is_noise)
        except OSError:
            return set()
        large = (entry for entry in listing if entry.size >= _SMALLEST and not is_log(entry.path))
        return {entry for entry in large if not is_temporary(final_path(entry.path))}


def final_path(path: str) -> str:
    """`task.checkpoint` fills a folder under another name."""
    return _OWN_PARTIAL.sub(r"\1/", path)
