"""Commits checkpoints while the command goes on.

When saves outrun the store the newest wins, but for those that `keep` or a branch wants for good.
"""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from respot.attempt.checkpoints.uploading.early_upload import EarlyUpload
from respot.attempt.checkpoints.uploading.sweeper import Sweeper
from respot.attempt.checkpoints.uploading.unsent_note import Unsent, UnsentNote
from respot.attempt.claim import SupersededError
from respot.attempt.context import Context
from respot.attempt.nodes.files import FileCollector, Request, held
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base import folders
from respot.base.addresses import is_bucket
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.base.retry import Backoff
from respot.base.units import duration_text, size_text
from respot.files.listing import SAVE, Entry, Listing, content_digest, total_size
from respot.files.reading import ChangedError, FileChunks, Source, read_chunks
from respot.files.writing import NewFile, materialise
from respot.formats.contents import Save, without_the_unreadable
from respot.formats.names import has_parts
from respot.journal import retention, rules
from respot.journal.records import Checkpoint, FileSet, State
from respot.store.rereading import DamagedError
from respot.store.transfers.listings import put_listing, read_listing
from respot.store.transfers.progress import Meter
from respot.store.transfers.sending import Read, UploadedFiles, send_files

_MOST_WANTED = 16  # saves that wait on the disk for their turn


class _Offer(NamedTuple):
    save: Save
    listing: Listing
    after: float  # halfway from the save before it


@dataclass
class _Upload:
    """Tries at one save. Each goes on where the last one failed."""

    offer: _Offer
    path: str
    base: Checkpoint | None  # whose files it may share
    known: UploadedFiles
    early: EarlyUpload | None
    checkpoint: Checkpoint | None = None
    has_landed: bool = False  # a file of it


def checkpoint_of(save: Save, attempt: int, ranks: int | None) -> Checkpoint:
    """But for its files."""
    return Checkpoint(
        save.name,
        save.step,
        attempt,
        0,
        FileSet("", "", "", 0),
        save.written,
        ranks,
        within=save.within,
        series=save.series,
        is_label=save.is_label and save.step is not None,
        is_announced=save.is_announced,
        save_seconds=save.seconds,
        in_bucket=save.in_bucket,
    )


def with_files(
    checkpoint: Checkpoint, files: FileSet, listing: Listing, seconds: float
) -> Checkpoint:
    content = content_digest([entry for entry in listing if entry.origin == SAVE])
    return replace(
        checkpoint, time=time.time(), files=files, content=content, upload_seconds=seconds
    )


class Uploader:
    def __init__(
        self, context: Context, workspace: Workspace, recorder: Recorder, others: FileCollector
    ) -> None:
        self._claim, self._notices, self._console = context.claim, context.notices, context.console
        self._workspace, self._recorder, self._others = workspace, recorder, others
        self._keep = context.settings.retention
        self._active: _Offer | None = None
        self._pending: _Offer | None = None
        self._wanted: list[_Offer] = []  # They go before it, unless a notice has come.
        self._newest: _Offer | None = None
        self._restored: Mapping[str, Entry] = {}
        self._upload: _Upload | None = None
        self._early: EarlyUpload | None = None
        self._early_base: Checkpoint | None = None
        self._listings: dict[FileSet, Listing] = {}
        self._sweeper = Sweeper(context, self._listing_of)
        self._note = UnsentNote(context, workspace, self._unsent_rows)
        self._went_on = context.retry_store.went_on
        self._copies_first = False
        self._warned_of_grace = False
        self._stopped = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, restored: Mapping[str, Entry]) -> None:
        """`restored` is what the folders hold before the command starts."""
        self._restored = dict(restored)
        self._thread.start()

    def unsent(self) -> list[Save]:
        """Those whose files it has yet to read."""
        return [offer.save for offer in (self._active, *self._wanted, self._pending) if offer]

    def offer(self, save: Save, listing: Listing) -> None:
        before, after = self._newest, 0.0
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
        self._put(_Offer(save, own, after))

    def poll(self) -> None:
        """A save is complete when it is on every node, so one with a late part is stored again."""
        if self._others.has_late_part() and self._newest:
            self._put(self._newest._replace())

    def _put(self, offer: _Offer) -> None:
        with self._changed:
            if (older := self._pending) and self._is_wanted(older, offer):
                self._wanted.append(older)
            self._pending = self._newest = offer
            self._changed.notify()

    def _is_wanted(self, older: _Offer, newer: _Offer) -> bool:
        has_room = self._others.is_alone and len(self._wanted) < _MOST_WANTED
        if not has_room or older.save.name == newer.save.name:
            return False
        due = [self._describe(offer.save) for offer in (*self._wanted, older, newer)]
        return retention.is_wanted(self._claim.state, due, self._keep)

    def _next(self) -> _Offer | None:
        if self._notices.received:
            self._wanted.clear()
        # Were a newer save to win after each throttling, a large one might never be stored.
        elif self._pending and self._upload and self._upload.has_landed and not self._stopped:
            return self._upload.offer
        return next(iter(self._wanted), self._pending)

    def _sent(self, offer: _Offer) -> None:
        with self._changed:
            self._active, self._wanted = None, [o for o in self._wanted if o is not offer]
            if self._pending is offer:
                self._pending = None

    def start_early(self, entry: Entry, is_growing: bool) -> None:
        """Send a file of a save that is not complete yet, unless an upload is going on."""
        claim = self._claim
        with self._changed:
            # Where the trainer outruns the store, an early upload would only delay the copy.
            if self._pending or self._stopped or self._copies_first or claim.store.objects_expire:
                return
            if self._early is None:
                base = self._early_base = claim.state.checkpoint
                listing = self._listings.get(base.files) if base else ()
                if listing is None:  # This is the supervisor's thread, which must not wait.
                    return
                self._early = EarlyUpload(
                    claim.store,
                    self._claim.next_checkpoint_path(),
                    self._workspace.checkpoints,
                    listing,
                )
            self._early.offer(entry, is_growing)

    def finish(self) -> None:
        """Return once the newest save is committed. After an error it may be called again."""
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()
        while offer := self._next():
            self._send(offer)
            self._sent(offer)
        if self._early:  # No save came of it.
            with best_effort("deleting early uploads, which `gc` will", RespotError):
                self._early.discard(())

    def known(self) -> UploadedFiles:
        """The files of the newest checkpoint. It was verified or sent by this very attempt."""
        with best_effort("sharing the last checkpoint's files", DamagedError):
            if (newest := self._claim.state.checkpoint) and not self._claim.store.objects_expire:
                return UploadedFiles(self._listing_of(newest.files))
        return UploadedFiles()

    def _run(self) -> None:
        pause, backoff = 0.0, Backoff(0.25, 10)
        with best_effort("reading the last listing", RespotError):
            self._note_restored()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped, timeout=pause)
                self._changed.wait_for(lambda: self._pending or self._stopped)
                if self._stopped or not (offer := self._next()):
                    return
                self._active = offer
            try:
                self._send(offer)
            except SupersededError:
                return
            except (RespotError, OSError) as error:
                if not pause:
                    self._console.say(
                        f"warning: {offer.save.name} is not stored yet: {explain(error)}"
                    )
                pause = min(backoff.failed(), 1 if self._notices.received else 10)
                continue
            pause = 0
            backoff.succeeded()
            self._sent(offer)

    def _note_restored(self) -> None:
        """Know the restored files by their stamps, so that none is read again to be compared."""
        if resumed := self._claim.state.checkpoint:
            stored = self._listing_of(resumed.files)
            own = {entry.path: entry for entry in stored}
            for path, entry in own.items():
                local = self._restored.get(path, entry)
                if (local.size, local.modified) == (entry.size, entry.modified):
                    own[path] = replace(entry, stamp=local.stamp)
            self._listings[resumed.files] = [own.get(entry.path, entry) for entry in stored]
        self._restored = {}

    def _send(self, offer: _Offer) -> None:
        began, claim, save = time.monotonic(), self._claim, offer.save
        upload = self._upload_of(offer)
        if upload.checkpoint is None:
            try:
                file_set = self._transfer(upload)
            except ChangedError as error:
                # From now on a local copy comes first, or a fast trainer could outrun us for good.
                self._copies_first = True
                if self._pending is offer:
                    self._console.say(
                        f"warning: {save.name} is skipped: {error}. Later saves are copied first"
                    )
                self._abandon()
                self._note.settled(offer.listing)
                return
            listing, seconds = self._listings[file_set], time.monotonic() - began
            upload.checkpoint = with_files(self._describe(save), file_set, listing, seconds)
        checkpoint, readings = upload.checkpoint, self._recorder.readings

        def commit(state: State) -> State:
            if state.checkpoint not in (upload.base, checkpoint):  # An earlier write landed late.
                self._upload = None
                raise StoreUnavailableError("the journal moved on during the upload")
            return rules.commit(readings.record(state), readings.of(checkpoint), self._keep)

        # A resume keeps the rows up to this step, so they go first, the printed ones too.
        self._console.catch_up()
        self._recorder.rows.flush()
        after = claim.append("checkpoint", commit)
        self._upload = None
        readings.stored(checkpoint)
        self._note.settled(offer.listing)
        self._recorder.trace({"stored": save.name})
        self._report(checkpoint, save, time.monotonic() - began)
        self._sweeper.sweep()
        with best_effort("deleting early uploads, which `gc` will", RespotError):
            if upload.early:
                upload.early.discard(self._listing_of(checkpoint.files))
        self._listings = {b: self._listings[b] for b in after.file_sets if b in self._listings}

    def _describe(self, save: Save) -> Checkpoint:
        recorder = self._recorder
        return recorder.readings.of(checkpoint_of(save, self._claim.number, recorder.ranks))

    def _unsent_rows(self) -> Iterator[tuple[str, bytes]]:
        self._console.catch_up()
        return self._recorder.rows.unsent()

    def _upload_of(self, offer: _Offer) -> _Upload:
        if self._upload and self._upload.offer is not offer:
            self._abandon()
        if self._upload is None:
            self._claim.renew()
            with self._changed:
                early, self._early = self._early, None
            base, fits = self._claim.state.checkpoint, early and early.seal(offer.listing)
            known = early if early and self._early_base == base else self.known()
            path = (
                early.path
                if early and fits and known is early
                else self._claim.next_checkpoint_path()
            )
            self._upload = _Upload(offer, path, base, known, early)
        return self._upload

    def _abandon(self) -> None:
        upload, self._upload = self._upload, None
        if upload and upload.checkpoint is None:  # Otherwise its record may have landed.
            with best_effort("deleting an abandoned upload, which `gc` will", RespotError):
                if upload.early:
                    upload.early.discard(())
                store = self._claim.store
                store.delete([found.path for found in store.walk(upload.path)])

    def _transfer(self, upload: _Upload) -> FileSet:
        (save, listing, _), store = upload.offer, self._claim.store
        meter = Meter(
            f"uploading {save.name}", total_size(listing), self._console.say, self._claim.check
        )
        instead = without_the_unreadable(save, upload.known.by_path, self._console.warn)

        def landed() -> None:
            upload.has_landed = True
            self._went_on()

        try:
            read = (
                self._copy(upload)
                if self._copies_first and not self._stopped
                else save.snapshot.read
            )
            self._ask_others(upload)
            sent = send_files(
                store, upload.path, read, listing, meter, upload.known, instead, landed
            )
        finally:
            folders.remove(self._workspace.staging)
        joined = self._others.collect(upload.path, sent)
        file_set = put_listing(store, upload.path, joined)
        self._others.tidy(upload.path, joined)
        self._listings[file_set] = joined
        return file_set

    def _ask_others(self, upload: _Upload) -> None:
        save, listing, after = upload.offer
        if not self._others.is_alone:
            request = Request(
                names=[save.name],
                is_settled=save.is_announced,
                step=save.step if save.is_announced else None,
                held=held(listing),
                place=save.place,
                written=save.written,
                after=after,
                has_parts=any(map(has_parts, save.members)),
            )
            self._others.ask(upload.path, request)

    def _copy(self, upload: _Upload) -> Read:
        """Read the save from a private copy, if the disk has room for one."""
        (save, listing, _), staging = upload.offer, self._workspace.staging
        wanted = {e for e in listing if e.path in save.members and not upload.known.untouched(e)}
        # The trainer's next save, or a store on this disk, needs as much room as the copy.
        if shutil.disk_usage(self._workspace.root).free < 2 * total_size(list(wanted)):
            return save.snapshot.read

        def fill(entry: Entry, file: NewFile) -> None:
            file.append(save.snapshot.read(entry), hashing=False)

        try:
            materialise(list(wanted), staging, fill)
        except ChangedError:
            raise
        except RespotError:
            folders.remove(staging)
            return save.snapshot.read

        def read(entry: Entry) -> Iterator[bytes]:
            if entry not in wanted:
                return save.snapshot.read(entry)
            copy = staging / entry.path
            return FileChunks(read_chunks(copy), Source(copy, is_spent=True))

        return read

    def _listing_of(self, file_set: FileSet) -> Listing:
        if file_set not in self._listings:
            self._listings[file_set] = read_listing(self._claim.store, file_set)
        return self._listings[file_set]

    def _report(self, checkpoint: Checkpoint, save: Save, seconds: float) -> None:
        grace = duration_text(self._notices.grace)
        where = f"is at {save.name}" if is_bucket(save.name) else "is in the store"
        if self._notices.received:
            after = duration_text(self._notices.elapsed)
            self._console.say(f"{checkpoint} {where} after {after} of {grace}")
            return
        if self._keep.every and checkpoint.step is None:
            self._console.warn("the saves' steps are not known, so `keep.every` keeps none of them")
        size = size_text(checkpoint.size)
        self._console.say(f"{checkpoint} {where} ({size} in {duration_text(seconds)})")
        if save.seconds + seconds > self._notices.grace and not self._warned_of_grace:
            self._warned_of_grace = True
            self._console.warn(
                f"saving and uploading took {duration_text(save.seconds + seconds)}, but "
                f"a notice leaves {grace}. An interruption would lose the steps since the last "
                "timed save; raise `grace` if the machine allows, or save more often."
            )
