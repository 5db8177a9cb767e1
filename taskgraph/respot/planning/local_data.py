"""Listing a task's local `data`. Checksums are remembered, as data can be very large."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from pathlib import Path

from respot.base import folders
from respot.base.debug import best_effort
from respot.base.errors import UsageError, explain
from respot.files.checksums import checksum_of, digest
from respot.files.listing import Entry, content_digest, scan
from respot.files.reading import read_chunks
from respot.store import json_records

# A file written just now could change again and keep its times.
_SETTLED_NS = 2_000_000_000


@dataclass(frozen=True)
class LocalData:
    root: Path
    listing: list[Entry]
    digest: str


def list_data(path: Path, project: Path) -> LocalData:
    root, names = (path, None) if path.is_dir() else (path.parent, [path.name])
    memory = project / folders.HOME / "checksums" / f"{digest(str(path))}.json"
    known: dict[str, str] = {}
    with best_effort("reading remembered checksums", OSError, ValueError):
        known = json_records.decode(dict[str, str], memory.read_bytes())
    remembered, listing, now = {}, [], time.time_ns()
    try:
        for entry in scan(root, names):
            if entry.kind == "file":
                stamp = f"{entry.path} {entry.stamp}"
                checksum = known.get(stamp) or checksum_of(
                    read_chunks(root / entry.path, entry.size)
                )
                entry = replace(entry, checksum=checksum)
                if now - entry.stamp[-1] > _SETTLED_NS:
                    remembered[stamp] = checksum
            listing.append(entry)
    except OSError as error:
        raise UsageError(f"cannot read the data {explain(error)}") from None
    if remembered != known:
        with best_effort("remembering checksums", OSError):
            folders.make_folder(memory.parent)
            memory.write_bytes(json_records.encode(remembered))
    return LocalData(root, listing, content_digest(listing))
