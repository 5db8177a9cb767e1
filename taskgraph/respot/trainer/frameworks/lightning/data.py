"""The place in Lightning's data, with the random states that its loaders and batches came from."""

from __future__ import annotations

import importlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from typing import Any
from unittest.mock import patch

import torch

from respot.trainer import workers
from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.loaders import after, beginning_with, can_skip, generators_of, layers_of
from respot.trainer.randomness import State, random_state, set_random_state


class Data:
    """A *fetch* takes one batch from the loaders. With no length, Lightning is one fetch ahead."""

    def __init__(self, trainer: Any, undo: ExitStack) -> None:
        self.is_due = False  # Only before a save are the loaders asked for their states.
        self._trainer, self._fit = trainer, trainer.fit_loop
        self._loops = {"train": self._fit, "val": self._fit.epoch_loop.val_loop}
        self._made: State = {}  # by loop, the epoch and the random state that made its loaders
        self._expected: State = {}  # the same, until a resume has made them again
        self._lasting: list[bool] = []
        self._is_back = False
        self._pass: State = {}
        self._recent = deque[State](maxlen=2)  # from before each of the last fetches
        self._coming = deque[State]()  # random states, for the next ones
        package = type(self._fit).__module__.rpartition(".")[0]
        kind = importlib.import_module(f"{package}.fetchers")._DataFetcher
        self._plain_iter, self._plain_next = kind.__iter__, kind.__next__
        undo.enter_context(patch.object(kind, "__iter__", lambda fetcher: self._iter(fetcher)))
        undo.enter_context(patch.object(kind, "__next__", lambda fetcher: self._next(fetcher)))
        for name, loop in self._loops.items():
            undo.enter_context(patch.object(loop, "setup_data", self._maker(name, loop.setup_data)))

    def place(self, *, is_in_hand: bool) -> State | None:
        """Of the next batch. None where the loaders' states do not give it."""
        fetcher = self._fit._data_fetcher
        is_ahead = hasattr(fetcher, "batches") and fetcher.length is None
        count = is_ahead + (is_in_hand and hasattr(fetcher, "batches"))
        again = list(self._recent)[len(self._recent) - count :] or [self._before_fetch(True)]
        if not all(again):  # The save became due only after that fetch.
            return None
        skipped, states = self._pass["fetches"] - count, again[0]["states"]
        if self._is_stateful() and not (skipped and states):
            # Before its first batch, it may still say that it is at the last epoch's end.
            is_only_chance = self._fit.max_batches <= self._trainer.accumulate_grad_batches
            if is_in_hand and not is_only_chance:
                return None
            states = []
        val = getattr(self._loops["val"]._combined_loader, "flattened", ())
        lasting = [workers.are_lasting(loader) for loader in val]
        randoms = [one["random"] for one in again]
        own = {"skipped": skipped, "states": states, "randoms": randoms, "made": dict(self._made)}
        own["next"] = again[0].get("next")
        own["workers"] = (
            None if (one := self._only_loader()) is None else workers.before(one, skipped)
        )
        return self._pass | own | {"marks": dict(self._pass["marks"]), "lasting": lasting}

    def expect(self, place: State) -> None:
        self._expected = dict(place.get("made", {}))
        self._lasting = place.get("lasting", [])

    def replay(self, place: State, batch: int) -> None:
        """Begin the epoch as it was begun, and stop where the next fetch gives that batch."""
        self._is_back, fetcher = True, self._fit._data_fetcher
        skips = self._can_skip(place)
        if skips:  # The next batch shows whether that works.
            self._go_back(place, skips=True)
            set_random_state(place["randoms"][0])
            skips = digest(self._plain_next(fetcher)[0], OF_A_BATCH) == place["next"]
        self._go_back(place, skips=skips)
        self._pass = {name: place.get(name, own) for name, own in self._pass.items()}
        self._pass["fetches"], fetcher.fetched = place["skipped"], batch
        self._coming.extend(place["randoms"])
        if hasattr(fetcher, "batches") and fetcher.length is None:
            with suppress(StopIteration):
                fetcher.batches.append(self._next(fetcher))

    def _only_loader(self) -> Any:
        """If a pass over it can begin at any batch."""
        first, *others = self._fit._combined_loader.flattened
        is_one = not others and len(layers_of(first)) == 1 and self._fit._data_fetcher.length
        return first if is_one and can_skip(first) else None

    def _can_skip(self, place: State) -> bool:
        is_of_use = place.get("next") and place["skipped"] and not place["states"]
        if not is_of_use or place.get("workers") is None or (one := self._only_loader()) is None:
            return False
        return bool(one.num_workers) or not generators_of(one, only_of_items=True)

    def _go_back(self, place: State, *, skips: bool) -> None:
        fetcher, loaders = self._fit._data_fetcher, self._fit._combined_loader
        lasts = place.get("last") or [None] * len(loaders.flattened)
        for loader, states in zip(loaders.flattened, lasts, strict=False):
            # New workers take one more random number.
            if (states or place.get("is_first")) and layers_of(loader) == [loader]:
                workers.restart(loader, states)
        if place["states"]:
            loaders._load_state_dicts(place["states"])
        for generator, state in zip(self._generators(), place.get("generators", ()), strict=False):
            generator.set_state(state.cpu())
        set_random_state(place["random"])
        count, first = 0 if place["states"] else place["skipped"], loaders.flattened[0]
        with beginning_with(first, after(count)) if skips and first.num_workers else nullcontext():
            self._iter(fetcher, *((count, place["workers"]) if skips else ()))
        if skips:
            loaders._iterator._idx = count
            if not first.num_workers:  # It draws its order only now.
                deque(itertools.islice(loaders._iterator.iterators[0]._sampler_iter, count), 0)
            return
        marks = dict(place["marks"].values())
        for number in range(count):
            self._coming.extend([marks[number]] if number in marks else [])
            self._next(fetcher)

    def _maker(self, name: str, plain: Callable[[], None]) -> Callable[[], None]:
        loop, progress = self._loops[name], self._fit.epoch_progress.current

        def make() -> None:
            is_old = loop._should_reload_train_dl if name == "train" else loop._should_reload_val_dl
            is_due = loop._combined_loader is None or is_old
            before = is_due and {"epoch": self._trainer.current_epoch, "random": random_state()}
            plain()
            if before and loop._combined_loader is not None:
                self._made[name] = before

        def make_as_before() -> None:
            if made := self._expected.pop(name, None):
                now = random_state()
                set_random_state(made["random"])
                with patch.multiple(progress, processed=made["epoch"], completed=made["epoch"]):
                    make()
                flattened = getattr(loop._combined_loader, "flattened", ())
                for loader, has_started in zip(
                    flattened, self._lasting * (name == "val"), strict=False
                ):
                    if has_started:  # Its persistent workers have had their random number.
                        iter(loader)
                set_random_state(now)
            if not made or self._is_back:  # A reload that is due waits for its usual moment.
                make()

        return make_as_before

    def _iter(self, fetcher: Any, batch: int = 0, states: workers.States = ()) -> Any:
        if fetcher is not self._fit._data_fetcher:
            return self._plain_iter(fetcher)
        loaders = self._fit._combined_loader.flattened
        plain = [isinstance(loader, torch.utils.data.DataLoader) for loader in loaders]
        with ExitStack() as stack:
            self._pass = {
                "last": [
                    workers.last(o) if p else None for o, p in zip(loaders, plain, strict=True)
                ],
                "random": random_state(),
                "generators": [generator.get_state() for generator in self._generators()],
                "is_first": not any(map(workers.are_lasting, loaders)),
                "fetches": 0,
                "marks": {},  # by loader, the last fetch that began it, with its random state
            }
            self._recent.clear()
            for loader in itertools.compress(loaders, plain):
                stack.enter_context(workers.followed(loader, batch, states))
            return self._plain_iter(fetcher)

    def _next(self, fetcher: Any) -> Any:
        if fetcher is not self._fit._data_fetcher:
            return self._plain_next(fetcher)
        if self._coming:
            set_random_state(self._coming.popleft())
        iterators, number = fetcher.combined_loader._iterator.iterators, self._pass["fetches"]
        is_needed = self.is_due or not number or len(iterators) > 1 or fetcher.length is None
        self._recent.append(before := self._before_fetch(self.is_due) if is_needed else {})
        old, self._pass["fetches"] = list(iterators), number + 1
        batch = self._plain_next(fetcher)
        if self.is_due:
            with suppress(Exception):
                before["next"] = digest(batch[0], OF_A_BATCH)
        for place, (one, other) in enumerate(zip(old, iterators, strict=False)):
            if one is not other or not number:  # A shorter loader starts again within the epoch.
                self._pass["marks"][place] = (number, before["random"])
        return batch

    def _before_fetch(self, wants_states: bool) -> State:
        has_states = wants_states and self._is_stateful()
        states = self._fit._combined_loader._state_dicts() if has_states else []
        return {"random": random_state(), "states": states}

    def _is_stateful(self) -> bool:
        return all(map(_knows_its_place, self._fit._combined_loader.flattened))

    def _generators(self) -> Iterator[Any]:
        for loader in self._fit._combined_loader.flattened:
            for owner in (loader, _sampler(loader), _wrapped(loader)):
                if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                    yield generator


def _knows_its_place(loader: Any) -> bool:
    """Its state lacks the order of a sampler that Lightning has wrapped."""
    has_order = _wrapped(loader) is None or hasattr(loader.dataset, "load_state_dict")
    return hasattr(loader, "load_state_dict") and has_order


def _sampler(loader: Any) -> Any:
    batches = getattr(loader, "batch_sampler", None)
    return getattr(batches if hasattr(batches, "sampler") else loader, "sampler", None)


def _wrapped(loader: Any) -> Any:
    """Its own sampler, where Lightning spreads that over the ranks."""
    return getattr(getattr(_sampler(loader), "dataset", None), "_sampler", None)


def place_in(saved: State, own: State, epoch: int) -> State:
    """Before 0.4.0, a checkpoint had less of it."""
    if "place" in own:
        return dict(own["place"])
    random = own["epoch" if epoch else "start"]
    randoms = [own["fetch"]] if saved["batch"] else []
    return {
        "random": random,
        "marks": {},
        "skipped": saved["batch"],
        "states": saved["loaders"],
        "randoms": randoms,
    }
