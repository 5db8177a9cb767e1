"""Sending sets of files to the store, in bounded memory."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from respot.base.parallel import in_parallel
from respot.files.checksums import Checksum, checksum_of
from respot.files.listing import Entry, Listing
from respot.files.reading import ChangedError, FileChunks, read_unchanged
from respot.journal.records import FileSet
from respot.store.api import MANY, SMALL, Store
from respot.store.paths import file_path
from respot.store.transfers.listings import put_listing

# Called with the size of each chunk that moves. It stops the transfer by raising.
Progress = Callable[[int], None]
Read = Callable[[Entry], Iterator[bytes]]

# Buckets refuse control characters, non-UTF-8 and long names; some turn a backslash into a slash
# or drop a final dot.
_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]|\.(/|$)")
_LONGEST_NAME = 600


class UploadedFiles:
    """Files that the store has already, so that they need not be sent again."""

    def __init__(self, listing: Listing = ()) -> None:
        self._by_stamp: dict[tuple[str, tuple[int, ...]], Entry] = {}
        self._by_path: dict[str, Entry] = {}
        self._by_shape: dict[tuple[str, int], dict[str, Entry]] = {}
        for entry in listing:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if entry.object:
            self._by_stamp[entry.path, entry.stamp] = self._by_path[entry.path] = entry
            self._by_shape.setdefault(_shape(entry), {})[entry.checksum] = entry

    def by_path(self, path: str) -> Entry | None:
        return self._by_path.get(path)

    def untouched(self, entry: Entry) -> Entry | None:
        """Its stored twin, if the local file has not been written since it was sent or came."""
        restored = self._by_path.get(entry.path)
        if restored and restored.object == entry.object:
            return restored
        return self._by_stamp.get((entry.path, entry.stamp)) if entry.stamp else None

    def twin(self, read: Read, entry: Entry) -> Entry | None:
        """A stored file of the same name and content. Finding out may take a read."""
        return self.untouched(entry) or self.alike(read, entry)

    def with_content(self, entry: Entry) -> Entry | None:
        return self._by_shape.get(_shape(entry), {}).get(entry.checksum)

    def alike(self, read: Read, entry: Entry) -> Entry | None:
        alike = self._by_shape.get(_shape(entry))
        return alike.get(checksum_of(read(entry))) if alike else None


def unwatched(size: int) -> None:
    """The progress of a transfer that nobody follows."""


def upload(
    store: Store,
    path: str,
    root: Path,
    listing: Listing,
    progress: Progress = unwatched,
    known: UploadedFiles | None = None,
    landed: Callable[[], object] = bool,
) -> FileSet:
    """Store files under `path`, and their listing last."""
    read = functools.partial(read_unchanged, root)
    sent = send_files(store, path, read, listing, progress, known, landed=landed)
    return put_listing(store, path, sent)


def send_files(
    store: Store,
    path: str,
    read: Read,
    listing: Listing,
    progress: Progress,
    known: UploadedFiles | None,
    instead: Callable[[Entry, ChangedError], Entry | None] | None = None,
    landed: Callable[[], object] = bool,
) -> list[Entry]:
    """Store files exactly as they were listed, and say where each is.

    One that is no longer that raises ChangedError, unless `instead` gives what stands in for it.
    `known` learns of each file sent, so a second try goes on where the first one failed, and
    `landed` is called for each.
    """
    fresh: list[Entry] = []
    sent: dict[int, Entry | None] = {}  # by place in the listing

    def send(entry: Entry) -> Entry | None:
        if entry.kind != "file":
            return entry
        try:
            if known and (twin := known.twin(read, entry)):
                progress(entry.size)
                return replace(entry, checksum=twin.checksum, object=twin.object)
            entry = send_file(store, object_path(path, entry.path), read, entry, progress)
        except ChangedError as error:
            if not instead:
                raise
            return instead(entry, error)
        fresh.append(entry)
        landed()
        return entry

    def send_each(places: Iterable[int]) -> None:
        own = list(places)
        entries = in_parallel(send, (listing[at] for at in own), store.files_at_once)
        sent.update(zip(own, entries, strict=True))

    def load(at: int) -> tuple[Entry, bytes] | None:
        entry = listing[at]
        try:
            data = b"".join(read(entry))
        except ChangedError:  # `send` sees to that.
            return None
        entry = replace(entry, checksum=checksum_of([data]), object=object_path(path, entry.path))
        if known and (twin := known.with_content(entry)):
            sent[at] = replace(entry, object=twin.object)
            progress(entry.size)
            return None
        return entry, data

    def stored(at: int, entry: Entry) -> None:
        sent[at] = entry
        fresh.append(entry)
        landed()
        progress(entry.size)

    def send_small() -> None:
        store.upload_small(small, load, stored)
        send_each(at for at in small if at not in sent)

    files = ((at, entry) for at, entry in enumerate(listing) if entry.kind == "file")
    small = {
        at: e.size for at, e in files if e.size <= SMALL and not (known and known.untouched(e))
    }
    others = (at for at in range(len(listing)) if at not in small)
    try:
        if len(small) < MANY:
            send_each(range(len(listing)))
        else:
            parts: list[Callable[[], None]] = [send_small, lambda: send_each(others)]
            in_parallel(lambda part: part(), parts)
        return [entry for at in range(len(listing)) if (entry := sent[at])]
    finally:
        if known:
            for entry in fresh:
                known.add(entry)


def send_file(store: Store, target: str, read: Read, entry: Entry, progress: Progress) -> Entry:
    checksum, content = Checksum(), read(entry)
    source = content.source if isinstance(content, FileChunks) else None
    chunks = checksum.over(_reported(content, progress))
    store.upload(target, chunks, entry.size, source, is_private=entry.private)
    return replace(entry, checksum=checksum.value, object=target)


def _reported(chunks: Iterable[bytes], progress: Progress) -> Iterator[bytes]:
    for chunk in chunks:
        progress(len(chunk))
        yield chunk


def _shape(entry: Entry) -> tuple[str, int]:
    return os.path.basename(entry.path), entry.size


def object_path(prefix: str, path: str) -> str:
    renamed = bool(_UNSTORABLE.search(path)) or len(path.encode()) > _LONGEST_NAME
    return file_path(prefix, path, renamed=renamed)
