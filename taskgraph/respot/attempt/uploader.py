"""Commits checkpoints while the command goes on. When saves outrun the store, the newest wins."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from respot import files, folders
from respot.attempt.claim import Claim, SupersededError
from respot.attempt.console import Console
from respot.attempt.notices import Notices
from respot.attempt.recorder import Recorder
from respot.errors import RespotError
from respot.journal import rules
from respot.journal.records import Checkpoint
from respot.store import transfer
from respot.units import duration_text, size_text


@dataclass(frozen=True)
class Save:
    """A complete checkpoint in the checkpoint folder."""

    name: str
    step: int | None
    seconds: float  # that the command took to write it


class Uploader:
    def __init__(
        self,
        claim: Claim,
        folder: Path,
        keep: int,
        recorder: Recorder,
        notices: Notices,
        console: Console,
    ) -> None:
        self._claim = claim
        self._folder = folder
        self._keep = keep
        self._recorder = recorder
        self._notices = notices
        self._console = console
        self._pending: Save | None = None
        self._sending: Save | None = None
        self._local = [kept.name for kept in claim.state.checkpoints]  # oldest first
        self._uploads = 0
        self._warned_of_grace = False
        self._stopped = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def newest(self) -> str | None:
        return self._local[-1] if self._local else None

    def offer(self, save: Save) -> None:
        with self._changed:
            self._pending = save
            self._local = [*(name for name in self._local if name != save.name), save.name]
            sending = self._sending.name if self._sending else None
            old = [name for name in self._local[: -self._keep] if name != sending]
            self._local = [name for name in self._local if name not in old]
            self._changed.notify()
        for name in old:
            with suppress(OSError):
                folders.remove(self._folder / name)

    def finish(self) -> None:
        """Return once the newest save is committed. After an error it may be called again."""
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()
        if self._pending:
            self._send(self._pending)
            self._pending = None

    def _run(self) -> None:
        pause = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped, timeout=pause)
                self._changed.wait_for(lambda: self._pending or self._stopped)
                if self._stopped or not (save := self._pending):
                    return
                self._sending = save
            try:
                self._send(save)
            except SupersededError:
                return
            except (RespotError, OSError) as error:
                if not pause:
                    self._console.say(f"warning: {save.name} is not in the store yet: {error}")
                pause = min(pause * 2 or 0.25, 15)
                continue
            pause = 0
            with self._changed:
                self._sending = None
                if self._pending is save:
                    self._pending = None

    def _send(self, save: Save) -> None:
        began, claim = time.monotonic(), self._claim
        self._uploads += 1
        path = f"{claim.path}/checkpoints/{self._uploads:06}"
        try:
            listing = files.scan(self._folder, [save.name])
            bundle = transfer.upload(claim.store, path, self._folder, listing, self._progress)
            if files.scan(self._folder, [save.name]) != listing:
                raise transfer.ChangedError("it changed while it was being read")
        except (transfer.ChangedError, FileNotFoundError):
            if self._pending is save:
                self._console.say(f"warning: {save.name} changed during its upload; skipped")
            claim.store.delete_under(path)
            return
        self._recorder.rows.flush()  # A resume keeps the rows up to this step, so they go first.
        checkpoint = Checkpoint(save.name, save.step, claim.number, time.time(), bundle)
        before = claim.state.checkpoints
        after = claim.append("checkpoint", lambda s: rules.commit(s, checkpoint, self._keep))
        self._report(checkpoint, save, time.monotonic() - began)
        for dropped in set(before) - set(after.checkpoints):
            with suppress(RespotError):
                claim.store.delete_under(dropped.files.path)

    def _progress(self, size: int) -> None:
        self._claim.check()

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
                "timed save; raise `grace` if the machine allows, or lower `every`."
            )
