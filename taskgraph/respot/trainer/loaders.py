"""What a PyTorch DataLoader holds between its passes, and how a pass begins in its middle."""

from __future__ import annotations

import copy
import functools
import itertools
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from respot.trainer import randomness
from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.randomness import State, random_state, set_random_state

# What accelerate, Fabric, tqdm and the usual prefetchers keep a loader in.
_INNER = ("base_dataloader", "_dataloader", "iterable", "loader")
_OF_ORDER = ("batch_sampler", "sampler", "dataset", "_sampler")  # and a sampler
_COUNTS = ("iteration", "_num_iter_calls")  # of accelerate's and Fabric's passes
_SLOT = 1 << 16  # bytes for a worker's random state
_workers_states: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def layers_of(iterable: Any) -> list[Any]:
    """From the outermost wrapper to the DataLoader. Nothing, if there is none in it."""
    data, layers = sys.modules.get("torch.utils.data"), [iterable]
    while data and len(layers) < 8:
        fields = getattr(layers[-1], "__dict__", {})
        if (inner := next((fields[name] for name in _INNER if name in fields), None)) is None:
            return layers if isinstance(layers[-1], data.DataLoader) else []
        layers.append(inner)
    return []


def has_lasting_workers(loader: Any) -> bool:
    """Persistent ones take a random number only as they start."""
    return getattr(loader, "_iterator", None) is not None


def generators_of(loader: Any, *, only_of_items: bool = False) -> list[Any]:
    """Those of its dataset and its collator, and those that give its order."""
    owners = [*_within(loader.dataset, "dataset"), loader.collate_fn]
    if not only_of_items:
        owners += [loader, *_within(loader.sampler, *_OF_ORDER)]
        owners += _within(loader.batch_sampler, *_OF_ORDER)
    values = (value for owner in owners for value in getattr(owner, "__dict__", {}).values())
    return list(filter(randomness.is_generator, values))


def between_passes(layers: list[Any]) -> State:
    loader = layers[-1]
    counts = [{n: vars(layer)[n] for n in _COUNTS if n in vars(layer)} for layer in layers]
    found: State = {"generators": list(map(randomness.state_of, generators_of(loader)))}
    if loader.persistent_workers and has_lasting_workers(loader):
        file = _workers_states.get(loader)
        slots = range(0, loader.num_workers * _SLOT, _SLOT)
        found["workers"] = [os.pread(file.fileno(), _SLOT, at) for at in slots] if file else []
    return found | {"counts": counts}


def put_back(layers: list[Any], state: State) -> None:
    loader = layers[-1]
    if loader.persistent_workers:
        loader._iterator = None
    if "workers" in state:
        now = random_state()
        with followed(loader, state["workers"]), beginning_with(loader, lambda _: iter(())):
            iter(loader)
        set_random_state(now)
    for layer, counts in zip(layers, state["counts"], strict=False):
        vars(layer).update(counts)
    for generator, own in zip(generators_of(loader), state["generators"], strict=False):
        randomness.set_state(generator, own)


@contextmanager
def followed(loader: Any, states: Iterable[bytes] = ()) -> Iterator[None]:
    """Persistent workers that start in the block begin with these, and tell of their states."""
    if not loader.persistent_workers or has_lasting_workers(loader):
        yield
        return
    file = _workers_states[loader] = tempfile.TemporaryFile()  # noqa: SIM115
    for number, state in enumerate(states):
        os.pwrite(file.fileno(), state, number * _SLOT)
    path, plain = f"/proc/{os.getpid()}/fd/{file.fileno()}", loader.worker_init_fn
    loader.worker_init_fn = functools.partial(_start_followed, path, plain)
    try:
        yield
    finally:
        loader.worker_init_fn = plain


def can_skip(loader: Any) -> bool:
    """Whether a batch is the same if those before it were never loaded."""
    data = sys.modules["torch.utils.data"]
    is_plain = type(loader).__iter__ is data.DataLoader.__iter__
    return (
        is_plain
        and not isinstance(loader.dataset, data.IterableDataset)
        and not workers_draw(loader)
    )


def workers_draw(loader: Any) -> bool:
    """A worker is asked, as a dataset may open files on first use that must not be inherited."""
    data = sys.modules["torch.utils.data"]
    if not loader.num_workers or isinstance(loader.dataset, data.IterableDataset):
        return False
    try:
        first, second = data.DataLoader(
            loader.dataset,
            batch_sampler=[[0], [0]],
            num_workers=1,
            collate_fn=functools.partial(_random_state_after, loader.collate_fn),
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            generator=sys.modules["torch"].Generator(),
        )
    except Exception:  # It takes other indices, or larger batches.
        return True
    return bool(first != second)


@contextmanager
def beginning_with(loader: Any, rest: Callable[[Any], Iterator[Any]]) -> Iterator[None]:
    """A pass that starts in the block has only the `rest` of what its sampler would give."""
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    plain = vars(loader)[name]
    vars(loader)[name] = stand_in = _Sampler(plain, rest)
    try:
        yield
    finally:
        vars(loader)[name], stand_in.rest = plain, iter  # Persistent workers keep it.


def after(count: int, then: Callable[[], object] = bool) -> Callable[[Any], Iterator[Any]]:
    """For `beginning_with`. The order is drawn first, and `then` comes before the first load."""

    def skip(indices: Iterator[Any]) -> Iterator[Any]:
        rest = itertools.islice(indices, count, None)
        for first in itertools.islice(rest, 1):
            then()
            yield first
        yield from rest

    return lambda sampler: skip(iter(sampler))


def samples_a_turn(loader: Any) -> int:
    """On all ranks together. 0 if it is not known how they share a pass out."""
    batches, data = loader.batch_sampler, sys.modules["torch.utils.data"]
    ranks = 1
    if _is_accelerates(batches):
        ranks, batches = (
            1 if batches.split_batches else batches.num_processes,
            batches.batch_sampler,
        )
    if type(batches) is not data.BatchSampler:
        return 0
    if isinstance(batches.sampler, data.DistributedSampler):
        return int(batches.batch_size * batches.sampler.num_replicas)
    return int(batches.batch_size * ranks)


def dealt_anew(done: int, batches: Any) -> Iterator[Any]:
    """For `beginning_with`, with the samples that another number of ranks has `done`."""
    own = copy.copy(batches)
    inner = own
    if _is_accelerates(own):
        inner = own.batch_sampler = copy.copy(own.batch_sampler)
    sampler = inner.sampler
    if isinstance(sampler, sys.modules["torch.utils.data"].DistributedSampler):
        whole = copy.copy(sampler)
        whole.num_replicas, whole.rank = 1, 0
        whole.num_samples = whole.total_size = len(sampler.dataset)
        order, ranks = list(whole), sampler.num_replicas
        rest = order[done:]  # As in any pass, its end is cut or filled up to be even.
        rest = (
            rest[: len(rest) // ranks * ranks]
            if sampler.drop_last
            else rest + order[: -len(rest) % ranks]
        )
        inner.sampler = rest[sampler.rank :: ranks]
    else:
        inner.sampler = list(sampler)[done:]
    yield from own


class _Sampler:
    def __init__(self, plain: Any, rest: Callable[[Any], Iterator[Any]]) -> None:
        self.plain, self.rest = plain, rest

    def __iter__(self) -> Iterator[Any]:
        return self.rest(self.plain)

    def __len__(self) -> int:
        return len(self.plain)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)


def _is_accelerates(batches: Any) -> bool:
    return type(batches).__name__ == "BatchSamplerShard"


def _within(owner: Any, *names: str) -> Iterator[Any]:
    yield owner
    for name in (name for name in names if name in getattr(owner, "__dict__", ())):
        yield from _within(vars(owner)[name], *names)


def _workers_generators() -> list[Any]:
    owners = _within(sys.modules["torch.utils.data"].get_worker_info().dataset, "dataset")
    values = (value for owner in owners for value in getattr(owner, "__dict__", {}).values())
    return list(filter(randomness.is_generator, values))


def _workers_state() -> State:
    """Without the GPU's, which a forked process must not touch."""
    state, torch = randomness.of_the_cpu(), sys.modules["torch"]
    own = list(map(randomness.state_of, _workers_generators()))
    plain = [one.numpy() if isinstance(one, torch.Tensor) else one for one in own]
    return state | {"torch": state["torch"].numpy(), "own": plain}


def _random_state_after(collate: Callable[[Any], Any], rows: Any) -> str:
    collate(rows)
    return digest(_workers_state(), OF_A_BATCH)


def _start_followed(path: str, start: Callable[[int], None] | None, number: int) -> None:
    """In a worker. One that is told its state has an empty pass first, which may draw too."""
    kinds, file = sys.modules["torch.utils.data"]._DatasetKind, os.open(path, os.O_RDWR)
    create, told = kinds.create_fetcher, os.pread(file, _SLOT, number * _SLOT)
    due = [pickle.loads(told)] if told.strip(b"\0") else []
    info = sys.modules["torch.utils.data"].get_worker_info()
    object.__setattr__(info, "seed", due[0]["seed"] if due else info.seed)

    def fetch_and_tell(fetch: Callable[[Any], Any], indices: Any) -> Any:
        try:
            return fetch(indices)
        finally:
            state = _workers_state() | {"seed": info.seed}
            os.pwrite(file, pickle.dumps(state)[:_SLOT], number * _SLOT)

    def begin_pass(*arguments: Any) -> Any:
        fetcher = create(*arguments)
        fetcher.fetch = functools.partial(fetch_and_tell, fetcher.fetch)
        if due:
            _set_workers_state(due.pop())
        return fetcher

    kinds.create_fetcher = begin_pass
    if start:
        start(number)


def _set_workers_state(state: State) -> None:
    torch = sys.modules["torch"]
    set_random_state(state | {"torch": torch.from_numpy(state["torch"])})
    for generator, own in zip(_workers_generators(), state["own"], strict=False):
        is_torchs = isinstance(generator, torch.Generator)
        randomness.set_state(generator, torch.from_numpy(own) if is_torchs else own)
