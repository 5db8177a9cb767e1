"""Commits checkpoints while the command goes on.

When saves outrun the store the newest wins, but for those that `keep` or a branch wants for good.
Earlier files that the store lacks follow a save, and give way to the next.
"""

from __future__ import annotations

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from respot.attempt.checkpoints.uploading.committer import Committer, GivesWayError, Offer, describe
from respot.attempt.checkpoints.uploading.unsent_note import Unsent, UnsentNote
from respot.attempt.claim import SupersededError
from respot.attempt.context import Context
from respot.attempt.nodes.files import FileCollector
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.base.errors import RespotError, explain
from respot.base.retry import Backoff
from respot.files.contents import Contents
from respot.files.listing import Entry, total_size
from respot.files.reading import ChangedError
from respot.formats.save import Save
from respot.journal import retention
from respot.journal.records import Checkpoint
from respot.store.transfers.sending import UploadedFiles

_COMPARED = 16  # of the saves that wait on the disk for their turn
_FIRST_PART = 8 << 20


class _Queue(NamedTuple):
    newest: Offer | None = None  # until it is stored
    wanted: tuple[Offer, ...] = ()  # older ones that `keep` or a branch wants
    rest: Offer | None = None  # the newest again, for its earlier files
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
    ) -> None:
        self._claim, self._notices, self._console = context.claim, context.notices, context.console
        self._recorder, self._others, self._keep = recorder, others, context.settings.retention
        self._committer = Committer(context, workspace, recorder, others)
        self._note = UnsentNote(context, workspace, self._unsent_rows)
        self._disk = workspace.checkpoints
        self._last: Offer | None = None  # the supervisor's own
        self._queue, self._changed = _Queue(), threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def unsent(self) -> list[Save]:
        """Those whose files it has yet to read."""
        queue = self._queue
        offers = filter(None, (queue.active, *queue.wanted, queue.newest))
        return [offer.save for offer in offers if not offer.part]

    def offer(self, save: Save, contents: Contents) -> None:
        before, after = self._last, 0.0
        if before:
            is_same = before.save.written == save.written
            after = before.after if is_same else (before.save.written + save.written) / 2
        own = [entry for entry in contents.listing if not self._others.is_others(entry)]
        self._console.catch_up()
        self._recorder.readings.saved(
            None if save.is_label else save.step, save.written, save.within or save.name
        )
        if self._others.is_alone:
            self._note.offered(Unsent(self._describe(save), save.snapshot, own))
        self._put(Offer(save, own, after, contents.can_wait))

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
        threading.Thread(
            target=self._say_if_late, args=[ended := threading.Event()], daemon=True
        ).start()
        try:
            self._thread.join()  # The caller takes its place.
            while offer := self._take():
                self._send(offer)
        finally:
            ended.set()
        self._committer.close()
        if (saved := self._claim.attempt.saved) and saved.lacks and self._notices.received:
            self._console.warn(saved.lack_text)

    def known(self) -> UploadedFiles:
        """The files of the newest checkpoint. Call it after `finish`."""
        return self._committer.known()

    def _say_if_late(self, ended: threading.Event) -> None:
        while not ended.wait(0.1):
            if self._notices.is_nearly_over and not self._notices.hurried:
                if offer := self._queue.newest:
                    late = self._describe(offer.save)
                    self._console.say_once(
                        f"warning: the grace is nearly over, and {late} is not in the store yet"
                    )
                return

    def _change(self, **changes: Any) -> None:
        with self._changed:
            self._queue = self._queue._replace(**changes)
            self._changed.notify()

    def _put(self, offer: Offer) -> None:
        with self._changed:
            older, wanted, self._last = self._queue.newest, self._queue.wanted, offer
            is_kept = older and self._is_wanted([*wanted, older, offer])
            self._change(newest=offer, rest=None, wanted=(*wanted, older) if is_kept else wanted)

    def _is_wanted(self, due: Sequence[Offer]) -> bool:
        """Whether the last but one is to be stored, though the last has overtaken it."""
        older = due[-2].save
        described = [self._describe(offer.save) for offer in due[-_COMPARED:]]
        if older.written == due[-1].save.written or not retention.is_wanted(
            self._claim.state, described, self._keep
        ):
            return False
        if older.name == due[-1].save.name:
            self._miss(due[-2], "the next save has the same name")
        elif not self._others.is_alone:
            self._miss(due[-2], "several nodes store only their newest save")
        elif len(due) > _COMPARED and self._free_space() < 2 * total_size(due[-1].listing):
            self._miss(due[-2], "the disk has no room for more that wait")
        else:
            return True
        return False

    def _free_space(self) -> float:
        with suppress(OSError):
            return shutil.disk_usage(self._disk).free
        return 0

    def _miss(self, offer: Offer, why: str) -> None:
        if offer is not self._queue.active:
            self._console.warn(
                f"{self._describe(offer.save)} was to be kept, and is not stored: saves come "
                f"faster than the store takes them, and {why}"
            )

    def _take(self) -> Offer | None:
        with self._changed:
            queue, is_noticed = self._queue, self._notices.received
            offer = _next_save(queue, self._committer.begun, is_noticed=is_noticed)
            for older in queue.wanted if offer and is_noticed else ():
                self._miss(older, "a notice leaves time only for the newest")
            if offer:  # An early file that waits by now is of this save.
                self._change(active=offer, wanted=() if is_noticed else queue.wanted, early=())
            elif offer := self._rest():
                self._change(active=offer)
            return offer

    def _rest(self) -> Offer | None:
        """Not while the next save is known to be under way."""
        is_saving = self._committer.has_early or self._notices.received
        return self._queue.rest if self._queue.is_closed or not is_saving else None

    def _run(self) -> None:
        pause, backoff = 0.0, Backoff(0.25, 10)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue.is_closed, timeout=pause)
                while not ((queue := self._queue).newest or queue.early or queue.is_closed):
                    if self._rest():
                        break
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
                if not (pause or offer.part):
                    name = offer.save.name
                    self._console.say(f"warning: {name} is not stored yet: {explain(error)}")
                pause = min(backoff.failed(), 1 if self._notices.received else 10)
                continue
            pause = 0
            backoff.succeeded()

    def _send(self, offer: Offer) -> None:
        def check() -> None:
            self._claim.check()
            queue, notices = self._queue, self._notices
            is_late = notices.is_nearly_over if queue.is_closed else notices.received
            if offer.part and (queue.rest is not offer or is_late):
                raise GivesWayError

        settled, rest = partial(self._note.settled, offer.listing), None
        try:
            check()
            if self._committer.send(offer, settled, check, is_last=self._queue.is_closed):
                rest = replace(offer, part=max(2 * offer.part, _FIRST_PART))
        except GivesWayError:
            self._committer.abandon()
            rest = None if self._notices.is_nearly_over else offer
        except ChangedError as error:
            if self._queue.newest is offer:
                self._console.say(
                    f"warning: {offer.save.name} is skipped: {error}. Later saves are copied first"
                )
            elif offer in self._queue.wanted:
                name = self._describe(offer.save)
                self._console.warn(f"{name} was to be kept, and is not stored: {error}")
            self._committer.skip()
            settled()
        with self._changed:
            queue = self._queue
            self._change(active=None, wanted=tuple(o for o in queue.wanted if o is not offer))
            if offer in (queue.newest, queue.rest):
                self._change(newest=None, rest=rest)

    def _describe(self, save: Save) -> Checkpoint:
        return describe(save, self._claim.number, self._recorder)

    def _unsent_rows(self) -> Iterator[tuple[str, bytes]]:
        self._console.catch_up()
        return self._recorder.rows.unsent()
