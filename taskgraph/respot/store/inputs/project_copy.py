"""The project copy that each attempt starts in. It travels as one archive, named by its content."""

from __future__ import annotations

import tempfile
from pathlib import Path

from respot.base import folders
from respot.base.retry import Retry, once
from respot.files.listing import Entry, Listing, content_digest, encode_listing, total_size
from respot.files.reading import read_chunks, read_unchanged
from respot.files.writing import NamedTwiceError, NewFile, materialise
from respot.store import paths
from respot.store.api import Object, Store
from respot.store.catalog.descriptions import read_description
from respot.store.journal import Journal
from respot.store.rereading import DamagedError, reread
from respot.store.transfers.fetching import fetch_into, verify
from respot.store.transfers.listings import decode_listing, read_unpinned
from respot.store.transfers.sending import unwatched


def put_code(store: Store, root: Path, listing: Listing) -> None:
    """Store a listing with checksums under its `content_digest`, unless it is there."""
    digest = content_digest(listing)
    if store.read(paths.code_listing_path(digest)) is not None:
        return
    import zipfile  # A bare `exec` does without.

    with tempfile.NamedTemporaryFile() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for entry in listing:
                if entry.kind == "file":
                    with archive.open(_member(entry), "w") as member:
                        member.writelines(read_unchanged(root, entry))
        file.flush()
        chunks, is_private = read_chunks(Path(file.name)), any(e.private for e in listing if e.size)
        store.upload(paths.code_archive_path(digest), chunks, file.tell(), is_private=is_private)
    store.write(paths.code_listing_path(digest), encode_listing(listing))


def code_listing(store: Store, digest: str) -> list[Entry] | None:
    path = paths.code_listing_path(digest)
    data = store.read(path)
    return None if data is None else decode_listing(data, f"{store.url}/{path}")


def require_code(store: Store, digest: str) -> list[Entry]:
    advice = "Render it with `respot render --upload`"
    if "://" not in store.url:
        advice += ". If it was submitted, this machine lacks that folder: use one that all share"
    missing = f"this task's code is not in the store {store.url}. {advice}."
    return read_unpinned(store, paths.code_listing_path(digest), missing)


def get_code(
    store: Store, digest: str, listing: Listing, folder: Path, retry: Retry = once
) -> None:
    import zipfile
    import zlib

    path = paths.code_archive_path(digest)
    wanted = Object(path, total_size(listing))

    def unpack() -> None:
        folders.remove(folder)
        size, checksum = None, ""
        try:
            with tempfile.TemporaryFile(dir=folder.parent) as file:
                target = NewFile(file.fileno(), str(folder.parent), retry)
                got = fetch_into(target, store, wanted, unwatched, retry)
                size, checksum = got.size, got.value
                with zipfile.ZipFile(file) as archive:

                    def fill(entry: Entry, file: NewFile) -> None:
                        try:
                            chunks = [archive.read(_member(entry))]
                        # A bad header passes for anything: an offset, a method or a password.
                        except (OSError, ValueError, EOFError, RuntimeError) as error:
                            raise zipfile.BadZipFile from error
                        verify(file.append(chunks), entry, entry.path)

                    materialise(listing, folder, fill, retry)
        except (
            FileNotFoundError,
            KeyError,
            ValueError,
            NotImplementedError,
            zipfile.BadZipFile,
            zlib.error,
            DamagedError,
            NamedTwiceError,
        ):
            problem = (
                f"{store.url}/{path} is missing or damaged. "
                f"Delete {paths.code_listing_path(digest)} beside it, and submit again."
            )
            raise DamagedError(problem, path, size, checksum) from None

    reread(store, unpack, retry)


def code_of(journal: Journal) -> str:
    """The digest of the copy that a key last ran with or, if it has not run, will."""
    has_code = bool(journal.state().last_code)
    description = None if has_code else read_description(journal.store, journal.key)
    return description.uses.code if description else journal.state().last_code


def _member(entry: Entry) -> str:
    return entry.path.encode(errors="backslashreplace").decode()  # Zip names must be UTF-8.
