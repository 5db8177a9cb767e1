"""Listing a task's local `data`. Checksums are remembered, as data can be very large."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from respot.base import folders
from respot.base.errors import UsageError, explain
from respot.files.checksums import checksum_of, digest
from respot.files.listing import Entry, content_digest, scan
from respot.files.reading import read_chunks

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
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    remembered, listing, now = {}, [], time.time_ns()
    try:
        for entry in scan(root, names):
            if entry.kind == "file":
                stamp = f"{entry.path} {entry.stamp}"
                checksum = known.get(stamp) or checksum_of(read_chunks(root / entry.path))
                entry = replace(entry, checksum=checksum)
                if now - entry.stamp[-1] > _SETTLED_NS:
                    remembered[stamp] = checksum
            listing.append(entry)
    except OSError as error:
        raise UsageError(f"cannot read the data {explain(error)}") from None
    if remembered != known:
        with suppress(OSError):
            folders.make_folder(memory.parent)
            memory.write_text(json.dumps(remembered))
    return LocalData(root, listing, content_digest(listing))
