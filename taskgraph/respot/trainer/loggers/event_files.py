"""Reading TensorBoard's files. Its own reader would check each record, which takes long."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path


def read_records(path: Path) -> Iterator[bytes]:
    """A record is its length in 8 bytes, a checksum in 4, the event, and another checksum."""
    with open(path, "rb") as file:
        left = os.fstat(file.fileno()).st_size
        while size := int.from_bytes(file.read(12)[:8], "little"):
            if (left := left - size - 16) < 0:
                return
            yield file.read(size + 4)[:-4]
