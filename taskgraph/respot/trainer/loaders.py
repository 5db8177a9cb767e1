"""What a PyTorch DataLoader is made of, and how a pass begins in its middle."""

from __future__ import annotations

import copy
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from respot.trainer import randomness

# What accelerate, Fabric, tqdm and the usual prefetchers keep a loader in.
_INNER = ("base_dataloader", "_dataloader", "iterable", "loader")
_WIDEST, _MOST = 50, 2000  # members of a list, and objects, that are looked at


def layers_of(iterable: Any) -> list[Any]:
    """From the outermost wrapper to the DataLoader. Nothing, if there is none in it."""
    data, layers = sys.modules.get("torch.utils.data"), [iterable]
    while data and len(layers) < 8:
        fields = getattr(layers[-1], "__dict__", {})
        if (inner := next((fields[name] for name in _INNER if name in fields), None)) is None:
            return layers if isinstance(layers[-1], data.DataLoader) else []
        layers.append(inner)
    return []


def generators_of(loader: Any, *, only_of_items: bool = False) -> list[Any]:
    """Those of its dataset and its collator, and those that give its order."""
    order = () if only_of_items else (loader.generator, loader.sampler, loader.batch_sampler)
    return generators_in([loader.dataset, loader.collate_fn, *order])


def generators_in(owner: Any) -> list[Any]:
    """Also in what it wraps, and in its transforms."""
    found, seen, due = [], set[int](), deque([owner])
    while due and len(seen) < _MOST:
        if id(one := due.popleft()) in seen or isinstance(one, type | ModuleType):
            continue
        seen.add(id(one))
        if randomness.is_generator(one):
            found.append(one)
        elif isinstance(one, list | tuple):
            due.extend(one if len(one) <= _WIDEST else ())
        else:
            due.extend(getattr(one, "__dict__", {}).values())
    return found


def set_states(generators: list[Any], states: Sequence[Any]) -> None:
    """Not if a dataset has made more of them on its first use."""
    if len(generators) == len(states):
        for generator, state in zip(generators, states, strict=True):
            randomness.set_state(generator, state)


def can_skip(loader: Any) -> bool:
    """Whether its batches are made from the indices of its sampler, one by one."""
    data = sys.modules["torch.utils.data"]
    is_plain = type(loader).__iter__ is data.DataLoader.__iter__
    return is_plain and not isinstance(loader.dataset, data.IterableDataset)


@contextmanager
def beginning_with(loader: Any, rest: Callable[[Any], Iterator[Any]]) -> Iterator[None]:
    """A pass that starts in the block has only the `rest` of what its sampler would give."""
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    plain = vars(loader)[name]
    vars(loader)[name] = stand_in = _Sampler(plain, rest)
    if loader.persistent_workers and loader._iterator is not None:
        loader._iterator._index_sampler = stand_in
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
