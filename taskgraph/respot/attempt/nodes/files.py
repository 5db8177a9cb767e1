"""A checkpoint or an output whose files lie on several nodes: node 0's side.

Node 0 decides that one is complete, and asks the others for their files of it. Each stores its own
with a list of them, and node 0 joins the lists.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from respot.attempt.context import Context
from respot.attempt.nodes.group import CutShortError, NodeGroup
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.listing import Entry, Listing, scan
from respot.files.reading import ChangedError
from respot.files.snapshot import NODES
from respot.journal.records import Outcome
from respot.journal.retries import Ending
from respot.store import json_records
from respot.store.paths import listing_path, node_part_path, request_path, task_path
from respot.store.rereading import DamagedError
from respot.store.transfers.listings import read_unpinned

# respot's own files, and a folder that `task.checkpoint` was filling.
_OURS = re.compile(r"(?s)\.respot.*|\.step-\d+\.[0-9a-f]+\.(old\.)?tmp")


class Request(Struct, frozen=True):
    of_output: bool = False  # or of the checkpoint folder
    names: Sequence[str] | None = None  # of a save, its name; None for what a task passes on
    left_out: Sequence[str] = ()
    is_settled: bool = True  # The trainer has announced the save, so every rank has.
    step: int | None = None  # of one that was announced
    held: dict[str, int] = {}  # node 0's files, with their times
    place: Sequence[float] | None = None  # in its series
    written: float = 0
    after: float = 0  # A save from before this moment is an earlier one.
    has_parts: bool = False  # Its names suggest that other ranks write files too.


def held(listing: Listing) -> dict[str, int]:
    return {entry.path: entry.modified for entry in listing}


def scan_output(
    workspace: Workspace, folder: Path, left_out: Collection[str], warn: Callable[[str], None]
) -> list[Entry]:
    """A link may lead to the store, the working folder or the project. None is passed on."""
    store = Path(workspace.settings.store).resolve()
    ours = {store, workspace.root.resolve(), workspace.cwd.resolve()}
    real = folder.resolve()

    def skip(path: str, is_folder: bool) -> bool:
        if path in left_out or _OURS.fullmatch(os.path.basename(path)):
            return True
        if not is_folder or (target := (folder / path).resolve()).is_relative_to(real):
            return False
        if is_ours := target in ours or target.is_relative_to(store / task_path("")):
            warn(
                f"{path} is left out of the output, as a link leads from it to {target}. "
                "Link to the files that you need, or copy them"
            )
        return is_ours

    return scan(folder, skip=skip) if folder.is_dir() else []


class FileCollector:
    def __init__(self, context: Context, group: NodeGroup) -> None:
        self.is_alone = not group.reports
        self._claim, self._group, self._notices = context.claim, group, context.notices
        self._unused: list[str] = []
        self._late: set[str] = set()

    def is_others(self, entry: Entry) -> bool:
        """Whether it is another node's, which node 0 was only given with a checkpoint."""
        return entry.node in self._group.reports and entry.kind != "folder"

    def has_late_part(self) -> bool:
        """Whether a node has finished its part of a save only after it had answered for it."""
        late = {report.late for report in self._group.reports.values()} - {""}
        is_new, self._late = not late <= self._late, late
        return is_new

    def ask(self, path: str, request: Request) -> None:
        """Return once every node has listed its files."""
        if not self.is_alone:
            json_records.write(self._claim.store, request_path(path), request)
            self._group.tell(asked=path)
            self._group.await_all(
                lambda report: path in (report.listed, report.refused), self._check
            )

    def collect(self, path: str, own: Sequence[Entry]) -> Sequence[Entry]:
        """All nodes' files, once they are stored. One unlike its namesake is kept apart."""
        if self.is_alone:
            return own
        self._group.await_all(lambda report: path in (report.sent, report.refused), self._check)
        store, joined = self._claim.store, {entry.path: entry for entry in own}
        for node, report in self._group.reports.items():
            where = node_part_path(path, node)
            part = None
            with best_effort(f"reading node {node}'s list", DamagedError):
                if report.refused != path:
                    part = read_unpinned(store, listing_path(where))
            if part is None:
                raise ChangedError(f"node {node} has no sound copy of its files")
            for entry in part:
                other = joined.setdefault(entry.path, entry)
                if other is entry or entry.kind == "folder":
                    continue
                if (other.checksum, other.target) == (entry.checksum, entry.target):
                    self._unused += [entry.object] * entry.object.startswith(f"{where}/")
                elif entry.path in report.replaced:
                    joined[entry.path] = entry
                else:
                    apart = f"{NODES}/{node}/{entry.path}"
                    joined[apart] = replace(entry, path=apart)
        return sorted(joined.values(), key=lambda entry: entry.path.split("/"))

    def tidy(self, path: str, used: Listing) -> None:
        if not self.is_alone:
            lists = [listing_path(node_part_path(path, node)) for node in self._group.reports]
            unused, self._unused = set(self._unused) - {entry.object for entry in used}, []
            with best_effort("deleting the nodes' lists, which `gc` will", RespotError):
                self._claim.store.delete([request_path(path), *lists, *unused])

    def _check(self) -> None:
        self._claim.check()
        if self._notices.expired:
            raise CutShortError(Ending(Outcome.INTERRUPTED, "the grace ran out"))
