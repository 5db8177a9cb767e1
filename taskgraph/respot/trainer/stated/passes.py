"""One pass over an iterable, and the way back to a place in it."""

from __future__ import annotations

import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from typing import Any

from respot.trainer import channel, loaders, randomness, workers
from respot.trainer.channel import Message
from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.loop import vote
from respot.trainer.randomness import State, set_random_state

END: Any = object()  # what comes after the last item
_COUNTS = ("iteration", "_num_iter_calls")  # of accelerate's and Fabric's passes
random_state = functools.partial(randomness.random_state, of_every_gpu=True)


class Pass:
    def __init__(self, iterable: Any) -> None:
        self.iterable, self.layers = iterable, loaders.layers_of(iterable)
        self.index = -1  # of the item that was fetched last
        self._start: State = {}
        self._last: list[Any] = []  # that item, while its turn lasts
        self._items: Iterator[Any] = iter(())
        self._randoms = deque[State](maxlen=2)  # from before the last fetches
        self._dealt = (0, 0)  # an index, and the samples that all ranks had had before it

    def first(self) -> Any:
        self._start = {"random": random_state()}
        if self.layers:
            self._start["loader"] = between_passes(self.layers)
        with self._starting():
            return self.fetch()

    def fetch(self) -> Any:
        self._randoms.append(random_state())
        self.index, self._last = self.index + 1, []
        self._last = [next(self._items, END)]
        return self._last[0]

    def pass_over(self) -> None:
        """After a `break`, the place is that of the item that would have come."""
        self._randoms.append(random_state())
        self.index, self._last = self.index + 1, []

    def before_fetch(self) -> State:
        """What only a save needs, from before the fetch of the item that a resume begins with."""
        if stateful := self._stateful():
            return {"own": stateful.state_dict()}
        return {"draws": list(map(randomness.state_of, self._generators()))}

    def place(self, mark: str | None = None) -> State:
        """Of the item that was fetched last, whose `mark` may be known."""
        turn = loaders.samples_a_turn(self.layers[-1]) if self.layers else 0
        done = self._dealt[1] + (self.index - self._dealt[0]) * turn
        own = {"index": self.index, "randoms": [*self._randoms], "turn": turn, "done": done}
        own |= {"start": self._start, "is_dealt": self._dealt != (0, 0)}
        if self._last and self.layers and loaders.can_skip(self.layers[-1]):
            states = workers.before(self.layers[-1], self._first_loaded(self.index))
            if states is not None:
                own |= {"workers": states, "mark": mark or mark_of(self._last[0])}
        return own

    def go_back(self, place: State) -> Any:
        """Gives the item at that place."""
        self._start, stateful = place["start"], self._stateful()
        if stateful and "own" in place and not (self.layers and workers.draw(self.layers[-1])):
            item = self._begin(place, 0, lambda: stateful.load_state_dict(place["own"]))
        elif self._is_dealt_anew(place):
            self._dealt = place["index"], place["done"]
            rest = functools.partial(loaders.dealt_anew, place["done"])
            item = self._begin(place, 0, rest=rest)
        else:
            can_skip = "mark" in place and bool(self.layers) and loaders.can_skip(self.layers[-1])
            can_skip = not vote.highest(not can_skip)[0]  # A wrapper's start is a collective.
            item = self._skip(place) if can_skip else None
            if not can_skip or vote.highest(mark_of(item) != place["mark"])[0]:
                item = self._begin(place, place["index"])
        self.index, self._last = place["index"], [item]
        self._randoms.extend(place["randoms"])
        return item

    def _first_loaded(self, index: int) -> int:
        """By a resume. A wrapper may be a batch ahead."""
        return max(0, index - 2) if len(self.layers) > 1 else index

    def _skip(self, place: State) -> Any:
        def as_before() -> None:
            set_random_state(place["randoms"][-1])
            loaders.set_states(self._generators(), place.get("draws", ()))

        first = self._first_loaded(place["index"])
        is_here = len(self.layers) == 1 and not self.layers[0].num_workers
        rest = loaders.after(first, as_before if is_here else bool)
        return self._begin(place, place["index"] - first, None, rest, (first, place["workers"]))

    def _begin(
        self,
        place: State,
        dropped: int,
        prepare: Callable[[], object] | None = None,
        rest: Callable[[Any], Iterator[Any]] | None = None,
        of_workers: tuple[int, workers.States] = (0, ()),
    ) -> Any:
        """Start as the pass was started, drop some items, and give the next."""
        self._items = iter(())  # Its workers end first.
        if self.layers and "loader" in self._start:
            put_back(self.layers, self._start["loader"])
        if prepare:
            prepare()
        set_random_state(self._start["random"])
        within = loaders.beginning_with(self.layers[-1], rest) if rest else nullcontext()
        with within, self._starting(*of_workers):
            # The first fetch may draw the order, so it keeps the random state of the start.
            randoms = place["randoms"][-max(dropped, 1) :] if dropped or prepare else []
            _drop(self._items, dropped + 1 - max(len(randoms), 1))
            for state in randoms[:-1]:
                set_random_state(state)
                next(self._items, END)
            if randoms:
                set_random_state(randoms[-1])
            return next(self._items, END)

    def _starting(self, batch: int = 0, states: workers.States = ()) -> ExitStack:
        with ExitStack() as stack:
            if self.layers:
                stack.enter_context(workers.followed(self.layers[-1], batch, states))
            self._items = iter(self.iterable)
            return stack.pop_all()

    def _is_dealt_anew(self, place: State) -> bool:
        turn = loaders.samples_a_turn(self.layers[-1]) if self.layers and place["turn"] else 0
        return bool(turn) and (turn != place["turn"] or place["is_dealt"])

    def _stateful(self) -> Any:
        for layer in self.layers or [self.iterable]:
            is_own = getattr(layer, "use_stateful_dataloader", True)  # accelerate's always have one
            if is_own and all(hasattr(type(layer), n) for n in ("state_dict", "load_state_dict")):
                return layer
        return None

    def _generators(self) -> list[Any]:
        return loaders.generators_of(self.layers[-1], only_of_items=True) if self.layers else []


def between_passes(layers: list[Any]) -> State:
    return {
        "generators": list(map(randomness.state_of, loaders.generators_of(layers[-1]))),
        "workers": workers.last(layers[-1]),
        "counts": [{n: vars(layer)[n] for n in _COUNTS if n in vars(layer)} for layer in layers],
    }


def put_back(layers: list[Any], state: State) -> None:
    workers.restart(layers[-1], state["workers"])
    for layer, counts in zip(layers, state["counts"], strict=False):
        vars(layer).update(counts)
    loaders.set_states(loaders.generators_of(layers[-1]), state["generators"])


def mark_of(item: Any) -> str:
    try:
        return "the end" if item is END else digest(item, OF_A_BATCH)
    except Exception:  # such as a sparse tensor
        return type(item).__name__


def _drop(items: Iterator[Any], count: int) -> None:
    told = time.monotonic()
    for _ in itertools.islice(items, count):
        if time.monotonic() - told > 1:
            told = time.monotonic()
            channel.send(Message.WAITING)
