"""Reading a checkpoint folder by a format: what in it may be a checkpoint, and how complete."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from respot.files.globs import matching
from respot.files.listing import Entry, Listing, is_under, select
from respot.formats.checkpoints import AUTO, LIGHTNING, RECOGNISED, Format, holds_weights
from respot.formats.file_checks import is_complete_file, is_zip
from respot.formats.ignored_names import is_temporary

_LOG_FOLDER = re.compile(r"(.*[-_])?logs?|runs|tb|tensorboard")
_TEXT = re.compile(r"[^.]*|.*\.(json|txt)")
_NEVER = re.compile(
    r".*\.(ya?ml|toml|ini|cfg|md|py|sh|png|jpe?g|svg|html|pdf|spm|index)"
    r"|.*(config|args|hparams|vocab|tokenizer|metrics|results).*\.(json|txt|model)|latest(\.txt)?"
)
_STEP = re.compile(r"(?:step|iter|iteration|update)s?[-_=]?(\d+)|^(\d+)$", re.IGNORECASE)


class Completeness(Enum):
    INCOMPLETE = "incomplete"
    UNPROVEN = "unproven"  # Nothing says that it is not complete.
    PROVEN = "proven"


class Candidate(NamedTuple):
    name: str  # its path in the checkpoint folder; "." for the folder itself
    step: int | None
    members: Listing

    @property
    def order(self) -> tuple[int, list[int]]:
        newest = max((e.modified for e in self.members if e.kind == "file"), default=0)
        return newest, [int(number) for number in re.findall(r"\d+", self.name)]


def name_pattern(name: str) -> str:
    """What a trainer's successive checkpoints have in common."""
    return re.sub(r"\d+(\.\d+)?", "N", name)


def torn_files(before: Listing, now: Listing, torn: Collection[Entry]) -> set[Entry]:
    """Files that are being opened to be overwritten.

    On a busy disk that takes a while, in which the file is already empty, but has its old time and
    is not yet among the process's open files.
    """
    had = {(e.path, e.stamp[0], e.modified) for e in before if e.size}
    empty = (entry for entry in now if entry.kind == "file" and not entry.size)
    known = {(e.path, e.stamp[0], e.modified) for e in torn} | had
    return {entry for entry in empty if (entry.path, entry.stamp[0], entry.modified) in known}


def recognise(root: Path, listing: Listing) -> Format:
    for known in RECOGNISED:
        signs = [e for e in listing if e.kind == "file" and re.fullmatch(known.sign, e.path)]
        if known is LIGHTNING:  # Others call their files .ckpt too.
            signs = [entry for entry in signs if is_zip(root / entry.path)]
        if signs and (not known.pointer or any(re.fullmatch(known.path, e.path) for e in listing)):
            return known
    return AUTO


class FolderScan:
    """One scan of a checkpoint folder."""

    def __init__(
        self,
        root: Path,
        listing: Listing,
        format: Format,
        extra: Sequence[str],
        torn: Collection[Entry] = (),
    ) -> None:
        self.root, self.format, self._torn = root, format, torn
        self.listing = [e for e in listing if not is_temporary(e.path)]
        self._files = {entry.path: entry for entry in self.listing if entry.kind == "file"}
        self.named = companions_by_glob(self.listing, extra)

    @functools.cached_property
    def candidates(self) -> list[Candidate]:
        """Oldest first."""
        names = self._plain_names() if self.format is AUTO else self._names()
        by_name: dict[str, list[Entry]] = {name: [] for name in names}
        if self.format.members != ("{name}",):
            by_name = {name: self._matching(name, *self.format.members) for name in names}
        else:
            for entry in self.listing:
                path = entry.path
                while path and path not in by_name:
                    path = path.rpartition("/")[0]
                by_name.get(path or ".", []).append(entry)
        found = [
            Candidate(name, self._step(name), members)
            for name, members in by_name.items()
            if any(entry.kind == "file" for entry in members)
        ]
        by_step = all(candidate.step is not None for candidate in found)
        return sorted(found, key=lambda c: (c.step if by_step else 0, c.order))

    def with_companions(self, candidate: Candidate) -> list[Entry]:
        name, format = candidate.name, self.format
        paths = {entry.path for entry in candidate.members} | self.named
        paths.update(
            e.path for e in self._matching(name, *format.companions, format.pointer, top=True)
        )
        paths.update(e.path for e in self.listing if e.kind == "link" and self._leads_to(e, name))
        if format.best and (best := self._search(name, *format.best)):
            paths.add(os.path.join(os.path.dirname(name), best))
        return select(self.listing, paths)

    def judge(self, candidate: Candidate, entries: Listing) -> tuple[Completeness, str]:
        """What the files say of a candidate and its companions, and what is missing."""
        name, format = candidate.name, self.format
        last = next(iter(self._matching(name, format.last)), None)
        if format.last and not last:
            return Completeness.INCOMPLETE, f"it has no {self._fill(format.last, name)}"
        if last and any(
            e.modified > last.modified
            for e in self._matching(name, *format.after)
            if e.kind == "file"
        ):
            return Completeness.INCOMPLETE, f"{last.path} is older than other files of it"
        if sentinel := self._matching(name, format.unless):
            return Completeness.INCOMPLETE, f"it has {sentinel[0].path}"
        if format.pointer and not self._is_pointed_at(candidate):
            return Completeness.INCOMPLETE, f"{self._fill(format.pointer, name)} does not name it"
        only = candidate.members[0] if len(candidate.members) == 1 else None
        if (only or len(format.members) > 1) and not all(e.size for e in candidate.members):
            return Completeness.INCOMPLETE, "a file of it is empty"
        for entry in entries:
            if entry in self._torn:
                return Completeness.INCOMPLETE, f"{entry.path} is being overwritten"
            # Other JSON may be a log, with an object a line.
            counts = entry in (last, only) or not entry.path.endswith(".json")
            if (
                entry.kind == "file"
                and counts
                and is_complete_file(self.root / entry.path) is False
            ):
                return Completeness.INCOMPLETE, f"{entry.path} is cut short"
        is_proven = (
            last
            or format.pointer
            or (only and is_complete_file(self.root / name) and not self.named)
        )
        return Completeness.PROVEN if is_proven else Completeness.UNPROVEN, ""

    def has_stragglers(self, candidate: Candidate) -> bool:
        return bool(self._matching(candidate.name, self.format.stragglers))

    def lacks_optimizer(self, candidate: Candidate) -> bool:
        wanted = self.format.optimizer
        return bool(wanted) and not self._matching(candidate.name, *wanted)

    def bystanders(self, entries: Listing) -> list[str]:
        """Files beside a plain checkpoint that are not checkpoints themselves, and are not kept."""
        if self.format is not AUTO:
            return []
        accounted = {*self._plain_names(), *(entry.path for entry in entries)}
        return [e.path for e in self._tops() if e.path not in accounted and e.kind == "file"]

    def _names(self) -> set[str]:
        matches = (re.fullmatch(self.format.path, e.path) for e in self.listing if e.kind != "link")
        return {match[1] or "." for match in matches if match}

    def _plain_names(self) -> set[str]:
        tops = [e for e in self._tops() if e.kind != "link" and e.path not in self.named]
        tops = [
            e for e in tops if not (_LOG_FOLDER if e.kind == "folder" else _NEVER).fullmatch(e.path)
        ]
        if any(map(holds_weights, self._files)):
            tops = [
                e
                for e in tops
                if e.kind == "folder" or not _TEXT.fullmatch(e.path) or self._step(e.path)
            ]
        best = {entry.path for entry in self._matching("", *AUTO.companions, top=True)}
        return {entry.path for entry in tops} - best or {entry.path for entry in tops}

    def _tops(self) -> list[Entry]:
        return [e for e in self.listing if "/" not in e.path and not e.path.startswith(".")]

    def _matching(self, name: str, *globs: str, top: bool = False) -> list[Entry]:
        patterns = [fnmatch.translate(self._fill(g, name, escape=True)) for g in globs if g]
        regex = re.compile("|".join(patterns))
        among = self._tops() if top and self.format is AUTO else self.listing
        return [entry for entry in among if patterns and regex.match(entry.path)]

    def _fill(self, template: str, name: str, escape: bool = False) -> str:
        name = glob.escape(name) if escape else name
        beside = name[: name.rfind("/") + 1]
        return template.format(name=name, beside=beside).removeprefix("./")

    def _search(self, name: str, file: str, regex: str) -> str | None:
        text = os.path.basename(name)
        if file:
            text = ""
            with suppress(OSError):  # It is not there yet, or no longer.
                text = (self.root / self._fill(file, name)).read_text(errors="replace")
        match = re.search(regex, text)
        return next(filter(None, match.groups())) if match else None

    def _step(self, name: str) -> int | None:
        """Only from a name that says "step": in `ckpt-3` the number may count epochs."""
        found = self._search(name, *(self.format.step or ("", f"(?i){_STEP.pattern}")))
        return None if found is None else int(found)

    def _is_pointed_at(self, candidate: Candidate) -> bool:
        named = self._search(candidate.name, self.format.pointer, r"(\S+)")
        return named in (os.path.basename(candidate.name), str(candidate.step))

    def _leads_to(self, link: Entry, name: str) -> bool:
        target = os.path.normpath(os.path.join(os.path.dirname(link.path), link.target))
        return is_under(target, {name})


def companions_by_glob(listing: Listing, globs: Iterable[str]) -> set[str]:
    """The paths that `with` names."""
    return {path for pattern in globs for path in matching(pattern, (e.path for e in listing))}
