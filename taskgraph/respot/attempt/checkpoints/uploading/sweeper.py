"""Deletes the files of the checkpoints that an attempt drops, and says when it may not."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from respot.attempt.context import Context
from respot.base.debug import best_effort
from respot.base.errors import RespotError, StoreRefusedError
from respot.files.listing import Listing
from respot.journal.records import FileSet
from respot.store.gc.dropped_files import delete_proofs_last, only_of


class Sweeper:
    def __init__(self, context: Context, listing_of: Callable[[FileSet], Listing]) -> None:
        self._claim, self._console, self._listing_of = context.claim, context.console, listing_of
        self._held = set(self._claim.state.file_sets)  # whose files the store still has

    def sweep(self) -> None:
        """Call it after each commit. What an outage leaves is deleted after the next."""
        state, journal = self._claim.state, self._claim.journal
        self._held |= set(state.file_sets)
        with best_effort("deleting dropped files, which `gc` will", RespotError):
            dropped = self._held - set(state.file_sets)
            if dropped and (paths := only_of(journal, dropped, state, self._listing_of)):
                delete_proofs_last(self._delete, paths)
            self._held -= dropped

    def _delete(self, paths: Sequence[str]) -> None:
        try:
            self._claim.store.delete(paths)
        except StoreRefusedError:
            self._claim.renew()  # It raises if the store refuses everything just now.
            try:
                self._claim.store.delete(paths)
            except StoreRefusedError:
                self._console.warn(
                    "the credentials may not delete, so old checkpoints stay and the store "
                    "grows. Give them that permission, or run `respot checkpoints gc` with "
                    "credentials that have it"
                )
