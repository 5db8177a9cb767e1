"""Commits checkpoints while the command goes on. When saves outrun the store, the newest wins."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, replace

from respot.attempt.checkpoints.early_upload import EarlyUpload
from respot.attempt.checkpoints.source import Save
from respot.attempt.claim import SupersededError
from respot.attempt.context import Context
from respot.attempt.nodes.files import FileCollector, Request, held, roots
from respot.attempt.recording.recorder import Recorder
from respot.attempt.workspace import Workspace
from respot.base import folders
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreUnavailableError, explain
from respot.base.retry import Backoff
from respot.base.units import duration_text, size_text
from respot.files.listing import Entry, Listing, scan, select, total_size
from respot.files.reading import ChangedError, read_unchanged
from respot.journal import rules
from respot.journal.records import Checkpoint, FileSet, State
from respot.store import cleanup, transfer
from respot.store.paths import checkpoint_path
from respot.store.progress import Meter


@dataclass
class _Upload:
    """Tries at one save. Each goes on where the last one failed."""

    save: Save
    path: str
    base: Checkpoint | None  # whose files it may share
    known: transfer.UploadedFiles
    early: EarlyUpload | None
    checkpoint: Checkpoint | None = None


class Uploader:
    def __init__(
        self, context: Context, workspace: Workspace, recorder: Recorder, others: FileCollector
    ) -> None:
        self._claim, self._notices, self._console = context.claim, context.notices, context.console
        self._workspace, self._recorder, self._others = workspace, recorder, others
        self._keep = context.settings.keep
        self._active = ""
        self._pending: Save | None = None
        self._upload: _Upload | None = None
        self._uploads = 0
        self._early: EarlyUpload | None = None
        self._early_base: Checkpoint | None = None
        self._listings: dict[FileSet, Listing] = {}
        self._copies_first = False
        self._warned_of_grace = False
        self._stopped = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def unsent(self) -> set[str]:
        """The names of the checkpoints that it has yet to read."""
        return {self._active, save.name} if (save := self._pending) else set()

    def offer(self, save: Save) -> None:
        with self._changed:
            self._pending = save
            self._changed.notify()

    def start_early(self, entry: Entry, is_growing: bool) -> None:
        """Send a file of a save that is not complete yet, unless an upload is going on."""
        claim = self._claim
        with self._changed:
            if self._pending or self._stopped or claim.store.objects_expire:
                return
            if self._early is None:
                base = self._early_base = claim.state.checkpoint
                listing = self._listings.get(base.files) if base else ()
                if listing is None:  # This is the supervisor's thread, which must not wait.
                    return
                self._early = EarlyUpload(
                    claim.store, self._next_path(), self._workspace.checkpoints, listing
                )
            self._early.offer(entry, is_growing)

    def finish(self) -> None:
        """Return once the newest save is committed. After an error it may be called again."""
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()
        if self._pending:
            self._send(self._pending)
            self._pending = None
        if self._early:  # No save came of it.
            with best_effort("deleting early uploads, which `gc` will", RespotError):
                self._early.discard(())

    def known(self) -> transfer.UploadedFiles:
        """The files of the newest checkpoint. It was verified or sent by this very attempt."""
        with best_effort("sharing the last checkpoint's files", transfer.DamagedError):
            if (newest := self._claim.state.checkpoint) and not self._claim.store.objects_expire:
                return transfer.UploadedFiles(self._listing_of(newest.files))
        return transfer.UploadedFiles()

    def _run(self) -> None:
        pause, backoff = 0.0, Backoff(0.25, 10)
        with best_effort("reading the last listing", RespotError):
            self.known()  # for `start_early`
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped, timeout=pause)
                self._changed.wait_for(lambda: self._pending or self._stopped)
                if self._stopped or not (save := self._pending):
                    return
                self._active = save.name
            try:
                self._send(save)
            except SupersededError:
                return
            except (RespotError, OSError) as error:
                if not pause:
                    self._console.say(f"warning: {save.name} is not stored yet: {explain(error)}")
                pause = min(backoff.failed(), 1 if self._notices.received else 10)
                continue
            pause = 0
            backoff.succeeded()
            with self._changed:
                self._active = ""
                if self._pending is save:
                    self._pending = None

    def _send(self, save: Save) -> None:
        began, claim = time.monotonic(), self._claim
        upload = self._upload_of(save)
        if upload.checkpoint is None:
            try:
                file_set = self._transfer(upload)
            except ChangedError as error:
                # From now on a local copy comes first, or a fast trainer could outrun us for good.
                self._copies_first = True
                if self._pending is save:
                    self._console.say(f"{save.name} is skipped: {error}")
                self._abandon()
                return
            own = select(save.listing, [save.name]) or save.listing
            written = max(entry.modified for entry in own) / 1e9
            upload.checkpoint = Checkpoint(
                save.name,
                save.step,
                claim.number,
                time.time(),
                file_set,
                written,
                self._recorder.ranks,
            )
        checkpoint = upload.checkpoint

        def commit(state: State) -> State:
            if state.checkpoint not in (upload.base, checkpoint):  # An earlier write landed late.
                self._upload = None
                raise StoreUnavailableError("the journal moved on during the upload")
            return rules.commit(state, checkpoint, self._keep)

        # A resume keeps the rows up to this step, so they go first, the printed ones too.
        self._console.catch_up()
        self._recorder.rows.flush()
        before, after = claim.state, claim.append("checkpoint", commit)
        self._upload = None
        self._recorder.trace({"stored": save.name})
        self._report(checkpoint, save, time.monotonic() - began)
        with best_effort("deleting dropped files, which `gc` will", RespotError):
            cleanup.delete_dropped(claim.store, before, after, self._listing_of)
            if upload.early:
                upload.early.discard(self._listing_of(checkpoint.files))
        self._listings = {b: self._listings[b] for b in after.file_sets if b in self._listings}

    def _upload_of(self, save: Save) -> _Upload:
        if self._upload and self._upload.save is not save:
            self._abandon()
        if self._upload is None:
            self._claim.renew()
            with self._changed:
                early, self._early = self._early, None
            base, fits = self._claim.state.checkpoint, early and early.seal(save.listing)
            known = early if early and self._early_base == base else self.known()
            path = early.path if early and fits and known is early else self._next_path()
            self._upload = _Upload(save, path, base, known, early)
        return self._upload

    def _next_path(self) -> str:
        self._uploads += 1
        return checkpoint_path(self._claim.key, self._claim.number, self._uploads)

    def _abandon(self) -> None:
        upload, self._upload = self._upload, None
        if upload and upload.checkpoint is None:  # Otherwise its record may have landed.
            with best_effort("deleting an abandoned upload, which `gc` will", RespotError):
                if upload.early:
                    upload.early.discard(())
                store = self._claim.store
                store.delete([found.path for found in store.walk(upload.path)])

    def _transfer(self, upload: _Upload) -> FileSet:
        root, listing = self._workspace.checkpoints, upload.save.listing
        size = total_size(listing)
        meter = Meter(f"uploading {upload.save.name}", size, self._console.say, self._claim.check)
        self._ask_others(upload)
        try:
            if self._copies_first and not self._stopped and (copied := self._copy(upload)):
                root, listing = self._workspace.staging, copied
            sent = transfer.send_files(
                self._claim.store, upload.path, root, listing, meter, upload.known
            )
        finally:
            folders.remove(self._workspace.staging)
        originals = zip(sent, upload.save.listing, strict=True)
        sent = [replace(entry, stamp=local.stamp) for entry, local in originals]
        joined = self._others.collect(upload.path, sent)
        file_set = transfer.put_listing(self._claim.store, upload.path, joined)
        self._others.tidy(upload.path)
        self._listings[file_set] = joined
        return file_set

    def _ask_others(self, upload: _Upload) -> None:
        save, root = upload.save, self._workspace.checkpoints
        if self._others.is_alone:
            return
        names = roots(save.listing)
        request = Request(
            names=[save.name, *names],
            is_settled=save.is_settled,
            step=save.step if save.is_everywhere else None,
            held=held(save.listing),
        )
        self._others.ask(upload.path, request)
        # The ranks save in step. While our files are unchanged, theirs were of the same save.
        if not {e for e in save.listing if e.kind == "file"} <= set(scan(root, names)):
            raise ChangedError("it changed before the other nodes had listed their files")

    def _copy(self, upload: _Upload) -> list[Entry] | None:
        """The listing of a private copy of what must be sent; None if the disk has no room."""
        listing, root = upload.save.listing, self._workspace.checkpoints
        wanted = {e for e in listing if e.kind == "file" and not upload.known.untouched(e)}
        try:
            transfer.materialise(
                list(wanted),
                self._workspace.staging,
                lambda entry: read_unchanged(root, entry),
            )
        except ChangedError:
            raise
        except RespotError:
            return None
        return [replace(entry, stamp=()) if entry in wanted else entry for entry in listing]

    def _listing_of(self, file_set: FileSet) -> Listing:
        if file_set not in self._listings:
            self._listings[file_set] = transfer.read_listing(self._claim.store, file_set)
        return self._listings[file_set]

    def _report(self, checkpoint: Checkpoint, save: Save, seconds: float) -> None:
        grace = duration_text(self._notices.grace)
        if self._notices.received:
            after = duration_text(self._notices.elapsed)
            self._console.say(f"{checkpoint} is in the store after {after} of {grace}")
            return
        size = size_text(checkpoint.files.size)
        self._console.say(f"{checkpoint} is in the store ({size} in {duration_text(seconds)})")
        if save.seconds + seconds > self._notices.grace and not self._warned_of_grace:
            self._warned_of_grace = True
            self._console.say(
                f"warning: saving and uploading took {duration_text(save.seconds + seconds)}, but "
                f"a notice leaves {grace}. An interruption would lose the steps since the last "
                "timed save; raise `grace` if the machine allows, or save more often."
            )
