"""What a task reads: the outputs of its needs and its data, and whether they are the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from respot.base.errors import RespotError, name_some
from respot.base.retry import STORE_TIMEOUT, Patience, Retry
from respot.files.checksums import digest
from respot.files.globs import matching
from respot.files.listing import Listing, content_digest, is_inner_path, select, total_size
from respot.journal.records import State
from respot.store import fetching, json_records, transfer
from respot.store.api import Store
from respot.store.paths import data_path, inputs_path, listing_path
from respot.store.progress import Meter
from respot.store.rereading import AbsentError, DamagedError, require


@dataclass(frozen=True)
class Input:
    """One folder under `inputs`, filled from a task's output or from data."""

    path: str
    key: str = ""
    globs: Sequence[str] = ()
    data: str = ""  # the content digest of local data
    url: str = ""  # of data in a bucket


class Source(NamedTuple):
    """An input, resolved to the files that it has now."""

    path: str
    content: str
    size: int
    fetch: Callable[[Path, transfer.Progress, Retry], None]
    versions: Mapping[str, str]  # by path, something that changes with the file


def inputs_name(inputs: Sequence[Input]) -> str:
    return digest([vars(item) for item in inputs])


def put_inputs(store: Store, inputs: Sequence[Input]) -> None:
    json_records.write(store, inputs_path(inputs_name(inputs)), inputs)


def get_inputs(store: Store, name: str) -> list[Input]:
    def decode(data: bytes) -> list[Input]:
        try:
            inputs = json_records.decode(list[Input], data, named=name)
        except ValueError:
            inputs = []
        if not inputs or not all(is_inner_path(item.path) for item in inputs):
            raise DamagedError(f"{store.url}/{path} is damaged. Submit the task again.")
        return inputs

    path = inputs_path(name)
    missing = (
        f"this task's list of inputs is not in the store {store.url}. "
        "Render it with `respot render --upload`."
    )
    return require(store, path, decode, missing)


def put_data(store: Store, root: Path, listing: Listing, meter: Meter) -> None:
    """Store a listing with checksums under its `content_digest`, unless it is there."""
    path = data_path(content_digest(listing))
    if transfer.find_file_set(store, path) is None:
        patience, known = Patience(STORE_TIMEOUT, meter.say), transfer.UploadedFiles()
        patience(
            lambda: transfer.upload(store, path, root, listing, meter, known, patience.went_on)
        )


def resolve(store: Store, item: Input, state_of: Callable[[str], State]) -> Source:
    if item.url:
        from respot.store.bucket_data import list_bucket_data

        data = list_bucket_data(item.url)
        return Source(item.path, data.content, data.size, data.fetch, data.versions)
    if item.data:
        missing = f'the data "{item.path}" is not in the store {store.url}'
        whole = transfer.read_unpinned(store, listing_path(data_path(item.data)), missing)
    elif file_set := state_of(item.key).output:
        whole = transfer.read_listing(store, file_set)
    else:
        raise AbsentError(f"this task needs {item.key}, which has not finished")
    listing = _select(whole, item)
    fetch = functools.partial(fetching.download, store, listing)
    return Source(
        item.path, content_digest(listing), total_size(listing), fetch, versions_in(listing)
    )


def versions_in(listing: Listing) -> dict[str, str]:
    files = (entry for entry in listing if entry.kind != "folder")
    return {
        entry.path: (entry.checksum or entry.target) + "x" * entry.executable for entry in files
    }


def versions_of(sources: Iterable[Source]) -> dict[str, str]:
    return {f"{s.path}/{path}": version for s in sources for path, version in s.versions.items()}


def current_fingerprint(
    store: Store, items: Iterable[Input], state_of: Callable[[str], State]
) -> str:
    """The fingerprint of what an attempt would read now."""
    return fingerprint((item.path, _content_of(store, item, state_of)) for item in items)


def _content_of(store: Store, item: Input, state_of: Callable[[str], State]) -> str:
    """The content digest of what `resolve` would give, with as few reads as can be."""
    if item.data:
        return item.data
    if item.key and not item.globs and (output := state_of(item.key).output):
        return output.content
    return resolve(store, item, state_of).content


def fingerprint(contents: Iterable[tuple[str, str]]) -> str:
    """Name what a task reads, from each input's path and content digest."""
    return digest(sorted(contents))


def _select(listing: Listing, item: Input) -> Listing:
    if not item.globs:
        return listing
    paths = [entry.path for entry in listing]
    wanted: set[str] = set()
    for glob in item.globs:
        if not (found := matching(glob, paths)):
            raise RespotError(
                f'"{glob}" matches nothing in the output of {item.key}, '
                f"which has {name_some(paths) or 'no files'}"
            )
        wanted.update(found)
    return select(listing, wanted)
