"""A further node's side of a checkpoint or an output: it stores its files when node 0 asks."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from respot.attempt.checkpoints.saving.checkpoints import Checkpoints
from respot.attempt.checkpoints.uploading.stand_ins import without_the_unreadable
from respot.attempt.context import Context
from respot.attempt.nodes.files import Request, scan_output
from respot.attempt.nodes.group import NodeGroup
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base.errors import RespotError, StoreUnavailableError, as_outage, explain
from respot.files.contents import Contents
from respot.files.listing import GIVEN, Entry, Listing, is_under
from respot.files.reading import ChangedError, read_unchanged
from respot.files.snapshot import OUTPUT, as_seen_by
from respot.formats.finder import SUSPECT
from respot.formats.save import Save
from respot.store import json_records
from respot.store.paths import node_part_path, request_path
from respot.store.transfers.listings import put_listing
from respot.store.transfers.sending import Read, UploadedFiles, send_files, unwatched
from respot.trainer.channel import checkpoint_name

# Seconds after node 0's save within which a node that has never saved may begin its part.
_FIRST_PART, _FIRST_OF_SEVERAL = 1.0, 10.0


@dataclass
class _Part:
    save: Save
    listing: Listing
    used_for: float | None = None  # when node 0 wrote the save that it was given for


class FileSender:
    """It answers in a thread of its own until the process ends."""

    def __init__(
        self,
        context: Context,
        group: NodeGroup,
        workspace: Workspace,
        recorder: Recorder,
        shared: Collection[str],
    ) -> None:
        """`shared` has the prefixes of the folders that node 0 has too."""
        self.has_ended, self._shared = False, shared
        self._claim, self._console = context.claim, context.console
        self._group, self._workspace, self._recorder = group, workspace, recorder
        self._parts: list[_Part] = []
        self._missed: tuple[str, Request] | None = None  # a request that no part was found for
        self._has_stopped_saving = False
        self._sending: Save | None = None
        self._sent: dict[str, Entry] = {}  # by object, so that none is read again to be compared
        self._tried = ("", UploadedFiles())  # the last request, and what is sent of it

    def start(self, local: Checkpoints) -> None:
        self._local = local
        threading.Thread(target=self._run, daemon=True).start()

    def offer(self, save: Save, contents: Contents) -> None:
        """Note a save of this node's own ranks, which node 0 is about to ask for."""
        same = [part for part in self._parts if part.save.written == save.written]
        part = _Part(save, contents.listing, same[0].used_for if same else None)
        self._parts = [*(other for other in self._parts[-2:] if other not in same), part]
        self._has_stopped_saving = False
        if self._missed and _is_of(part, self._missed[1]):
            self._group.tell(late=self._missed[0])
        self._group.hurry()

    def unsent(self) -> list[Save]:
        return [save] if (save := self._sending) else []

    def _run(self) -> None:
        answered = ""
        while True:
            time.sleep(0.02)
            if (path := self._group.reports[0].asked) == answered:
                continue
            try:
                self._answer(path)
                self._group.tell(sent=path)
            except (RespotError, OSError) as error:
                if isinstance(as_outage(error), StoreUnavailableError):
                    time.sleep(0.5)
                    continue
                self._console.say(f"warning: this node's files are not stored: {explain(error)}")
                self._group.tell(refused=path)
            answered, self._sending = path, None

    def _answer(self, path: str) -> None:
        claim, store = self._claim, self._claim.store
        if not (request := json_records.read_twice(store, request_path(path), Request)):
            raise RespotError("node 0 has withdrawn its request")
        listing: Listing
        if request.names is None:
            root = self._workspace.output if request.of_output else self._workspace.checkpoints
            listing, save = self._to_pass_on(request, root), None
            read: Read = partial(read_unchanged, root)
        else:
            save, listing = self._await_part(path, request)
            self._sending, read = save, save.snapshot.read
        left_out = set(request.left_out)
        own = [
            e
            for e in listing
            if self._is_wanted(e, request, save) and not is_under(e.path, left_out)
        ]
        replaced = [e.path for e in own if e.path in request.held and self._is_shared(e, request)]
        self._group.tell(listed=path, replaced=replaced)
        claim.renew()  # Node 0 commits only on top of this state, whose files may be shared.
        if self._tried[0] != path:
            stored = as_seen_by(claim.node, claim.shareable_files())
            self._tried = (path, UploadedFiles([self._sent.get(e.object, e) for e in stored]))
        known, where = self._tried[1], node_part_path(path, claim.node)
        instead = without_the_unreadable(save, known.by_path, self._console.warn) if save else None
        sent = send_files(store, where, read, own, unwatched, known, instead)
        put_listing(store, where, sent)
        self._sent = {entry.object: entry for entry in sent if entry.object}
        self._console.catch_up()
        self._recorder.rows.flush()

    def _await_part(self, path: str, request: Request) -> tuple[Save, Listing]:
        """This node's part of the very save that node 0 has, or its folders if it writes none."""
        local, since, self._missed = self._local, time.monotonic(), None
        first = _FIRST_OF_SEVERAL if request.has_parts else _FIRST_PART
        is_own_loop = request.is_settled and request.names == [checkpoint_name(request.step or 0)]
        while True:
            has_ended, is_saving = self.has_ended, local.is_saving
            is_expected = is_own_loop or (local.has_saves and not self._has_stopped_saving)
            if found := [part for part in self._parts if _is_of(part, request)]:
                part = found[0 if request.place is None and not request.is_settled else -1]
                part.used_for = request.written
                return part.save, part.listing
            since = time.monotonic() if is_saving and not local.is_stuck else since
            is_overdue = has_ended or time.monotonic() - since > SUSPECT
            is_due = has_ended or request.is_settled or time.time() - request.written > first
            if is_overdue or (is_due and not (is_expected or is_saving)):
                self._missed = (path, request)
                if not (is_expected or is_saving):
                    return local.as_it_stands()
                self._has_stopped_saving = not has_ended
                raise ChangedError(f"it has no part of {request.names and request.names[0]}")
            time.sleep(0.01)

    def _to_pass_on(self, request: Request, root: Path) -> list[Entry]:
        prefix = f"{OUTPUT}/" if request.of_output else ""
        left_out: Collection[str] = ()
        if not request.of_output:
            left_out = {*request.left_out, *self._local.not_passed_on()}
        listing = scan_output(self._workspace, root, left_out, self._console.warn)
        own = Entry("", "file", node=self._claim.node)
        known = ((entry, self._local.files.get(prefix + entry.path, own)) for entry in listing)
        return [replace(entry, node=seen.node, origin=seen.origin) for entry, seen in known]

    def _is_wanted(self, entry: Entry, request: Request, save: Save | None) -> bool:
        """Not what another node wrote, nor what node 0 has from the same disk or project."""
        theirs = request.held.get(entry.path)
        if entry.node != self._claim.node or theirs is None:
            return entry.node == self._claim.node
        if self._is_shared(entry, request):
            return entry.modified > theirs and (not save or entry.path in save.members)
        return entry.origin != GIVEN

    def _is_shared(self, entry: Entry, request: Request) -> bool:
        is_output = request.of_output or entry.path.startswith(f"{OUTPUT}/")
        return (f"{OUTPUT}/" if is_output and self._workspace.roots.output else "") in self._shared


def _is_of(part: _Part, request: Request) -> bool:
    """Whether a save of this node's is the one that node 0 asks for."""
    save = part.save
    if request.is_settled:
        return save.is_announced and save.step == request.step
    if request.place is not None and save.place is not None:
        return tuple(request.place) == save.place
    return save.written > request.after and part.used_for in (None, request.written)
