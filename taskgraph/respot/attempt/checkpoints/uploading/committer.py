"""Sends one save's files and commits it. Only one thread at a time uses this."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from respot.attempt.checkpoints.uploading import earlier_files
from respot.attempt.checkpoints.uploading.early_upload import EarlyUpload
from respot.attempt.checkpoints.uploading.stand_ins import without_the_unreadable
from respot.attempt.checkpoints.uploading.sweeper import Sweeper
from respot.attempt.context import Context
from respot.attempt.nodes.files import FileCollector, Request, held
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base import folders
from respot.base.addresses import is_bucket
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreUnavailableError, name_some
from respot.base.units import duration_text, size_text
from respot.files.listing import (
    SAVE,
    Entry,
    Listing,
    content_digest,
    is_under,
    stamp_of,
    total_size,
)
from respot.files.reading import ChangedError, FileChunks, Source, read_chunks
from respot.files.snapshot import shown
from respot.files.writing import NewFile, materialise
from respot.formats.names import has_parts
from respot.formats.save import Save
from respot.journal import rules
from respot.journal.records import Checkpoint, FileSet, State
from respot.store.transfers.listings import put_listing, read_listing
from respot.store.transfers.progress import Meter
from respot.store.transfers.sending import Read, UploadedFiles, send_files

_MOST_NAMED = 20


@dataclass(frozen=True, eq=False)
class Offer:
    save: Save
    listing: Listing
    after: float  # halfway from the save before it
    can_wait: frozenset[str]
    part: int = 0  # Once the save is stored: about how many bytes of earlier files are to follow.


class GivesWayError(RespotError):
    """Earlier files are given up for now, as something is more urgent."""


@dataclass
class _Upload:
    """Tries at one save. Each goes on where the last one failed."""

    offer: Offer
    path: str
    base: Checkpoint | None  # whose files it may share
    known: UploadedFiles
    early: EarlyUpload | None
    listing: Listing  # what it sends
    left: list[str]  # the earlier files that it does not
    has_more: bool  # Some of those can follow.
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


def describe(save: Save, attempt: int, recorder: Recorder) -> Checkpoint:
    return recorder.readings.of(checkpoint_of(save, attempt, recorder.ranks))


def with_files(
    checkpoint: Checkpoint, files: FileSet, listing: Listing, seconds: float
) -> Checkpoint:
    content = content_digest([entry for entry in listing if entry.origin == SAVE])
    return replace(
        checkpoint, time=time.time(), files=files, content=content, upload_seconds=seconds
    )


class Committer:
    def __init__(
        self, context: Context, workspace: Workspace, recorder: Recorder, others: FileCollector
    ) -> None:
        self._claim, self._notices, self._console = context.claim, context.notices, context.console
        self._workspace, self._recorder, self._others = workspace, recorder, others
        self._keep, self._went_on = context.settings.retention, context.retry_store.went_on
        self._upload: _Upload | None = None
        self._early: tuple[EarlyUpload, Checkpoint | None] | None = None  # with its base
        self._listings: dict[FileSet, Listing] = {}
        self._sweeper = Sweeper(context, self._listing_of)
        self._copies_first = self._warned_of_grace = False

    @property
    def begun(self) -> Offer | None:
        """The save whose last try has failed, if a file of it has landed."""
        return self._upload.offer if self._upload and self._upload.has_landed else None

    @property
    def has_early(self) -> bool:
        return bool(self._early)

    def known(self) -> UploadedFiles:
        """The files of the newest checkpoint. It was verified or sent by this very attempt."""
        return UploadedFiles(self._claim.shareable_files(self._listing_of))

    def start_early(self, entry: Entry, is_growing: bool) -> None:
        # Where the trainer outruns the store, an early upload would only delay the copy.
        if self._copies_first or not (claim := self._claim).store.shares_objects:
            return
        if not self._early:
            path, root = claim.next_checkpoint_path(), self._workspace.checkpoints
            base = claim.state.checkpoint
            listing = claim.shareable_files(self._listing_of)
            self._early = EarlyUpload(claim.store, path, root, listing), base
        self._early[0].offer(entry, is_growing)

    def close(self) -> None:
        with best_effort("deleting early uploads, which `gc` will", RespotError):
            if self._early:  # No save came of it.
                self._early[0].discard(())

    def send(
        self,
        offer: Offer,
        settled: Callable[[], None],
        check: Callable[[], None],
        *,
        is_last: bool,
    ) -> bool:
        """Whether earlier files are yet to follow. `settled` follows the commit.

        Raises ChangedError for one that can never be stored, and whatever `check` raises.
        """
        began, claim, save = time.monotonic(), self._claim, offer.save
        upload = self._upload_of(offer)
        if upload.checkpoint is None:
            file_set = self._transfer(upload, self._copies_first and not is_last, check)
            listing, seconds = self._listings[file_set], time.monotonic() - began
            seconds += save.seconds_behind
            seconds = upload.base.upload_seconds if offer.part and upload.base else seconds
            found = with_files(
                describe(save, claim.number, self._recorder), file_set, listing, seconds
            )
            present = {entry.path for entry in listing}
            lacks = [top for top in upload.left if top not in present]
            upload.checkpoint = replace(found, lacks=tuple(lacks[:_MOST_NAMED]))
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
        settled()
        if not offer.part:
            self._recorder.trace({"stored": save.name})
            self._report(checkpoint, save, time.monotonic() - began)
            self._recorder.check_metric()
        if not offer.part and checkpoint.lacks:
            self._console.say(f"earlier files follow it: {name_some(map(shown, upload.left))}")
        elif offer.part and not upload.has_more:
            self._console.say(f"the earlier files have joined {checkpoint}")
        self._sweeper.sweep()
        with best_effort("deleting early uploads, which `gc` will", RespotError):
            if upload.early:
                upload.early.discard(self._listing_of(checkpoint.files))
        self._listings = {b: self._listings[b] for b in after.file_sets if b in self._listings}
        return upload.has_more

    def skip(self) -> None:
        """Give up the save that has changed."""
        # From now on a local copy comes first, or a fast trainer could outrun us for good.
        self._copies_first = True
        self.abandon()

    def _upload_of(self, offer: Offer) -> _Upload:
        if self._upload and self._upload.offer is not offer:
            self.abandon()
        if self._upload is None:
            self._claim.renew()
            early, early_base = self._early if self._early and not offer.part else (None, None)
            self._early = None if early else self._early
            stored = UploadedFiles(self._claim.reusable_files(self._listing_of))
            listing, left, has_more = self._choose(offer, stored)
            base, fits = self._claim.state.checkpoint, early and early.seal(listing)
            known = early if early and early_base == base else stored
            is_own = early and fits and known is early
            path = early.path if early and is_own else self._claim.next_checkpoint_path()
            self._upload = _Upload(offer, path, base, known, early, listing, left, has_more)
        return self._upload

    def _choose(self, offer: Offer, stored: UploadedFiles) -> tuple[Listing, list[str], bool]:
        """What goes now, the earlier files that do not, and whether any of those can follow."""

        def is_there(entry: Entry) -> bool:
            with suppress(OSError):
                now = os.stat(offer.save.snapshot.roots.locate(entry.path))
                return stamp_of(now)[:3] == entry.stamp[:3]
            return False

        late = earlier_files.waiting(offer.listing, offer.can_wait, stored.by_path)
        size = sum(entry.size for entry in offer.listing if entry.origin == SAVE)
        due = {top: files for top, files in late.items() if all(map(is_there, files))}
        if offer.part:
            now = set(earlier_files.next_part(due, offer.part))
        else:
            now = set(earlier_files.with_the_save(late, size))
        left = [top for top in late if top not in now]
        listing = [e for e in offer.listing if not is_under(e.path, late) or is_under(e.path, now)]
        return listing, left, bool(due.keys() - now)

    def abandon(self) -> None:
        upload, self._upload = self._upload, None
        if upload and upload.checkpoint is None:  # Otherwise its record may have landed.
            with best_effort("deleting an abandoned upload, which `gc` will", RespotError):
                if upload.early:
                    upload.early.discard(())
                store = self._claim.store
                store.delete([found.path for found in store.walk(upload.path)])

    def _transfer(self, upload: _Upload, copies_first: bool, check: Callable[[], None]) -> FileSet:
        save, listing, store = upload.offer.save, upload.listing, self._claim.store
        what = "earlier files" if upload.offer.part else save.name
        meter = Meter(f"uploading {what}", total_size(listing), self._console.say, check)
        instead = without_the_unreadable(save, upload.known.by_path, self._console.warn)

        def landed() -> None:
            upload.has_landed = True
            self._went_on()

        try:
            read = self._copy(upload) if copies_first else save.snapshot.read
            self._ask_others(upload)
            sent = send_files(
                store, upload.path, read, listing, meter, upload.known, instead, landed
            )
        finally:
            folders.remove(self._workspace.staging)
        joined = self._others.collect(upload.path, self._with_restored(upload, sent))
        file_set = put_listing(store, upload.path, joined)
        self._others.tidy(upload.path, joined)
        self._listings[file_set] = joined
        return file_set

    def _with_restored(self, upload: _Upload, sent: list[Entry]) -> list[Entry]:
        """Where objects expire, an earlier attempt's stand in until this one has sent its own."""
        if not (upload.left and upload.base) or self._claim.store.shares_objects:
            return sent
        left, unchanged = set(upload.left), {e.path: e.object for e in upload.offer.listing}
        before = (e for e in self._listing_of(upload.base.files) if is_under(e.path, left))
        return [*sent, *(e for e in before if unchanged.get(e.path) == e.object)]

    def _ask_others(self, upload: _Upload) -> None:
        save = upload.offer.save
        if not self._others.is_alone:
            request = Request(
                names=[save.name],
                left_out=upload.left,
                is_settled=save.is_announced,
                step=save.step if save.is_announced else None,
                held=held(upload.offer.listing),
                place=save.place,
                written=save.written,
                after=upload.offer.after,
                has_parts=any(map(has_parts, save.members)),
            )
            self._others.ask(upload.path, request)

    def _copy(self, upload: _Upload) -> Read:
        """Read the save from a private copy, if the disk has room for one."""
        save, listing, staging = upload.offer.save, upload.listing, self._workspace.staging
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
