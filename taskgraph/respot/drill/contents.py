"""What is compared of a file: its tensors, without the dates and chance names around them."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from respot.base.errors import RespotError
from respot.files.checksums import checksum_of
from respot.files.listing import Entry, is_under
from respot.files.reading import read_chunks
from respot.formats.checkpoints import holds_weights

_MANIFEST = "manifest.ocdbt"  # of the database in which Orbax keeps arrays
_OF_DATABASE = re.compile(r"((?:.*?/)??)(ocdbt\.process_\w+/)?(manifest\.ocdbt|d/[0-9a-f]{32})")


def is_weights(path: str) -> bool:
    return holds_weights(path) or path.endswith(_MANIFEST)


def contents_of(store: Path, entries: Collection[Entry]) -> Iterator[tuple[str, object]]:
    """Paths, each with something that is equal for equal content."""
    paths = {entry.path for entry in entries}
    for entry in entries:
        part = _OF_DATABASE.fullmatch(entry.path)
        if not part or part[1] + _MANIFEST not in paths:
            yield from _of_file(store, entry)
        elif entry.path == part[1] + _MANIFEST:
            within = [e for e in entries if not part[1] or is_under(e.path, {part[1][:-1]})]
            yield entry.path, _of_database(store, part[1], within)


def _of_file(store: Path, entry: Entry) -> Iterator[tuple[str, object]]:
    """A zip of other files, as Keras and Stable-Baselines3 write, counts as a folder."""
    if entry.kind != "file" or not zipfile.is_zipfile(store / entry.object):
        yield entry.path, entry.checksum or entry.target
        return
    try:
        with zipfile.ZipFile(store / entry.object) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile:
        members = []
    if entry.path.endswith((".zip", ".keras")) and members:
        yield from ((f"{entry.path}/{m.filename}", (m.CRC, m.file_size)) for m in members)
        return
    yield entry.path, _tensors(entry.path, members) or entry.checksum


def mark_of(file: Path) -> object:
    """For a file that is in no store."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        if tensors := _tensors(file.name, archive.infolist()):
            return tensors
    return checksum_of(read_chunks(file))


def _tensors(path: str, members: Sequence[zipfile.ZipInfo]) -> list[tuple[int, int]]:
    tensors = (m for m in members if re.search(r"/data/\d+$|\.npy$", m.filename))
    is_whole = holds_weights(path) and not path.endswith(".distcp")
    return sorted((m.CRC, m.file_size) for m in tensors) if is_whole else []


def _of_database(store: Path, prefix: str, entries: Collection[Entry]) -> object:
    """Its files get their names and their bounds by chance, so only a reader can compare two."""
    try:
        import tensorstore
    except ImportError:
        raise RespotError(
            f"comparing Orbax's {prefix}{_MANIFEST} needs tensorstore. Install it beside respot, "
            f"or pass --ignore '{prefix}*'"
        ) from None
    with tempfile.TemporaryDirectory() as top:
        for entry in (entry for entry in entries if entry.kind == "file"):
            (link := Path(top, entry.path)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(store / entry.object)
        base = {"driver": "file", "path": f"{top}/{prefix}"}
        database = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
        return {key: checksum_of([database[key]]) for key in database.list().result()}
