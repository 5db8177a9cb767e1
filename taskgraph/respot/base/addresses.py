"""Addresses of stores and data: a path on this machine, or a place in a bucket."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

ARTIFACTS = "taskcluster://private/respot"
_ARTIFACTS = re.compile(r"taskcluster://(?!public(/|$))[\w-]+(/[\w-]+)*/?", re.ASCII)
_BUCKET = re.compile(r"(s3|gs|az)://[\w.-]+(/(?!\.\.?(/|$))[^/\x00-\x1f]+)*/?")


def is_bucket(address: str) -> bool:
    return "://" in address


def is_artifacts(address: str) -> bool:
    return address.startswith("taskcluster://")


def is_on_the_web(address: str) -> bool:
    return address.lower().startswith(("https://", "http://"))


def web_file_name(url: str) -> str:
    name = unquote(re.split("[?#]", url)[0].partition("://")[2].partition("/")[2])
    name = name.rpartition("/")[2]
    return name if name.strip(".") and name.isprintable() and len(name.encode()) < 256 else "file"


def resolve_store(address: str, base: Path) -> str:
    """As `resolve_address`. A store may also be Taskcluster's artifacts, under some prefix."""
    if address == "taskcluster":
        return ARTIFACTS
    if not address.startswith("taskcluster:"):
        return resolve_address(address, base)
    if not _ARTIFACTS.fullmatch(address):
        raise ValueError(
            f'"{address}" must be like {ARTIFACTS}: a prefix of letters, digits, _, - and / '
            "for artifacts' names, and not under public/"
        )
    return address.rstrip("/")


def resolve_address(address: str, base: Path) -> str:
    """The address with a path made absolute. Raises ValueError for one that is neither kind."""
    if address.startswith("file://"):
        return unquote(urlsplit(address).path)
    if address and not re.match(r"\w+:/", address):
        return os.path.normpath(base / os.path.expanduser(address))
    return _checked(address)


def bucket_in(text: str) -> str:
    """The bucket's address that a folder's setting is, or "" for a path. Raises ValueError."""
    return _checked(text) if re.match(r"\w+://|(s3|gs|az):/", text) else ""


def _checked(text: str) -> str:
    if not _BUCKET.fullmatch(text):
        raise ValueError(
            f'"{text}" is not a path, or an address such as s3://bucket/prefix, gs://… or az://…'
        )
    return text.rstrip("/")


def is_within(address: str, other: str) -> bool:
    return f"{address}/".startswith(f"{other}/")
