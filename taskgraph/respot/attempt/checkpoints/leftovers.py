"""On a disk that outlives an attempt: what earlier attempts wrote that the next must not find."""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base.errors import name_some
from respot.files.listing import GIVEN, Entry, Listing, folders_of, is_under, scan
from respot.files.snapshot import Roots, shown
from respot.formats.checkpoints import holds_weights
from respot.journal.records import Attempt, Checkpoint
from respot.store import json_records
from respot.store.heartbeat import read_heartbeat
from respot.store.paths import given_path

LEFTOVERS = ".respot-leftovers"
_SILENCE = 600.0  # A killed attempt may have gone on this long unheard, while its store was away.


class _Span(NamedTuple):
    key: str
    attempt: Attempt
    latest_end: float


class Leftovers:
    """A file is an earlier attempt's if its time falls in one, and it was not there before."""

    def __init__(self, context: Context, workspace: Workspace, prefixes: Collection[str]) -> None:
        self._claim, self._console, self._roots = context.claim, context.console, workspace.roots
        self._local: dict[str, Entry] = {}
        for prefix, root in self._roots.by_prefix():
            if prefix in prefixes and not workspace.is_fresh(root) and root.is_dir():
                found = scan(root, skip=workspace.skip_in(root), entering=lambda path: None)
                self._local |= {prefix + e.path: replace(e, path=prefix + e.path) for e in found}
        self._heartbeats: dict[_Span, float] = {}
        self._path = given_path(self._claim.key, self._claim.node)
        store = self._claim.store
        recorded = (
            json_records.read_twice(store, self._path, dict[str, int]) if self._local else None
        )
        self._recorded = recorded or {}  # the size of each that was there before the command

    def move_aside(self, resumed: Checkpoint | None, listing: Listing) -> None:
        """`listing` is what is about to be put in place. Nothing is deleted."""
        stored = {entry.path: entry for entry in listing}
        files = [entry for entry in self._local.values() if entry.kind != "folder"]
        doomed = {e.path for e in files if self._must_go(e, stored.get(e.path), resumed)}
        self._remember_given(stored, doomed, resumed)
        kept = {*stored, *(e.path for e in files if e.path not in doomed)}
        kept, emptied = kept | folders_of(kept), {*doomed} | folders_of(doomed)
        for entry in self._local.values():
            is_ours = entry.kind == "folder" and entry.path not in self._recorded
            if is_ours and entry.path not in kept:
                doomed.update(
                    [entry.path] * (entry.path in emptied or self._is_later(entry, resumed))
                )
            elif entry.kind == "folder" and stored.get(entry.path, entry).kind != "folder":
                doomed.add(entry.path)
        tops = sorted(path for path in doomed if not is_under(os.path.dirname(path), doomed))
        self._move(tops, _when(resumed))

    def _must_go(self, local: Entry, stored: Entry | None, resumed: Checkpoint | None) -> bool:
        if is_our_own_output("{}/{}".format(*self._roots.split(local.path))):
            return False
        if stored:
            return _version(stored) != _version(local)
        return local.path not in self._recorded and self._is_later(local, resumed)

    def _is_later(self, entry: Entry, resumed: Checkpoint | None) -> bool:
        """Whether an earlier attempt wrote it after the checkpoint."""
        modified = self._modified(entry)
        return modified > (resumed.written if resumed else 0) and self._is_in_attempt(modified)

    def _modified(self, entry: Entry) -> float:
        return (entry.modified or os.lstat(self._roots.locate(entry.path)).st_mtime_ns) / 1e9

    def _is_in_attempt(self, moment: float) -> bool:
        spans = (span for span in self._spans if span.attempt.started <= moment <= span.latest_end)
        return any(span.attempt.end or moment <= self._last_life(span) + _SILENCE for span in spans)

    @functools.cached_property
    def _spans(self) -> Sequence[_Span]:
        attempts = sorted(self._claim.journal.every_attempt(), key=lambda pair: pair[1].started)
        return [
            _Span(key, attempt, attempt.end.time if attempt.end else later.started)
            for (key, attempt), (_, later) in itertools.pairwise(attempts)
        ]

    def _last_life(self, span: _Span) -> float:
        if span not in self._heartbeats:
            beat = read_heartbeat(self._claim.store, span.key, span.attempt.number)
            self._heartbeats[span] = beat.time if beat else span.attempt.started
        return self._heartbeats[span]

    def _remember_given(
        self, stored: Collection[str], doomed: Collection[str], resumed: Checkpoint | None
    ) -> None:
        """The command may yet write to these, and they must then still be known as the user's."""
        others = [e for e in self._local.values() if e.path not in doomed and e.path not in stored]
        given = [entry for entry in others if not self._is_in_attempt(self._modified(entry))]
        if any(self._recorded.get(entry.path) != entry.size for entry in given):
            self._recorded |= {entry.path: entry.size for entry in given}
            json_records.write(self._claim.store, self._path, self._recorded)
        # A new machine's copy of a file has a new time too, and is no cause for a warning.
        changed = [
            shown(entry.path)
            for entry in others
            if entry.kind == "file" and entry.path in self._recorded
            if entry.size != self._recorded[entry.path]
            or (holds_weights(entry.path) and not resumed)
            if self._is_later(entry, resumed)
        ]
        if changed:
            self._console.warn(
                f"{name_some(changed)} was there before the first attempt, so it stays as it is, "
                f"though it was changed {_when(resumed)}"
            )
        found = [e.path for e in given if holds_weights(e.path) and shown(e.path) == e.path]
        if found and not resumed:
            self._console.say(f"the checkpoint folder already has {name_some(found)}, which stays")

    def _move(self, paths: Sequence[str], when: str) -> None:
        name = f"attempt-{self._claim.number}-{os.urandom(2).hex()}"
        for _, root in self._roots.by_prefix():
            own = [rest for found, rest in map(self._roots.split, paths) if found == root]
            for path in own:
                (target := root / LEFTOVERS / name / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(root / path, target)
            if own:
                aside = root / LEFTOVERS / name
                self._console.say(f"moved to {aside}, as written {when}: {name_some(own)}")


def stays_as_it_is(stored: Entry, roots: Roots) -> bool:
    """Whether the disk's own version counts: the command never wrote it, or it is our output."""
    local = "{}/{}".format(*roots.split(stored.path))
    return (stored.origin == GIVEN and os.path.lexists(local)) or is_our_own_output(local)


def _when(resumed: Checkpoint | None) -> str:
    return f"after {resumed}" if resumed else "in an earlier attempt"


def _version(entry: Entry) -> tuple[object, ...]:
    return entry.kind, entry.size, entry.modified, entry.target


def is_our_own_output(path: str | Path) -> bool:
    """A job script may send its log into the folder. Moved, it would go on growing elsewhere."""
    with suppress(OSError):  # It is a link to nothing.
        return any(os.path.samestat(os.stat(path), output) for output in _output_files())
    return False


@functools.cache
def _output_files() -> list[os.stat_result]:
    found = []
    for stream in (1, 2):
        with suppress(OSError):  # We have no such output.
            found.append(os.fstat(stream))
    return [info for info in found if stat.S_ISREG(info.st_mode)]
