"""What a task reads: the outputs of its needs and its data, and whether they are the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from msgspec import Struct

from respot.base.addresses import is_bucket
from respot.base.debug import best_effort
from respot.base.errors import RespotError, name_some
from respot.base.retry import STORE_TIMEOUT, Patience, Retry
from respot.files.checksums import digest
from respot.files.globs import matching
from respot.files.listing import (
    Listing,
    content_digest,
    encode_listing,
    is_inner_path,
    select,
    total_size,
)
from respot.journal.records import State
from respot.store import json_records
from respot.store.api import Store
from respot.store.inputs import in_place
from respot.store.paths import data_path, draft_path, inputs_path, listing_path, read_inputs_path
from respot.store.rereading import AbsentError, DamagedError, require
from respot.store.transfers import fetching
from respot.store.transfers.listings import find_file_set, read_listing, read_unpinned
from respot.store.transfers.progress import Meter
from respot.store.transfers.sending import Progress, UploadedFiles, upload

if TYPE_CHECKING:
    from respot.store.backends.bucket import Bucket


ABSENT = "absent"  # the content of an optional need that has failed
_LATER = ("in_place", "is_optional", "upon")


class Input(Struct, frozen=True):
    """One folder under `inputs`, filled from a task's output or from data."""

    path: str
    key: str = ""
    globs: Sequence[str] = ()
    data: str = ""  # the content digest of local data, or a `download_name`
    url: str = ""  # of data in a bucket, or of a path that is used in place
    in_place: bool = False
    is_optional: bool = False
    upon: Sequence[str] = ()  # if so, the keys that its key cannot do without, however indirectly

    @property
    def plain(self) -> dict[str, object]:
        """As it is stored and digested, which for most is as respot 0.1.0 had it."""
        fields = json_records.fields_of(self).items()
        return {name: value for name, value in fields if name not in _LATER or value}


class Source(NamedTuple):
    """An input, resolved to the files that it has now."""

    path: str
    content: str
    size: int
    fetch: Callable[[Path, Progress, Retry], None]
    versions: Mapping[str, str]  # by path, something that changes with the file
    address: str = ""  # for the command, in place of its folder under `inputs`


def inputs_name(inputs: Sequence[Input]) -> str:
    return digest([item.plain for item in inputs])


def put_inputs(store: Store, inputs: Sequence[Input]) -> None:
    json_records.write(store, inputs_path(inputs_name(inputs)), [item.plain for item in inputs])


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


def download_name(sha256: str, file: str) -> str:
    """Known before the file is fetched. Its end shows `gc` that respot has made it."""
    return sha256[:24] + digest([sha256[:24], file])[:8]


def put_data(store: Store, root: Path, listing: Listing, meter: Meter, name: str = "") -> None:
    """Store a listing with checksums, by default under its `content_digest`, unless it is there."""
    path = data_path(name or content_digest(listing))
    if find_file_set(store, path) is None:
        patience, known = Patience(STORE_TIMEOUT, meter.say), UploadedFiles()
        draft = draft_path(listing_path(path))  # `gc` can then clear up after a kill.
        if store.is_collected:
            patience(lambda: store.write(draft, encode_listing(listing)))
        patience(lambda: upload(store, path, root, listing, meter, known, patience.went_on))
        with best_effort("deleting a draft, which `gc` will", RespotError):
            store.delete([draft])


def resolve(store: Store, item: Input, state_of: Callable[[str], State]) -> Source:
    if _is_absent(item, state_of):
        return Source(item.path, ABSENT, 0, _leave_out, {})
    if item.url and not is_bucket(item.url):
        versions = in_place.list_path(item.url)
        return Source(item.path, in_place.content_of(versions), 0, _leave, versions)
    if item.url:
        from respot.store.transfers.bucket_data import list_bucket_data

        data = list_bucket_data(item.url)
        if item.in_place:
            return Source(item.path, data.content, 0, _leave, data.versions)
        return Source(item.path, data.content, data.size, data.fetch, data.versions)
    file_set = None
    if item.data:
        missing = f'the data "{item.path}" is not in the store {store.url}'
        whole = read_unpinned(store, listing_path(data_path(item.data)), missing)
    elif file_set := state_of(item.key).output:
        whole = read_listing(store, file_set)
    else:
        raise AbsentError(f"this task needs {item.key}, which has not finished")
    listing = _select(whole, item)
    fetch = functools.partial(fetching.download, store, listing)
    content = item.data or content_digest(listing)
    source = Source(item.path, content, total_size(listing), fetch, versions_in(listing))
    if not item.in_place or not store.is_browsable:  # Artifacts have no address to read from.
        return source
    source = source._replace(size=0)
    if not is_bucket(store.url):
        return source._replace(fetch=functools.partial(in_place.link_to, store, listing))
    assert file_set
    gather = functools.partial(in_place.gather, cast("Bucket", store), file_set, listing)
    return source._replace(fetch=gather, address=in_place.address_of(store, file_set))


def _is_absent(item: Input, state_of: Callable[[str], State]) -> bool:
    """A key keeps an outdated output until it runs again, which a failure may have prevented."""
    if not item.is_optional:
        return False
    if not (state := state_of(item.key)).output:
        return True
    earlier = (state_of(key) for key in (item.key, *item.upon) if state.may_reset)
    return any(
        not one.output or (one.may_reset and (one.failed or one.cancelled)) for one in earlier
    )


def _leave_out(folder: Path, progress: Progress, retry: Retry) -> None:
    """The folder for all instances is there, even if it is empty."""
    folder.parent.mkdir(parents=True, exist_ok=True)


def _leave(folder: Path, progress: Progress, retry: Retry) -> None:
    """The command has its address."""


def versions_in(listing: Listing) -> dict[str, str]:
    files = (entry for entry in listing if entry.kind != "folder")
    return {
        entry.path: (entry.checksum or entry.target) + "x" * entry.executable for entry in files
    }


def versions_of(sources: Iterable[Source]) -> dict[str, str]:
    return {f"{s.path}/{path}": version for s in sources for path, version in s.versions.items()}


def current_fingerprint(
    store: Store, items: Iterable[Input], state_of: Callable[[str], State], reader: State
) -> str:
    """The fingerprint of what an attempt would read now."""
    return fingerprint((i.path, _content_of(store, i, state_of, reader)) for i in items)


def current_versions(
    store: Store, item: Input, state_of: Callable[[str], State], reader: State
) -> Mapping[str, str]:
    """A laptop or a driver may lack a path that is used in place, and takes it to be unchanged."""
    try:
        return resolve(store, item, state_of).versions
    except AbsentError:
        if not item.url or is_bucket(item.url):
            raise
    read = json_records.read_twice(
        store, read_inputs_path(reader.key, reader.inputs), dict[str, str]
    )
    own = f"{item.path}/"
    return {p[len(own) :]: version for p, version in (read or {}).items() if p.startswith(own)}


def _content_of(store: Store, item: Input, state_of: Callable[[str], State], reader: State) -> str:
    """The content digest of what `resolve` would give, with as few reads as can be."""
    if item.data:
        return item.data
    if _is_absent(item, state_of):
        return ABSENT
    if item.url and not is_bucket(item.url):
        return in_place.content_of(current_versions(store, item, state_of, reader))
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
