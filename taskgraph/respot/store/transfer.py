"""Moving sets of files to and from the store, verified and in bounded memory."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from respot import files, folders
from respot.errors import RespotError, explain
from respot.files import Entry, Listing
from respot.journal.records import Bundle
from respot.store.location import Store

# Called with the size of each chunk that moves. It stops the transfer by raising.
Progress = Callable[[int], None]

_WORKERS = 8
_LISTING = "listing.jsonl"


class ChangedError(RespotError):
    """A local file changed while it was being read."""


class DamagedError(RespotError):
    """What the store holds is not what was recorded."""


def unwatched(size: int) -> None:
    """The progress of a transfer that nobody follows."""


def upload(
    store: Store, path: str, root: Path, listing: Listing, progress: Progress = unwatched
) -> Bundle:
    """Store the files of a fresh `files.scan(root)` under `path`, and their listing last."""

    def send(entry: Entry) -> Entry:
        if entry.kind != "file":
            return entry
        checksum = files.Checksum()
        chunks = checksum.over(_reported(read_unchanged(root, entry), progress))
        store.upload(f"{path}/files/{entry.path}", chunks)
        return replace(entry, checksum=checksum.value)

    sent = _in_parallel(send, listing)
    data = files.encode_listing(sent)
    store.write(f"{path}/{_LISTING}", data)
    return _bundle(path, data, sent)


def read_unchanged(root: Path, entry: Entry) -> Iterator[bytes]:
    """A listed file's content, or ChangedError if it is no longer what was listed."""
    checksum = files.Checksum()
    try:
        yield from checksum.over(files.read_chunks(root / entry.path))
    except FileNotFoundError:
        raise ChangedError(f"{root / entry.path} was deleted while it was being read") from None
    except OSError as error:
        raise RespotError(f"cannot read {explain(error)}") from None
    if checksum.size != entry.size or entry.checksum not in ("", checksum.value):
        raise ChangedError(f"{root / entry.path} changed while it was being read")


def find_bundle(store: Store, path: str) -> Bundle | None:
    """The bundle under `path`, if its upload was completed."""
    data = store.read(f"{path}/{_LISTING}")
    return None if data is None else _bundle(path, data, decode_listing(data, path))


def read_listing(store: Store, bundle: Bundle) -> list[Entry]:
    path = f"{bundle.path}/{_LISTING}"
    data = store.read(path)
    if data is None:
        raise DamagedError(f"{store.url}/{path} is missing")
    if files.checksum_of([data]) != bundle.checksum:
        raise DamagedError(f"{store.url}/{path} has the wrong checksum")
    return decode_listing(data, f"{store.url}/{path}")


def decode_listing(data: bytes, where: str) -> list[Entry]:
    try:
        return files.decode_listing(data)
    except ValueError as error:
        raise DamagedError(f"{where} is damaged: {error}") from None


def download(
    store: Store, bundle: Bundle, listing: Listing, folder: Path, progress: Progress = unwatched
) -> None:
    """Fetch the listed part of a bundle into a new or empty folder."""

    def fetch(entry: Entry) -> Iterator[bytes]:
        path = f"{bundle.path}/files/{entry.path}"
        try:
            yield from _reported(store.download(path), progress)
        except FileNotFoundError:
            raise DamagedError(f"{store.url}/{path} is missing") from None

    materialise(listing, folder, fetch, f"{store.url}/{bundle.path}/files")


def deliver(store: Store, bundle: Bundle, folder: Path, progress: Progress = unwatched) -> None:
    """Fetch a whole bundle into a new or empty folder, leaving nothing there on an error."""
    staging = folder / f".respot-{os.urandom(4).hex()}"
    try:
        download(store, bundle, read_listing(store, bundle), staging, progress)
        for name in os.listdir(staging):
            (staging / name).rename(folder / name)
    finally:
        folders.remove(staging)


def materialise(
    listing: Listing, folder: Path, fetch: Callable[[Entry], Iterable[bytes]], source: str
) -> None:
    """Write a listing into a new or empty folder, checking each file against it."""

    def write(entry: Entry) -> Entry:
        checksum = files.Checksum()
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        mode = 0o777 if entry.executable else 0o666
        with open(os.open(folder / entry.path, flags, mode), "wb") as file:
            file.writelines(checksum.over(fetch(entry)))
        if checksum.size != entry.size:
            raise DamagedError(f"{source}/{entry.path} has {checksum.size} of {entry.size} bytes")
        if checksum.value != entry.checksum:
            raise DamagedError(f"{source}/{entry.path} has the wrong checksum")
        return entry

    try:
        # Every folder comes first and every link last, so nothing is written through a link.
        parents = {e.path if e.kind == "folder" else os.path.dirname(e.path) for e in listing}
        for path in sorted({"", *parents}):
            (folder / path).mkdir(parents=True, exist_ok=True)
        _in_parallel(write, [entry for entry in listing if entry.kind == "file"])
        for entry in listing:
            if entry.kind == "link":
                (folder / entry.path).symlink_to(entry.target)
        for entry in listing:
            if entry.modified and entry.kind != "link":
                os.utime(folder / entry.path, ns=(entry.modified, entry.modified))
    except FileExistsError:
        raise DamagedError(f"the listing of {source} names one path twice") from None
    except OSError as error:
        raise RespotError(f"cannot write to {folder}: {explain(error)}") from None


def _bundle(path: str, data: bytes, listing: Listing) -> Bundle:
    checksum = files.checksum_of([data])
    return Bundle(path, checksum, files.content_digest(listing), files.total_size(listing))


def _reported(chunks: Iterable[bytes], progress: Progress) -> Iterator[bytes]:
    for chunk in chunks:
        progress(len(chunk))
        yield chunk


def _in_parallel(work: Callable[[Entry], Entry], entries: Sequence[Entry]) -> list[Entry]:
    """Map in daemon threads: a pool's would keep the process alive while a store hangs."""
    results = list(entries)
    errors: list[BaseException] = []
    queue = iter(list(enumerate(entries)))

    def drain() -> None:
        for index, entry in queue:
            if errors:
                return
            try:
                results[index] = work(entry)
            except BaseException as error:
                errors.append(error)

    threads = [threading.Thread(target=drain, daemon=True) for _ in entries[:_WORKERS]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results
