"""What a submission knows of a key and its attempts do not: what it was made from, and reads."""

from __future__ import annotations

import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from respot.journal.records import About
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import brief_path


@dataclass(frozen=True)
class Uses:
    """What must stay in the store for some tasks to run."""

    keys: tuple[str, ...] = ()  # whose output or checkpoint they read
    code: str = ""
    data: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Brief:
    about: About
    variables: dict[str, str]  # all that it uses, and those of its matrix
    recipe: dict[str, Any]
    uses: Uses


def write_brief(store: Store, key: str, brief: Brief) -> None:
    json_records.write(store, brief_path(key), brief)


def read_brief(store: Store, key: str) -> Brief | None:
    return None if store.objects_expire else json_records.read(store, brief_path(key), Brief)


def commit_of(folder: Path) -> str:
    """The git commit that is checked out there, if any."""
    folder = folder.absolute()
    with suppress(OSError, subprocess.SubprocessError):
        if any((parent / ".git").exists() for parent in (folder, *folder.parents)):
            words = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=5)
            return done.stdout.strip()
    return ""
