"""Keeps what W&B may lack of a script's run folders in the store: only what is new, and masked."""

from __future__ import annotations

import base64
import itertools
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from respot.attempt.context import Context
from respot.base import folders, secrets
from respot.files.listing import Entry, scan
from respot.files.reading import read_chunks
from respot.store.curve import wandb_folders
from respot.store.curve.wandb_folders import FILES, RECORDS
from respot.store.paths import offline_path
from respot.store.transfers.sending import upload
from respot.tracking.wandb.log_file import UnknownLogError, read_records
from respot.trainer.wandb.given import STAGED

_MADE_BY_SDK = re.compile(r"files/(output\.log|config\.yaml|wandb-\w+\.json)")
_SENT_AT_ONCE = re.compile(r"files/(media/.*|code/.*|diff.*\.patch|requirements\.txt)")
_ON_ITS_WAY = 60e9  # ns, for which an online run may not have sent such a file


class RunFolder:
    def __init__(self, context: Context, folder: Path, *, is_offline: bool) -> None:
        self.is_offline, claim = is_offline, context.claim
        self._context, self._store, self._folder = context, claim.store, folder
        self._path = f"{offline_path(claim.key, claim.number)}/{folder.name}"
        self._copy = context.scratch / "offline"
        self._number = self._offset = 0  # of the next upload, and in the log
        self._seen: dict[str, Entry] = {}
        self._sent: dict[str, tuple[Entry, str]] = {}  # each with its upload

    def store(self, *, is_last: bool) -> None:
        """A file that keeps changing waits until it has doubled, or for the last time."""
        files = {entry.path: entry for entry in self._files() if self._is_kept(entry, is_last)}
        due = [entry for entry in files.values() if self._is_due(entry, is_last)]
        self._seen, path = files, f"{self._path}/{self._number:06}"
        try:
            for entry in due:
                with suppress(FileNotFoundError):
                    self._write(entry.path, _masked(self._folder / entry.path), entry.private)
            offset = self._copy_records() if self.is_offline else 0
            if not self._copy.exists():
                return
            upload(self._store, path, self._copy, scan(self._copy))
        finally:
            folders.remove(self._copy)
        self._number, self._offset = self._number + 1, offset
        older = [(self._sent[e.path][1], e.path) for e in due if e.path in self._sent]
        self._sent |= {entry.path: (entry, path) for entry in due}
        wandb_folders.drop_files(self._store, older)

    def note_sent(self) -> None:
        """The script has finished its online run, and so has sent these files itself."""
        own = [e.path for e in self._files() if self._is_kept(e, is_last=False)]
        if own:
            wandb_folders.mark_sent(self._store, self._path, own)
            wandb_folders.drop_files(self._store, [(at, e.path) for e, at in self._sent.values()])

    def _files(self) -> Iterator[Entry]:
        return (entry for entry in scan(self._folder, [FILES, STAGED]) if entry.kind == "file")

    def _is_kept(self, entry: Entry, is_last: bool) -> bool:
        if self.is_offline or not _SENT_AT_ONCE.fullmatch(entry.path):
            return not _MADE_BY_SDK.fullmatch(entry.path)
        return is_last and "/media/" in entry.path and entry.modified > time.time_ns() - _ON_ITS_WAY

    def _is_due(self, entry: Entry, is_last: bool) -> bool:
        if entry.path not in self._sent:
            return True
        sent, seen = self._sent[entry.path][0], self._seen.get(entry.path, entry)
        is_ripe = is_last or seen.stamp == entry.stamp or entry.size > 2 * sent.size
        return is_ripe and sent.stamp != entry.stamp

    def _copy_records(self) -> int:
        """Gives where they end. A mask as long as its secret leaves a record readable."""
        offset = self._offset

        def lines() -> Iterator[bytes]:
            nonlocal offset
            for log in self._folder.glob("*.wandb"):
                with open(log, "rb") as file:
                    for record, offset in read_records(file, self._offset):  # noqa: B007
                        yield base64.b64encode(secrets.blanked(record)) + b"\n"

        try:
            if first := next(new := lines(), None):
                self._write(f"{RECORDS}/{self._number:06}", itertools.chain([first], new), False)
        except UnknownLogError as error:
            self._context.console.warn(
                f"cannot read W&B's log in {self._folder}, as {error}. Its config, console and "
                "system metrics are only there"
            )
        return offset

    def _write(self, path: str, chunks: Iterator[bytes], is_private: bool) -> None:
        first = next(chunks, b"")
        (target := self._copy / path).parent.mkdir(parents=True, exist_ok=True)
        target.touch(0o600 if is_private else 0o666)
        with open(target, "wb") as file:
            file.writelines(itertools.chain([first], chunks))


def _masked(file: Path) -> Iterator[bytes]:
    masker = None
    for chunk in read_chunks(file):
        masker = masker or secrets.Masker(secrets.forms(is_binary=b"\0" in chunk))
        yield masker.feed(chunk)
    yield masker.finish() if masker else b""
