"""Which objects respot can show that it wrote. A store may lie among other people's files.

An object is respot's if it is a record that reads as one, if such a record lists it, or if the
journal has the attempt that writes it.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from respot.base.parallel import in_parallel
from respot.files.listing import Listing, content_digest
from respot.journal.records import Record
from respot.store import json_records, paths
from respot.store.api import Object, Store
from respot.store.catalog.last_submission import LastRun, LastTarget
from respot.store.catalog.reuses import Reuses
from respot.store.catalog.submissions import Sent
from respot.store.index_entries import IndexEntry
from respot.store.inputs.sources import download_name
from respot.store.journal import Journal
from respot.store.rereading import DamagedError, read_listed
from respot.store.transfers.listings import decode_listing
from respot.store.transfers.sending import object_path

_DIGEST = "[0-9a-f]{32}"
_LARGEST_ENTRY = 1 << 20
_UNFINISHED_WRITE = re.compile(rf"(?s).*/{re.escape(paths.TEMPORARY)}[0-9a-f]{{16}}(\.link)?")
# From a key's folder, and from an attempt's.
_OF_KEY = re.compile(
    rf"(journal/\d{{8,}}|about|tracking|(joins|given)/\d+|(inputs|read|journal/shelves)/{_DIGEST}"
    rf"|told/{_DIGEST}-\d+)\.json"
)
_OF_ATTEMPT = re.compile(
    r"heartbeat\.json|sent-to-\w+|nodes/(\d+|alarm)\.json|wandb/[^/]+/synced"
    r"|(log|roles/[^/]+)/\d{8,}\.txt|(nodes/\d+/)?(index/)?rows/\d{8,}\.jsonl"
)
_IN_UPLOAD = re.compile(
    r"(?s)(?P<upload>checkpoints/\d{6,}|output(/checkpoints)?|work|wandb/[^/]+/\d{6,})(/nodes/\d+)?/"
    rf"((?P<record>listing\.jsonl|request\.json)|files/.+|renamed/{_DIGEST})"
)


class _Run(Struct, frozen=True):
    id: str
    has_output: bool


def own_shared(store: Store, objects: Sequence[Object]) -> list[Object]:
    """Of objects outside `tasks`."""
    shown = in_parallel(lambda one: _shown_by(store, one), objects, store.files_at_once)
    proven = {path for found in shown for path in found}
    return _unlinked(store, (o for o in objects if o.path in proven or is_unfinished_write(o.path)))


def own_in_key(journal: Journal, newest: Record, objects: Sequence[Object]) -> list[Object]:
    """Of objects in a key's folder. An upload with no listing is its attempt's as a whole."""
    store, top = journal.store, paths.task_path(journal.key)
    own, uploads, listings = set[str](), dict[str, str](), list[str]()
    for path in (one.path for one in objects):
        rest = path[len(top) + 1 :]
        attempt = re.fullmatch(r"(?s)attempts/(\d{4,})/(.*)", rest)
        if _OF_KEY.fullmatch(rest) or is_unfinished_write(path):
            own.add(path)
        elif not attempt or int(attempt[1]) >= newest.state.next_attempt:
            continue
        elif (part := _IN_UPLOAD.fullmatch(attempt[2])) and not part["record"]:
            uploads[path] = f"{top}/attempts/{attempt[1]}/{part['upload']}"
        elif part or _OF_ATTEMPT.fullmatch(attempt[2]):
            own.add(path)
            listings += [path] * path.endswith("/listing.jsonl")
    for listed in in_parallel(lambda p: _listed_in(store, p), listings, store.files_at_once):
        own.update(listed)
    unlisted = {
        path: upload
        for path, upload in uploads.items()
        if path not in own and paths.listing_path(upload) not in own
    }
    if unlisted:  # Unless it was dropped: its files have then gone with its listing.
        states = in_parallel(journal.at, range(newest.number + 1), store.files_at_once)
        dropped = {files.path for state in states for files in state.file_sets}
        dropped -= {files.path for files in newest.state.file_sets}
        own.update(path for path, upload in unlisted.items() if upload not in dropped)
    return _unlinked(store, (one for one in objects if one.path in own))


def is_unfinished_write(path: str) -> bool:
    """A folder store fills each file under a random name first."""
    return bool(_UNFINISHED_WRITE.fullmatch(path))


def is_behind_link(store: Store, path: str) -> bool:
    """A link in a store is somebody else's doing, and so may be what it leads to."""
    root = store.locate("")
    return bool(root and Path(os.path.realpath(root / path)) != root.resolve() / path)


def _unlinked(store: Store, objects: Iterable[Object]) -> list[Object]:
    if not (root := store.locate("")):
        return list(objects)
    is_behind = functools.cache(functools.partial(is_behind_link, store))
    return [
        one
        for one in objects
        if not (is_behind(os.path.dirname(one.path)) or os.path.islink(f"{root}/{one.path}"))
    ]


def _shown_by(store: Store, one: Object) -> Sequence[str]:
    """If it is a record of respot's: itself, and the objects that it lists."""
    path, (top, _, name) = one.path, one.path.partition("/")
    stem, is_small = name.partition("/")[0].removesuffix(".json"), one.size < _LARGEST_ENTRY
    read = functools.partial(read_listed, store, path)
    with suppress(ValueError, DamagedError):
        if top in ("code", "data"):
            return _shown_by_listing(path, top, name[:32], read)
        if not name.endswith(".json"):
            return ()
        if top == paths.INDEX and is_small:
            entry = json_records.decode(IndexEntry, read())
            return [path] * (paths.index_entry_path(entry.key) == path)
        if top == paths.SENT and not name.endswith(".end.json"):
            sent = json_records.decode(Sent, read())
            return [path, paths.end_path_of(path)] * (sent.path == path)
        if top == "runs" and re.fullmatch("[0-9a-f]{16}/[^/]+", name) and is_small:
            json_records.decode(_Run, read())
        elif top == "runs" or not re.fullmatch(rf"{_DIGEST}\.json", name):
            return ()
        elif top == "labels":
            last = json_records.decode(LastRun, read())
            pipeline = last.pipeline or last.recipe.get("pipeline", "")
            return [path] * (paths.label_path(pipeline, last.label) == path)
        elif top == paths.REUSES:
            return [path] * (
                paths.reuses_path(json_records.decode(Reuses, read()).pipeline) == path
            )
        elif top == "pipelines":
            json_records.decode(LastTarget, read())
        else:  # Lists of inputs and submissions are named by their content.
            json_records.decode(object, read(), named=stem)
        return [path]
    return ()


def _shown_by_listing(path: str, top: str, content: str, read: Callable[[], bytes]) -> list[str]:
    folder = paths.data_path(content)
    own = paths.code_listing_path(content) if top == "code" else paths.listing_path(folder)
    if path not in (own, paths.draft_path(own)) or not re.fullmatch(_DIGEST, content):
        return []
    listing = decode_listing(read(), path)
    if content not in (
        content_digest(listing),
        listing and download_name(content, listing[0].path),
    ):
        return []
    files = [paths.code_archive_path(content)] if top == "code" else _objects_of(folder, listing)
    return [path, *files]


def _listed_in(store: Store, path: str) -> list[str]:
    with suppress(DamagedError):
        listing = decode_listing(read_listed(store, path), path)
        folder = path.rpartition("/")[0]
        # A task that uses an output in place has all of it copied to the output's own folder.
        copies = _objects_of(folder, listing) if "output" in folder.split("/")[4:5] else []
        return [*(entry.object for entry in listing), *copies]
    return []


def _objects_of(folder: str, listing: Listing) -> list[str]:
    return [object_path(folder, e.path) for e in listing if e.kind != "folder"]
