"""The project copy: the files of the project folder that an attempt gets."""

from __future__ import annotations

import functools
import math
import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from respot.base import folders
from respot.base.errors import UsageError, explain
from respot.base.units import size_text
from respot.files.checksums import checksum_of
from respot.files.listing import Entry, content_digest, is_private, is_under, scan, total_size
from respot.files.reading import read_chunks

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_SIZE = 250_000_000
_NEVER = {".git", ".env", "__pycache__", folders.HOME, folders.DOWNLOADS}
_HOLDS_SECRETS = re.compile(r"(^|/)\.(env(rc|\.[^/]*)|netrc)$")


class Project:
    def __init__(self, root: Path, left_out: Iterable[Path], sources: Sequence[Path]) -> None:
        """`left_out` has the store, then data and such. `sources` define the pipeline."""
        self.root = root
        self.sources = _inside(root, sources)
        store, *others = left_out
        self._ignored = _Ignored(root, _inside(root, [store, *others]), store)
        self._entries = self._scan(())
        self._aliases = _aliases(root, self._entries, others)
        # A log that is still growing is taken as it stands now.
        self._sizes = {entry.path: entry.size for entry in self._entries if entry.kind == "file"}
        self.files = set(self._sizes)
        # Under a umask that makes the pipeline file private too, a mode says nothing of a file.
        private = {entry.path for entry in self._entries if entry.private} & self.files
        self.private = set() if any(is_private(os.stat(path)) for path in sources[:1]) else private
        # These stay behind, unless a task names one.
        self.withheld = self.private.union(filter(_HOLDS_SECRETS.search, self.files))
        self._links = tuple(f"{entry.path}/" for entry in self._entries if entry.kind == "link")
        self._checksums: dict[str, str] = {}
        self._check_size([e for e in self._entries if not is_under(e.path, self._aliases)])

    def has(self, path: str) -> bool:
        """Whether the copy has this file, be it through a link."""
        if path in self.files:
            return True
        return f"{path}/".startswith(self._links) and os.path.isfile(self.root / path)

    def checksum(self, path: str) -> str:
        if path not in self._checksums:
            try:
                chunks = read_chunks(self.root / path, self._sizes.get(path, math.inf))
                self._checksums[path] = checksum_of(chunks)
            except OSError as error:
                raise UsageError(f"cannot read the project file {explain(error)}") from None
        return self._checksums[path]

    @functools.cached_property
    def listing(self) -> list[Entry]:
        """With checksums, and without times, which a checkout does not keep."""
        entries = self._entries
        if self._aliases:  # Data under a second name stays behind too, unless a key counts on it.
            keyed = [(self.root / path).resolve() for path in self._checksums]
            unused = {
                path
                for path, real in self._aliases.items()
                if not any(file.is_relative_to(real) for file in keyed)
            }
            self._check_size(entries := self._scan(unused))
            entries = [replace(e, size=self._sizes.get(e.path, e.size)) for e in entries]
        return [
            replace(e, modified=0, checksum=self.checksum(e.path) if e.kind == "file" else "")
            for e in entries
            if e.path not in self.withheld
        ]

    @functools.cached_property
    def digest(self) -> str:
        return content_digest(self.listing)

    def _scan(self, but: Collection[str]) -> list[Entry]:
        try:
            return scan(self.root, skip=lambda path, kind: path in but or self._ignored(path, kind))
        except OSError as error:
            raise UsageError(f"cannot read the project folder: {explain(error)}") from None

    def _check_size(self, entries: list[Entry]) -> None:
        if (size := total_size(entries)) > MAX_SIZE:
            tops: Counter[str] = Counter()
            for entry in entries:
                top = entry.path if entry.size > MAX_SIZE / 20 else entry.path.partition("/")[0]
                tops[top] += entry.size
            raise UsageError(
                f"the project folder {self.root} holds {size_text(size)}, and every attempt gets a "
                f"copy; the limit is {size_text(MAX_SIZE)}. The largest parts are "
                + ", ".join(f"{path} ({size_text(part)})" for path, part in tops.most_common(5))
                + ". List them in .respotignore, or name them under a task's `data`."
            )


class _Ignored:
    """Says what stays behind, for `scan`."""

    def __init__(self, root: Path, left_out: Collection[str], store: Path) -> None:
        self._root = root
        home = root / folders.HOME
        self._ours = {os.path.realpath(path) for path in (store, home, home / "work")}
        self._paths = set(left_out)
        self._specs: dict[str, list[tuple[str, GitIgnoreSpec]]] = {}
        self._in_git = False

    def __call__(self, path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        specs = self._specs_for(parent)
        if name in _NEVER or name.startswith(f"{folders.HOME}-") or path in self._paths:
            return True
        if any(spec.match_file(path[len(base) :] + "/" * is_folder) for base, spec in specs):
            return True
        if is_folder and os.path.realpath(self._root / path) in self._ours:
            return True
        marks = ("pyvenv.cfg", "conda-meta")
        return is_folder and any(os.path.exists(self._root / path / mark) for mark in marks)

    def _specs_for(self, folder: str) -> list[tuple[str, GitIgnoreSpec]]:
        if folder not in self._specs:
            specs = list(self._specs_for(folder.rpartition("/")[0])) if folder else []
            base = f"{folder}/" if folder else ""
            if not folder or os.path.exists(self._root / folder / ".git"):
                ignored = _ignored_by_git(self._root / folder)
                self._paths.update(base + path for path in ignored or ())
                self._in_git = self._in_git or (not folder and ignored is not None)
            for name in [".respotignore"] if self._in_git else [".respotignore", ".gitignore"]:
                if os.path.isfile(file := self._root / folder / name):
                    specs.append((base, _read_spec(file)))
            self._specs[folder] = specs
        return self._specs[folder]


def _read_spec(file: Path) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec  # Slow to import, and git does this work in most projects.

    try:
        return GitIgnoreSpec.from_lines(file.read_text("utf-8-sig").splitlines())
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None


def _ignored_by_git(folder: Path) -> list[str] | None:
    """None outside a repository, and in a folder that its repository ignores as a whole."""
    flags = ("--others", "--ignored", "--exclude-standard", "--directory")
    command = ["git", "ls-files", "-z", *flags]
    try:
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    paths = [os.fsdecode(path).rstrip("/") for path in listed.split(b"\0") if path]
    return None if "." in paths else paths


def _aliases(root: Path, entries: Iterable[Entry], paths: Iterable[Path]) -> dict[str, str]:
    """The entries that are one of `paths` by way of a link, each with its real path."""
    real = {os.path.realpath(path) for path in set(paths) if os.path.exists(path)}
    inodes = {os.stat(path).st_ino for path in real}
    alike = (e.path for e in entries if e.kind == "folder" or (e.stamp and e.stamp[0] in inodes))
    found = {path: os.path.realpath(root / path) for path in alike} if real else {}
    return {path: target for path, target in found.items() if target in real}


def _inside(root: Path, paths: Iterable[Path]) -> set[str]:
    return {str(path.relative_to(root)) for path in paths if path.is_relative_to(root)}
