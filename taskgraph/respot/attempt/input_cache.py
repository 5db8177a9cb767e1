"""A folder in which the attempts on one machine, or on one file system, fetch each input once.

CONTENT/files, CONTENT/listing.jsonl    an input, and its files' sizes and times once it is whole
CONTENT.fill, CONTENT.use               locks: one fills it, and it is not evicted while in use
"""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from respot.attempt.context import Context
from respot.base import folders
from respot.base.debug import best_effort
from respot.base.errors import explain
from respot.base.parallel import in_parallel
from respot.base.retry import Retry
from respot.files.listing import Entry, Listing, encode_listing, mode_of, scan
from respot.files.writing import writing
from respot.store.inputs.sources import Source
from respot.store.transfers.sending import Progress

_FILES, _LISTING = "files", "listing.jsonl"
_SPARED = 0.1  # of the disk


class InputCache:
    def __init__(self, context: Context, root: Path, check: Callable[[], None]) -> None:
        self._console, self._step = context.console, context.retry_store.step
        self._root, self._check = root, check

    def provide(self, source: Source, target: Path, progress: Progress) -> None:
        place = self._root / source.content
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            self._use(place)
        except OSError as error:
            self._console.warn(f"cannot use the cache, so inputs are fetched: {explain(error)}")
            source.fetch(target, progress, self._step)
            return
        began = time.monotonic()

        def waiting() -> None:
            self._check()
            if time.monotonic() - began > 2:
                self._console.say_once(f"waiting for another attempt to cache {source.path}")

        with folders.locked(Path(f"{place}.fill"), waiting):
            if listing := _as_it_was(place):
                progress(source.size)
            else:
                if (place / _LISTING).exists():
                    self._console.warn(
                        f"something has changed the input {source.path} in the cache, so it is "
                        "fetched again. A task must not write to a cached input"
                    )
                listing = self._fill(place, source, progress)
        _hand_over(listing, place / _FILES, target, self._step)

    def _use(self, place: Path) -> None:
        """The lock lasts as long as this process, and its time is that of the last use."""
        lock = os.open(f"{place}.use", os.O_RDWR | os.O_CREAT, 0o666)
        os.write(lock, b"\n")
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_SH)

    def _fill(self, place: Path, source: Source, progress: Progress) -> Listing:
        folders.remove(place)
        self._make_room(source.size)
        source.fetch(files := place / _FILES, progress, self._step)

        def seal(entry: Entry) -> None:
            os.chmod(path := files / entry.path, mode_of(entry) & 0o555)
            folders.sync(path)

        in_parallel(seal, [entry for entry in scan(files) if entry.kind == "file"])
        (place / _LISTING).write_bytes(encode_listing(listing := scan(files)))
        return listing

    def _make_room(self, size: int) -> None:
        """Evict what no attempt uses, the longest unused first."""
        for use in sorted(self._root.glob(f"{'[0-9a-f]' * 32}.use"), key=os.path.getmtime):
            disk = shutil.disk_usage(self._root)
            if disk.free - size >= _SPARED * disk.total:
                return
            with best_effort(f"evicting {use.stem}", OSError), open(use, "r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                folders.remove(use.with_suffix(""))


def _as_it_was(place: Path) -> Listing | None:
    """Permissions do not keep root from writing."""
    with suppress(FileNotFoundError):
        recorded = (place / _LISTING).read_bytes()
        if recorded == encode_listing(listing := scan(place / _FILES)):
            return listing
    return None


def _hand_over(listing: Listing, files: Path, target: Path, retry: Retry) -> None:
    """The task gets folders of its own, so it may add files, such as an index."""
    with writing([e for e in listing if e.kind != "file"], target, retry):
        for path in (entry.path for entry in listing if entry.kind == "file"):
            try:
                os.link(f"{files}/{path}", f"{target}/{path}")
            except OSError:  # It is another disk, or another user's file.
                os.symlink(f"{files}/{path}", f"{target}/{path}")
