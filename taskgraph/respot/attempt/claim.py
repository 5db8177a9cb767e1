"""An attempt's hold on its key. Every record that it writes passes the fence here."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from respot.base.debug import best_effort
from respot.base.errors import FencedError, RespotError
from respot.files.listing import Listing
from respot.journal.records import Attempt, FileSet, State
from respot.store.journal import Journal
from respot.store.paths import attempt_path, checkpoint_path
from respot.store.rereading import DamagedError
from respot.store.transfers.listings import read_listing


class SupersededError(RespotError):
    """A newer attempt holds the key."""


class Claim:
    def __init__(
        self, journal: Journal, state: State, node: int, riders: Sequence[Callable[[State], State]]
    ) -> None:
        """`riders` are changes that go with every record."""
        self.node = node
        self.store = journal.store
        self.key = journal.key
        self.state = state
        self.number = self.attempt.number
        self.ready = 0.0
        self.journal = journal
        self.riders = list(riders)
        self._lost = ""  # why
        self._lock = threading.Lock()
        self._uploads = itertools.count(1)

    @property
    def attempt(self) -> Attempt:
        """This one, as last recorded. No state without it passes the fence."""
        assert self.state.attempt
        return self.state.attempt

    def next_checkpoint_path(self) -> str:
        """Each is given out once, so no upload writes over what a record names."""
        return checkpoint_path(self.key, self.number, next(self._uploads))

    def shareable_files(self, listing_of: Callable[[FileSet], Listing] | None = None) -> Listing:
        """Those of the newest checkpoint, if a later file set may refer to them."""
        with best_effort("sharing the last checkpoint's files", DamagedError):
            if (base := self.state.checkpoint) and self.store.shares_objects:
                return (listing_of or partial(read_listing, self.store))(base.files)
        return []

    def reusable_files(self, listing_of: Callable[[FileSet], Listing] | None = None) -> Listing:
        """Likewise for this attempt's next checkpoint. All that it uploads expires together."""
        if self.store.shares_objects or not (base := self.attempt.saved):
            return self.shareable_files(listing_of)
        own = f"{attempt_path(self.key, self.number)}/"
        listing = (listing_of or partial(read_listing, self.store))(base.files)
        return [entry for entry in listing if entry.object.startswith(own)]

    def append(self, event: str, change: Callable[[State], State]) -> State:
        with self._lock:
            with self._fenced():
                self.state = self.journal.append(
                    event, lambda s, _: self._with_riders(change(self._fence(s)))
                )
            return self.state

    def renew(self) -> None:
        """Ask the store whether the key is still ours."""
        with self._lock, self._fenced():
            self.state = self._fence(self.journal.state())

    def check(self) -> None:
        """Raise if the key is known to be lost."""
        if self._lost:
            raise SupersededError(f"attempt {self.number} stops: {self._lost}")

    @contextmanager
    def _fenced(self) -> Iterator[None]:
        try:
            yield
        except FencedError as error:
            self._lost = str(error)
            self.check()

    def _with_riders(self, state: State) -> State:
        for rider in self.riders:
            state = rider(state)
        assert state.attempt
        return replace(state, attempt=replace(state.attempt, ready=self.ready))

    def _fence(self, state: State) -> State:
        if not state.attempt or state.attempt.number != self.number:
            self._lost = f"a newer attempt holds the key {self.key}"
        elif state.earlier_record != self.state.earlier_record:
            self._lost = f"the key {self.key} has been rolled back"
        self.check()
        return state
