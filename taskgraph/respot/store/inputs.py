"""What a task reads: the outputs of its needs and its data, and whether they are the same."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from respot import files
from respot.errors import RespotError, name_some
from respot.files import Entry, Listing
from respot.journal.records import Bundle, State
from respot.store import transfer
from respot.store.location import Store


@dataclass(frozen=True)
class Input:
    """One folder under `inputs`, filled from a task's output or from stored data."""

    path: str
    key: str = ""
    globs: Sequence[str] = ()
    data: str = ""  # a content digest


@dataclass(frozen=True)
class Source:
    """An input, resolved to files in the store."""

    path: str
    bundle: Bundle
    listing: Listing


def inputs_name(inputs: Sequence[Input]) -> str:
    return files.digest([asdict(item) for item in inputs])


def put_inputs(store: Store, inputs: Sequence[Input]) -> None:
    data = json.dumps([asdict(item) for item in inputs], indent=1).encode()
    store.write(f"inputs/{inputs_name(inputs)}.json", data)


def get_inputs(store: Store, name: str) -> list[Input]:
    path = f"inputs/{name}.json"
    data = store.read(path)
    if data is None:
        raise RespotError(
            f"this task's list of inputs is not in the store {store.url}. "
            "Render it with `respot render --upload`."
        )
    try:
        inputs = [Input(**item) for item in json.loads(data)]
    except (ValueError, TypeError):
        inputs = []
    if inputs_name(inputs) != name or not all(files.is_inner_path(item.path) for item in inputs):
        raise transfer.DamagedError(f"{store.url}/{path} is damaged. Submit the task again.")
    return inputs


def put_data(store: Store, root: Path, listing: Listing) -> None:
    """Store a listing with checksums under its `files.content_digest`, unless it is there."""
    path = f"data/{files.content_digest(listing)}"
    if transfer.find_bundle(store, path) is None:
        transfer.upload(store, path, root, listing)


def resolve(store: Store, item: Input, state_of: Callable[[str], State]) -> Source:
    if item.data:
        bundle = transfer.find_bundle(store, f"data/{item.data}")
        if bundle is None:
            raise RespotError(f'the data "{item.path}" is not in the store {store.url}')
    elif (bundle := state_of(item.key).output) is None:
        raise RespotError(f"this task needs {item.key}, which has not finished")
    return Source(item.path, bundle, _select(transfer.read_listing(store, bundle), item))


def content_of(store: Store, item: Input, state_of: Callable[[str], State]) -> str:
    """The content digest of what `resolve` would give, with as few reads as can be."""
    if item.data:
        return item.data
    if not item.globs and (output := state_of(item.key).output):
        return output.content
    return files.content_digest(resolve(store, item, state_of).listing)


def fingerprint(contents: Iterable[tuple[str, str]]) -> str:
    """Name what a task reads, from each input's path and content digest."""
    return files.digest(sorted(contents))


def _select(listing: Listing, item: Input) -> Listing:
    if not item.globs:
        return listing
    from respot.globs import matching

    paths = [entry.path for entry in listing]
    wanted: set[str] = set()
    for glob in item.globs:
        if not (found := matching(glob, paths)):
            raise RespotError(
                f'"{glob}" matches nothing in the output of {item.key}, '
                f"which has {name_some(paths) or 'no files'}"
            )
        wanted.update(found)
    for entry in listing:
        if entry.kind == "link" and entry.path in wanted:
            wanted.update(_pointed_at(entry, paths))
    return [entry for entry in listing if entry.path in wanted]


def _pointed_at(link: Entry, paths: Iterable[str]) -> list[str]:
    target = os.path.normpath(os.path.join(os.path.dirname(link.path), link.target))
    return [path for path in paths if f"{path}/".startswith(f"{target}/")]
