"""Commits checkpoints while the command goes on.

When saves outrun the store the newest wins, but for those that `keep` or a branch wants for good.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from respot.attempt.checkpoints.uploading.committer import Committer, Offer, describe
from respot.attempt.checkpoints.uploading.unsent_note import Unsent, UnsentNote
from respot.attempt.claim import SupersededError
from respot.attempt.context import Context
from respot.attempt.nodes.files import FileCollector
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.base.errors import RespotError, explain
from respot.base.retry import Backoff
from respot.files.listing import Entry, Listing
from respot.files.reading import ChangedError
from respot.formats.contents import Save
from respot.journal import retention
from respot.journal.records import Checkpoint
from respot.store.transfers.sending import UploadedFiles

_MOST_WANTED = 16  # saves that wait on the disk for their turn


class _Queue(NamedTuple):
    newest: Offer | None = None  # until it is stored
    wanted: tuple[Offer, ...] = ()  # older ones that `keep` or a branch wants
    active: Offer | None = None
    early: tuple[tuple[Entry, bool], ...] = ()  # files of a save that is not complete yet
    is_closed: bool = False


def _next_save(queue: _Queue, begun: Offer | None, *, is_noticed: bool) -> Offer | None:
    if is_noticed or not queue.newest:
        return queue.newest
    # Were a newer save to win after each throttling, a large one might never be stored.
    return begun if begun and not queue.is_closed else next(iter(queue.wanted), queue.newest)


class Uploader:
    """The supervisor fills its queue. Its thread empties that, and alone uses the committer."""

    def __init__(
        self,
        context: Context,
        workspace: Workspace,
        recorder: Recorder,
        others: FileCollector,
        restored: Mapping[str, Entry],
    ) -> None:
        """`restored` is what the folders hold before the command starts."""
        self._claim, self._notices, self._console = context.claim, context.notices, context.console
        self._recorder, self._others, self._keep = recorder, others, context.settings.retention
        self._committer = Committer(context, workspace, recorder, others)
        self._note = UnsentNote(context, workspace, self._unsent_rows)
        self._last: Offer | None = None  # the supervisor's own
        self._queue, self._changed = _Queue(), threading.Condition()
        self._thread = threading.Thread(target=self._run, args=[dict(restored)], daemon=True)
        self._thread.start()

    def unsent(self) -> list[Save]:
        """Those whose files it has yet to read."""
        queue = self._queue
        return [offer.save for offer in (queue.active, *queue.wanted, queue.newest) if offer]

    def offer(self, save: Save, listing: Listing) -> None:
        before, after = self._last, 0.0
        if before:
            is_same = before.save.written == save.written
            after = before.after if is_same else (before.save.written + save.written) / 2
        own = [entry for entry in listing if not self._others.is_others(entry)]
        self._console.catch_up()
        self._recorder.readings.saved(
            None if save.is_label else save.step, save.written, save.within or save.name
        )
        if self._others.is_alone:
            self._note.offered(Unsent(self._describe(save), save.snapshot, own))
        self._put(Offer(save, own, after))

    def poll(self) -> None:
        """A save is complete when it is on every node, so one with a late part is stored again."""
        if self._others.has_late_part() and self._last:
            self._put(replace(self._last))

    def start_early(self, entry: Entry, is_growing: bool) -> None:
        """Send a file of a save that is not complete yet, unless an upload is going on."""
        with self._changed:
            if not self._queue.newest:
                self._change(early=(*self._queue.early, (entry, is_growing)))

    def finish(self) -> None:
        """Return once the newest save is committed. After an error it may be called again."""
        self._change(is_closed=True)
        self._thread.join()  # The caller takes its place.
        while offer := self._take():
            self._send(offer)
        self._committer.close()

    def known(self) -> UploadedFiles:
        """The files of the newest checkpoint. Call it after `finish`."""
        return self._committer.known()

    def _change(self, **changes: Any) -> None:
        with self._changed:
            self._queue = self._queue._replace(**changes)
            self._changed.notify()

    def _put(self, offer: Offer) -> None:
        with self._changed:
            older, wanted, self._last = self._queue.newest, self._queue.wanted, offer
            is_kept = older and self._is_wanted([*wanted, older, offer])
            self._change(newest=offer, wanted=(*wanted, older) if is_kept else wanted)

    def _is_wanted(self, due: Sequence[Offer]) -> bool:
        """Whether the last but one is to be stored, though the last has overtaken it."""
        has_room = self._others.is_alone and len(due) - 2 < _MOST_WANTED
        if not has_room or due[-2].save.name == due[-1].save.name:
            return False
        described = [self._describe(offer.save) for offer in due]
        return retention.is_wanted(self._claim.state, described, self._keep)

    def _take(self) -> Offer | None:
        with self._changed:
            queue, is_noticed = self._queue, self._notices.received
            offer = _next_save(queue, self._committer.begun, is_noticed=is_noticed)
            if offer:  # An early file that waits by now is of this save.
                self._change(active=offer, wanted=() if is_noticed else queue.wanted, early=())
            return offer

    def _run(self, restored: dict[str, Entry]) -> None:
        pause, backoff = 0.0, Backoff(0.25, 10)
        with best_effort("reading the last listing", RespotError):
            self._committer.note_restored(restored)
        restored.clear()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue.is_closed, timeout=pause)
                while not ((queue := self._queue).newest or queue.early or queue.is_closed):
                    self._changed.wait()
                self._change(early=())
            if queue.is_closed:
                return
            with best_effort("starting an early upload", RespotError, OSError):
                for file in queue.early:
                    self._committer.start_early(*file)
            if not (offer := self._take()):
                continue
            try:
                self._send(offer)
            except SupersededError:
                return
            except (RespotError, OSError) as error:
                if not pause:
                    name = offer.save.name
                    self._console.say(f"warning: {name} is not stored yet: {explain(error)}")
                pause = min(backoff.failed(), 1 if self._notices.received else 10)
                continue
            pause = 0
            backoff.succeeded()

    def _send(self, offer: Offer) -> None:
        settled = partial(self._note.settled, offer.listing)
        try:
            self._committer.send(offer, settled, is_last=self._queue.is_closed)
        except ChangedError as error:
            if self._queue.newest is offer:
                self._console.say(
                    f"warning: {offer.save.name} is skipped: {error}. Later saves are copied first"
                )
            self._committer.skip()
            settled()
        with self._changed:
            newest, wanted = self._queue.newest, self._queue.wanted
            rest = tuple(other for other in wanted if other is not offer)
            self._change(active=None, wanted=rest, newest=None if newest is offer else newest)

    def _describe(self, save: Save) -> Checkpoint:
        return describe(save, self._claim.number, self._recorder)

    def _unsent_rows(self) -> Iterator[tuple[str, bytes]]:
        self._console.catch_up()
        return self._recorder.rows.unsent()
