"""Addresses of stores and data: a path on this machine, or a place in a bucket."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

# A password would end up in definitions and in the store.
MLFLOW_URI = r"https?://[^@/\s]+(/\S*)?"
_BUCKET = re.compile(r"(s3|gs|az)://[\w.-]+(/(?!\.\.?(/|$))[^/\x00-\x1f]+)*/?")


def is_bucket(address: str) -> bool:
    return "://" in address


def resolve_address(address: str, base: Path) -> str:
    """The address with a path made absolute. Raises ValueError for one that is neither kind."""
    if address.startswith("file://"):
        return unquote(urlsplit(address).path)
    if address and not re.match(r"\w+:/", address):
        return os.path.normpath(base / os.path.expanduser(address))
    if not _BUCKET.fullmatch(address):
        raise ValueError(
            f'"{address}" is not a path, or an address such as s3://bucket/prefix, gs://… or az://…'
        )
    return address.rstrip("/")
