"""A checkpoint or an output whose files lie on several nodes.

Node 0 decides that one is complete, and asks the others for their files of it. Each stores its own
with a list of them, and node 0 joins the lists.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from respot.attempt.context import Context
from respot.attempt.nodes.group import CutShortError, NodeGroup
from respot.attempt.process.open_files import OpenFiles
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.files.listing import Entry, Listing, scan, select
from respot.files.reading import ChangedError
from respot.formats.folder_scan import companions_by_glob
from respot.formats.ignored_names import is_noise
from respot.journal.records import Outcome
from respot.journal.retries import Ending
from respot.store import json_records, transfer
from respot.store.paths import listing_path, node_part_path, request_path
from respot.trainer import channel

_QUIET = 0.5
_SUSPECT = 2.0


@dataclass(frozen=True)
class Request:
    of_output: bool = False  # or of the checkpoint folder
    names: Sequence[str] | None = None  # the paths that are wanted; None for all
    left_out: Sequence[str] = ()
    is_settled: bool = True  # Every rank is known to have finished writing.
    step: int | None = None  # of a folder that every node makes
    held: dict[str, int] = field(default_factory=dict)  # node 0's files, with their times


def held(listing: Listing) -> dict[str, int]:
    return {entry.path: entry.modified for entry in listing}


def roots(listing: Listing) -> list[str]:
    paths = {entry.path for entry in listing}
    return sorted(path for path in paths if os.path.dirname(path) not in paths)


def scan_output(folder: Path, left_out: Collection[str]) -> list[Entry]:
    def skip(path: str, is_folder: bool) -> bool:
        return path in left_out or os.path.basename(path).startswith((".respot", ".step-"))

    return scan(folder, skip=skip) if folder.is_dir() else []


class FileCollector:
    """Node 0's side."""

    def __init__(self, context: Context, group: NodeGroup) -> None:
        self.is_alone = not group.reports
        self._claim, self._group, self._notices = context.claim, group, context.notices

    def ask(self, path: str, request: Request) -> None:
        """Return once every node has listed its files."""
        if not self.is_alone:
            json_records.write(self._claim.store, request_path(path), request)
            self._group.tell(asked=path)
            self._group.await_all(
                lambda report: path in (report.listed, report.refused), self._check
            )

    def collect(self, path: str, own: Sequence[Entry]) -> Sequence[Entry]:
        """All nodes' files, once they are stored. Of two with one path, the newer counts."""
        if self.is_alone:
            return own
        self._group.await_all(lambda report: path in (report.sent, report.refused), self._check)
        store, joined = self._claim.store, {entry.path: entry for entry in own}
        for node, report in self._group.reports.items():
            part = report.refused != path and transfer.find_file_set(
                store, node_part_path(path, node)
            )
            if not part:
                raise ChangedError(f"node {node} has no sound copy of its files")
            for entry in transfer.read_listing(store, part):
                if entry.path not in joined or entry.modified > joined[entry.path].modified:
                    joined[entry.path] = entry
        return sorted(joined.values(), key=lambda entry: entry.path.split("/"))

    def tidy(self, path: str) -> None:
        if not self.is_alone:
            lists = [listing_path(node_part_path(path, node)) for node in self._group.reports]
            with best_effort("deleting the nodes' lists, which `gc` will", RespotError):
                self._claim.store.delete([request_path(path), *lists])

    def _check(self) -> None:
        self._claim.check()
        self._group.hurry()
        if self._notices.expired:
            raise CutShortError(Ending(Outcome.INTERRUPTED, "the grace ran out"))


class FileSender:
    """Another node's side. It answers in a thread of its own until the process ends."""

    def __init__(
        self, context: Context, group: NodeGroup, workspace: Workspace, recorder: Recorder
    ) -> None:
        self.sending = ""
        self.has_ended = False
        self._saved = -1
        self._open_files = OpenFiles(context)
        self.killed_at: float | None = None  # when the command ended other than by its own will
        self._claim, self._group, self._workspace = context.claim, group, workspace
        self._companions = context.settings.companions
        self._recorder, self._console = recorder, context.console
        threading.Thread(target=self._run, daemon=True).start()

    def saved(self, step: int | None) -> None:
        """Note a save of this node's own ranks, which node 0 is about to ask for."""
        self._saved = step or 0
        self._group.hurry()

    def _run(self) -> None:
        answered = ""
        while True:
            time.sleep(0.02)
            if (path := self._group.reports[0].asked) == answered:
                continue
            try:
                self._send(path)
                self._group.tell(sent=path)
            except StoreUnavailableError:
                time.sleep(0.5)
                continue
            except (RespotError, OSError) as error:
                self._console.say(f"warning: this node's files are not stored: {explain(error)}")
                self._group.tell(refused=path)
            answered, self.sending = path, ""

    def _send(self, path: str) -> None:
        claim, store = self._claim, self._claim.store
        if not (request := json_records.read(store, request_path(path), Request)):
            raise RespotError("node 0 has withdrawn its request")
        if request.step is not None:
            self.sending = channel.checkpoint_name(request.step)
            while self._saved < request.step and not self.has_ended:  # Ranks that do not vote.
                time.sleep(0.01)
        root = self._workspace.output if request.of_output else self._workspace.checkpoints
        listing = self._scan(root, request) if request.is_settled else self._settle(root, request)
        if self.sending and not select(listing, [self.sending]):
            raise ChangedError(f"it has no {self.sending}")
        self._group.tell(listed=path)
        # What node 0 has too was restored on both, or lies on a disk that they share.
        own = [entry for entry in listing if entry.modified > request.held.get(entry.path, -1)]
        claim.renew()  # Node 0 commits only on top of this state, whose files may be shared.
        known = transfer.UploadedFiles()
        with best_effort("sharing the last checkpoint's files", transfer.DamagedError):
            if base := claim.state.checkpoint:
                known = transfer.UploadedFiles(transfer.read_listing(store, base.files))
        transfer.upload(store, node_part_path(path, claim.node), root, own, known=known)
        self._console.catch_up()
        self._recorder.rows.flush()

    def _settle(self, root: Path, request: Request) -> list[Entry]:
        """The files, once none is open for writing and they have been quiet for a moment."""
        listing = self._scan(root, request)
        while True:
            time.sleep(_QUIET)
            before, listing = listing, self._scan(root, request)
            if before == listing and not {e.path for e in listing}.intersection(
                self._open_files.writing(root)
            ):
                break
        newest = max((entry.modified for entry in listing), default=0) / 1e9
        if self.killed_at and newest > self.killed_at - _SUSPECT:
            raise ChangedError("the command may have been killed while it wrote them")
        return listing

    def _scan(self, root: Path, request: Request) -> list[Entry]:
        if request.names is None:
            return scan_output(root, request.left_out)
        listing = scan(root, skip=is_noise)
        if "." in request.names:
            return listing
        wanted = {*request.names, *companions_by_glob(listing, self._companions)}
        return select(listing, wanted)
