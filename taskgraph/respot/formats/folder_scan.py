"""Reading a checkpoint folder by a format: which saves it has, and whether each is complete."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from respot.files.listing import Entry, Listing
from respot.formats.checkpoints import LIGHTNING, RECOGNISED, Format
from respot.formats.file_checks import is_complete_file, is_zip
from respot.formats.names import is_log, is_temporary


class Candidate(NamedTuple):
    name: str  # its path in the checkpoint folder; "." for the folder itself
    members: Listing


def recognise(root: Path, listing: Listing) -> Format | None:
    for known in RECOGNISED:
        signs = [e for e in listing if e.kind == "file" and re.fullmatch(known.sign, e.path)]
        if known is LIGHTNING:  # Others call their files .ckpt too.
            signs = [entry for entry in signs if is_zip(root / entry.path)]
        if signs and (not known.pointer or any(re.fullmatch(known.path, e.path) for e in listing)):
            return known
    return None


class FolderScan:
    def __init__(self, root: Path, listing: Listing, format: Format) -> None:
        self._root, self._format = root, format
        self._listing = [entry for entry in listing if entry.kind != "link"]

    @functools.cached_property
    def candidates(self) -> list[Candidate]:
        matches = filter(None, (re.fullmatch(self._format.path, e.path) for e in self._listing))
        found = {name for name in (match[1] or "." for match in matches) if not is_temporary(name)}
        by_name: dict[str, list[Entry]] = {name: [] for name in sorted(found)}
        if self._format.members != ("{name}",):
            by_name = {name: self._matching(name, *self._format.members) for name in by_name}
        else:
            for entry in self._listing:
                path = entry.path
                while path and path not in by_name:
                    path = path.rpartition("/")[0]
                by_name.get(path or ".", []).append(entry)
        files = {n: [e for e in entries if e.kind == "file"] for n, entries in by_name.items()}
        return [Candidate(name, members) for name, members in files.items() if members]

    def lack(self, candidate: Candidate) -> str:
        """Why the format says that it is not complete, or "" if it is."""
        name, format = candidate.name, self._format
        last = next(iter(self._matching(name, format.last)), None)
        if format.last and not last:
            return f"it has no {self._fill(format.last, name)}"
        others = (e for e in self._matching(name, *format.after) if e.kind == "file")
        if last and any(e.modified > last.modified and not is_log(e.path) for e in others):
            return f"{last.path} is older than other files of it"
        if sentinel := self._matching(name, format.unless):
            return f"it has {sentinel[0].path}"
        if format.pointer and not self._is_pointed_at(name):
            return f"{self._fill(format.pointer, name)} does not name it"
        if 1 < len(format.members) > sum(entry.size > 0 for entry in candidate.members):
            return "a file of it is missing or empty"
        for entry in candidate.members:
            counts = entry == last or not entry.path.endswith(".json")  # Other JSON may be a log.
            if counts and self._is_cut(entry.path):
                return f"{entry.path} is cut short"
        return ""

    def pointer(self, name: str) -> str:
        return self._fill(self._format.pointer, name)

    def step(self, name: str) -> int | None:
        """As the trainer itself states it."""
        found = self._format.step and self._search(name, *self._format.step)
        return int(found) if found else None

    def has_stragglers(self, name: str) -> bool:
        return bool(self._matching(name, self._format.stragglers))

    def lacks_optimizer(self, name: str) -> bool:
        return bool(self._format.optimizer) and not self._matching(name, *self._format.optimizer)

    def _matching(self, name: str, *globs: str) -> list[Entry]:
        patterns = [fnmatch.translate(self._fill(g, name, escape=True)) for g in globs if g]
        regex = re.compile("|".join(patterns))
        return [entry for entry in self._listing if patterns and regex.match(entry.path)]

    def _fill(self, template: str, name: str, escape: bool = False) -> str:
        name = glob.escape(name) if escape else name
        beside = name[: name.rfind("/") + 1]
        return template.format(name=name, beside=beside).removeprefix("./")

    def _search(self, name: str, file: str, regex: str) -> str:
        text = self._text_of(self._fill(file, name)) if file else os.path.basename(name)
        return match[1] if (match := re.search(regex, text)) else ""

    def _is_cut(self, path: str) -> bool:
        return is_complete_file(self._root / path) is False

    def _text_of(self, path: str) -> str:
        with suppress(OSError):  # It is not there yet, or no longer.
            return (self._root / path).read_text(errors="replace")
        return ""

    def _is_pointed_at(self, name: str) -> bool:
        named = self._search(name, self._format.pointer, r"(\S+)")
        return named in (os.path.basename(name), str(self.step(name)))
