"""What a submission knows of a key and its attempts do not: what it was made from, and reads."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from respot.files.listing import is_under
from respot.journal.records import About
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import description_path


class Uses(Struct, frozen=True):
    """What must stay in the store for some tasks to run."""

    keys: tuple[str, ...] = ()  # whose output or checkpoint they read
    code: str = ""
    data: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()


class Description(Struct, frozen=True):
    about: About
    variables: dict[str, str]  # all that it uses, and those of its matrix
    recipe: dict[str, Any]
    uses: Uses
    optional: tuple[str, ...] = ()  # the keys among its needs that it can do without


def write_description(store: Store, key: str, description: Description) -> None:
    json_records.write(store, description_path(key), description)


def read_description(store: Store, key: str) -> Description | None:
    if not store.is_browsable:
        return None
    return json_records.read(store, description_path(key), Description)


def checkout_of(folder: Path, files: Iterable[str]) -> About:
    """The git commit that is checked out there, if any. Of untracked files only `files` count."""
    folder = folder.resolve()
    top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)
    with suppress(OSError, subprocess.SubprocessError):
        if top:
            status = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames"]
            words = ["git", "--no-optional-locks", *status, "-unormal", "-z", "."]
            said = subprocess.run(words, cwd=folder, capture_output=True, timeout=5, check=True)
            lines = os.fsdecode(said.stdout).split("\0")
            commit = re.fullmatch("# branch.oid ([0-9a-f]+)", lines[0])
            untracked = {line[2:].rstrip("/") for line in lines if line.startswith("? ")}
            is_uncommitted = any(line[:1] not in "#?" for line in lines) or any(
                is_under(os.path.relpath(folder / path, top), untracked) for path in files
            )
            return About(commit=commit[1] if commit else "", is_uncommitted=is_uncommitted)
    return About()
