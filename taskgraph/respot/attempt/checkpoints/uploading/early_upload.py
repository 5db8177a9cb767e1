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
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.checksums import Checksum
from respot.files.listing import Entry, Listing
from respot.files.reading import ChangedError, Source, read_growing, read_unchanged
from respot.store.api import Store
from respot.store.transfers.sending import UploadedFiles, object_path, send_file

_OWN_PARTIAL = re.compile(r"^\.(step-\d+)\.[0-9a-f]+\.tmp/")
_START = 1 << 20  # longer than a header, which may never change
_STOPPING = 2.0  # What takes longer is for `gc`.
_LARGEST_GROWN = 48 << 30  # A larger one is sent again once its size is known.


@dataclass
class _File:
    path: str  # in the finished save
    seen_as: str
    closed: Entry | None  # None while it grows
    is_private: bool = False
    has_begun: bool = False
    done: threading.Event = field(default_factory=threading.Event)

    def is_like(self, entry: Entry) -> bool:
        return self.closed is not None and self.closed.stamp == entry.stamp


class EarlyUpload(UploadedFiles):
    """The early files of one save, under the path that its upload will have."""

    def __init__(self, store: Store, path: str, root: Path, base: Listing) -> None:
        super().__init__(base)
        self.path = path
        self._store, self._root, self._read = store, root, partial(read_unchanged, root)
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
                self._enqueue(_File(path, entry.path, None, entry.private))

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
        if self._workers < self._store.files_at_once:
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
        if twin := self.alike(self._read, entry):
            entry = replace(entry, checksum=twin.checksum, object=twin.object)
        else:
            target = self._target(file)
            entry = send_file(self._store, target, self._read, entry, lambda _: self._check(file))
        self.add(replace(entry, path=file.path))

    def _follow(self, file: _File) -> None:
        def closed() -> Entry | None:
            self._check(file)
            if file.closed and file.closed.private != file.is_private:
                raise ChangedError(f"{file.path} has another mode by now")
            return file.closed

        checksum, target = Checksum(), self._target(file)
        source = Source(self._root / self._local_path(file))
        chunks = read_growing(source.path, closed)
        self._store.upload(
            target, checksum.over(chunks), _LARGEST_GROWN, source, is_private=file.is_private
        )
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
        target = object_path(self.path, file.path)
        self._objects.add(target)
        return target


def final_path(path: str) -> str:
    """`task.checkpoint` fills a folder under another name."""
    return _OWN_PARTIAL.sub(r"\1/", path)
