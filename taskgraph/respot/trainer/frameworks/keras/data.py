"""Brings a Keras `fit`'s data back to where it was, by going through the earlier epochs again."""

from __future__ import annotations

import itertools
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import keras
import numpy
from keras.src.backend.common import global_state
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter

from respot.trainer.channel import warn
from respot.trainer.frameworks.keras.state import State, checksum

Item = tuple[
    int, int, Iterator[Any]
]  # the first and last batch of a step, and where they come from


def wrapping(
    owner: Any,
    name: str,
    undo: ExitStack,
    before: Callable[..., None] | None = None,
    after: Callable[..., None] | None = None,
) -> None:
    """Call more along with one object's method, until `undo` closes."""
    method = getattr(owner, name)

    def call(*arguments: Any, **named: Any) -> None:
        if before:
            before(*arguments, **named)
        method(*arguments, **named)
        if after:
            after(*arguments, **named)

    setattr(owner, name, call)
    undo.callback(delattr, owner, name)


class Data:
    def __init__(self, iterator: Any, validation: Any, undo: ExitStack) -> None:
        self._iterator, self._undo, self._validation = iterator, undo, validation
        self._items, adapter = iterator._enumerate_iterator, iterator.data_adapter
        self._is_arrays = isinstance(adapter, ArrayDataAdapter)
        self._per_item = 1 if keras.backend.backend() == "jax" else iterator.steps_per_execution
        # Otherwise each epoch begins anew, and its order is settled by its first batch.
        length = iterator.num_batches
        self._is_stream = bool(iterator.steps_per_epoch or not length or length % self._per_item)
        datasets = (getattr(adapter, "py_dataset", None), validation)
        self._datasets = [d for d in datasets if isinstance(d, keras.utils.PyDataset)]
        self._taken: list[int] = []  # how many items each epoch has had
        self._turns: list[bytes] = []  # the random state at each start and end of an epoch
        self._turn, self._skipped = 0, 0
        self._earlier: list[int] = []

    def state(self) -> State:
        return {"taken": self._taken, "turns": self._turns, "is_open": self._is_open}

    def expect(self, state: State) -> None:
        self._turns, self._earlier = state["turns"], state["taken"]
        self._skipped = self._earlier.pop() if state["is_open"] else 0
        if isinstance(self._validation, Iterator):
            warn("the validation data is a generator, which a resume starts again from its top")

    def follow(self, at_batch: Callable[[Callable[[], Any]], None]) -> None:
        def items() -> Iterator[Item]:
            self._taken.append(0)
            for first, last, batches in self._items():
                self._is_open = True
                if self._skipped:
                    self._skipped -= 1
                    self._read(batches)
                    self._taken[-1] += 1
                    continue
                in_hand: list[Any] = []
                at_batch(lambda: _fetch(batches, in_hand))  # noqa: B023
                self._is_open = False
                self._taken[-1] += 1
                yield first, last, itertools.chain(in_hand, batches) if in_hand else batches

        self._is_open = False
        self._iterator._enumerate_iterator = items
        self._undo.callback(delattr, self._iterator, "_enumerate_iterator")
        for name in () if self._is_arrays else ("on_epoch_begin", "on_epoch_end"):
            wrapping(self._iterator.data_adapter, name, self._undo, before=self._at_turn)

    def replay(self) -> None:
        """The epochs that had ended. The one that had begun skips its batches as it comes."""
        for count in self._earlier:
            for number, (_, _, batches) in enumerate(self._items()):
                is_read = self._is_stream or not (number or self._is_arrays)
                if number == count or (is_read and not self._read(batches)):
                    break
            self._taken.append(count)

    def start_over(self) -> None:
        self._skipped = 0
        self._iterator.reset()

    def random_state(self) -> State:
        state: State = {"python": random.getstate(), "numpy": numpy.random.get_state()}
        if seeds := global_state.get_global_attribute("global_seed_generator"):
            state["keras"] = keras.ops.convert_to_numpy(seeds.state).tolist()
        if torch := sys.modules.get("torch"):
            state["torch"] = torch.get_rng_state().numpy()
            if torch.cuda.is_initialized():
                state["cuda"] = torch.cuda.get_rng_state().numpy()
        return state | {"own": [_state_of(generator) for generator in self._generators()]}

    def set_random_state(self, state: State) -> None:
        if "keras" in state:  # First, as making it draws from Python's.
            keras.src.random.seed_generator.global_seed_generator().state.assign(state["keras"])
        random.setstate(state["python"])
        numpy.random.set_state(state["numpy"])
        if "torch" in state and (torch := sys.modules.get("torch")):
            torch.set_rng_state(torch.tensor(state["torch"], device="cpu"))
            if "cuda" in state and torch.cuda.is_available():
                torch.cuda.set_rng_state(torch.tensor(state["cuda"], device="cpu"))
        for generator, own in zip(self._generators(), state["own"], strict=False):
            if isinstance(generator, random.Random):
                generator.setstate(own)
            elif isinstance(generator, numpy.random.RandomState):
                generator.set_state(own)
            else:
                generator.bit_generator.state = own

    def _generators(self) -> list[Any]:
        kinds = (random.Random, numpy.random.RandomState, numpy.random.Generator)
        return [v for d in self._datasets for v in vars(d).values() if isinstance(v, kinds)]

    def _at_turn(self) -> None:
        """A dataset shuffles here, with generators that the training has drawn from too."""
        if self._turn < len(self._turns):
            self.set_random_state(pickle.loads(zlib.decompress(self._turns[self._turn])))
        else:
            now = zlib.compress(pickle.dumps(self.random_state()), 1)
            self._turns.append(self._turns[-1] if self._turns[-1:] == [now] else now)
        self._turn += 1

    def _read(self, batches: Iterator[Any]) -> int:
        count = 0
        with self._iterator.catch_stop_iteration():
            while count < self._per_item:
                next(batches)
                count += 1
        return count


def _fetch(batches: Iterator[Any], in_hand: list[Any]) -> int | None:
    in_hand += itertools.islice(batches, 1)
    return checksum(in_hand) if in_hand else None


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, numpy.random.RandomState)
    return generator.get_state() if is_legacy else generator.bit_generator.state
