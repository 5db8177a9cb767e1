"""The random states of a DataLoader's workers, which each tells after every batch that it makes.

Worker `n` of `W` makes the batches `n`, `n + W` and so on. To begin a pass at any batch, each new
worker takes the part and the state of the one whose batch it gets.
"""

from __future__ import annotations

import functools
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from respot.trainer import channel, loaders, randomness
from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.randomness import State, random_state, set_random_state

States = Sequence[str]  # one for each worker, as text, which any checkpoint can hold
_SLOT = 1 << 16  # bytes
_AHEAD = 8  # batches of each worker that wrappers may have taken, at the most
_boards: weakref.WeakKeyDictionary[Any, tuple[_Board, Any]] = weakref.WeakKeyDictionary()


class _Board:
    """A file of slots. Each worker has one in each row."""

    DUE, LAST, RECENT = 0, 2, 3  # rows: for its first and second pass, its last, the recent ones

    def __init__(self, path: str, workers: int, rows: int) -> None:
        self.path, self.workers, self.rows = path, workers, rows

    def write(self, row: int, worker: int, state: str) -> None:
        data = state.encode("latin-1") if len(state) <= _SLOT - 4 else b""
        with suppress(OSError), open(self.path, "r+b", buffering=0) as file:
            file.seek((row * self.workers + worker) * _SLOT)
            file.write(len(data).to_bytes(4, "big") + data)

    def read(self, row: int, worker: int) -> str:
        with suppress(OSError), open(self.path, "rb", buffering=0) as file:
            file.seek((row * self.workers + worker) * _SLOT)
            return file.read(int.from_bytes(file.read(4), "big")).decode("latin-1")
        return ""

    def slot_before(self, batch: int) -> tuple[int, int]:
        return self.RECENT + batch // self.workers % self.rows, batch % self.workers

    def tell(self, batch: int, state: str) -> None:
        self.write(*self.slot_before(batch), state)
        self.write(self.LAST, batch % self.workers, state)


def are_lasting(loader: Any) -> bool:
    """Persistent ones take a random number only as they start."""
    return getattr(loader, "_iterator", None) is not None


@contextmanager
def followed(loader: Any, batch: int = 0, states: States = ()) -> Iterator[None]:
    """For a pass that starts in the block. It may begin at a batch, with the states `before` it."""
    if not (loader.persistent_workers or (loader.num_workers and loaders.can_skip(loader))):
        yield
        return
    plain, has_started = loader.worker_init_fn, loader.persistent_workers and are_lasting(loader)
    if not has_started:
        file = tempfile.NamedTemporaryFile(dir=os.environ.get(channel.FOLDER_VARIABLE))  # noqa: SIM115
        board = _Board(file.name, loader.num_workers, loader.prefetch_factor + _AHEAD)
        _boards[loader] = board, file
        loader.worker_init_fn = functools.partial(_Worker, board, plain)
    for number, state in enumerate(states if loader in _boards else ()):
        _boards[loader][0].write(_Board.DUE + has_started, number, state)
        _boards[loader][0].tell(batch + number, state)
    try:
        yield
    finally:
        loader.worker_init_fn = plain


def before(loader: Any, batch: int) -> States | None:
    """For `followed`, of a batch that was just taken. None if the pass cannot begin there."""
    if not loader.num_workers or batch <= 0:
        return []
    if loader not in _boards or batch < loader.num_workers:
        return None
    board, batches = _boards[loader][0], range(batch, batch + loader.num_workers)
    states = [board.read(*board.slot_before(own)) for own in batches]
    return states if [s.partition(" ")[0] for s in states] == list(map(str, batches)) else None


def last(loader: Any) -> States | None:
    """For `restart`, between two passes. None if no workers last, and empty if they do not tell."""
    if not (loader.persistent_workers and are_lasting(loader)):
        return None
    numbers = range(loader.num_workers) if loader in _boards else ()
    return ["0 " + _boards[loader][0].read(_Board.LAST, n).partition(" ")[2] for n in numbers]


def restart(loader: Any, states: States | None) -> None:
    """Its next pass is then as it would have been."""
    if not loader.persistent_workers or (states == [] and are_lasting(loader)):
        return
    loader._iterator = None
    if states is not None:
        now = random_state()
        with followed(loader), loaders.beginning_with(loader, lambda _: iter(())):
            iter(loader)
        set_random_state(now)
        for number, state in enumerate(states[: loader.num_workers]):
            for row in (_Board.DUE + 1, _Board.LAST):
                _boards[loader][0].write(row, number, state)


def draw(loader: Any) -> bool:
    """A worker is asked, as a dataset may open files on first use that must not be inherited."""
    data = sys.modules["torch.utils.data"]
    if not loader.num_workers or isinstance(loader.dataset, data.IterableDataset):
        return False
    try:
        first, second = data.DataLoader(
            loader.dataset,
            batch_sampler=[[0], [0]],
            num_workers=1,
            collate_fn=functools.partial(_digest_after, loader.collate_fn),
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            generator=sys.modules["torch"].Generator(),
        )
    except Exception:  # It takes other indices, or larger batches.
        return True
    return bool(first != second)


class _Worker:
    """It is made in a worker, as that starts."""

    def __init__(self, board: _Board, start: Callable[[int], None] | None, number: int) -> None:
        data = sys.modules["torch.utils.data"]
        self._board, self._number, self._info = board, number, data.get_worker_info()
        self._passes, self._batch = 0, number  # the one that it makes next
        self._owes, self._generators = False, list[Any]()
        self._create = data._DatasetKind.create_fetcher
        data._DatasetKind.create_fetcher = self._begin_pass
        if start:
            start(number)

    def _begin_pass(self, *arguments: Any) -> Any:
        self._batch, self._passes = self._number, self._passes + 1
        self._generators = loaders.generators_in(self._info.dataset)
        due = self._passes <= 2 and self._board.read(_Board.DUE + self._passes - 1, self._number)
        self._owes = not due and self._info.id != self._number  # It has had another's part.
        if due:
            self._batch = self._take(due) or self._number
        fetcher = self._create(*arguments)
        fetcher.fetch = functools.partial(self._fetch, fetcher.fetch)
        return fetcher

    def _fetch(self, plain: Callable[[Any], Any], indices: Any) -> Any:
        if self._owes:  # Only now have all of them left the last pass.
            self._owes = False
            self._take(self._board.read(_Board.LAST, self._number))
        try:
            return plain(indices)
        finally:
            self._batch += self._board.workers
            state = _state(self._generators) | {"id": self._info.id, "seed": self._info.seed}
            self._board.tell(self._batch, f"{self._batch} {pickle.dumps(state).decode('latin-1')}")

    def _take(self, told: str) -> int:
        batch, _, text = told.partition(" ")
        if text:
            state, torch = pickle.loads(text.encode("latin-1")), sys.modules["torch"]
            set_random_state(state | {"torch": torch.from_numpy(state["torch"])})
            loaders.set_states(self._generators, state["own"])
            for name in ("id", "seed"):
                object.__setattr__(self._info, name, state[name])
        return int(batch or 0)


def _state(generators: list[Any]) -> State:
    """Without the GPU's, which a forked process must not touch."""
    state, torch = randomness.of_the_cpu(), sys.modules["torch"]
    own = map(randomness.state_of, generators)
    plain = [one.numpy() if isinstance(one, torch.Tensor) else one for one in own]
    return state | {"torch": state["torch"].numpy(), "own": plain}


def _digest_after(collate: Callable[[Any], Any], rows: Any) -> str:
    collate(rows)
    rows = sys.modules["torch.utils.data"].get_worker_info().dataset
    return digest(_state(loaders.generators_in(rows)), OF_A_BATCH)
