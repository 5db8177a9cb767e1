"""The place in a Trainer's data, with the random state that the batches were made from.

accelerate's loader is one batch ahead, so the first batch after a checkpoint was made before the
last step. To make it again, the batches of that step are fetched again from the state of that time.
"""

from __future__ import annotations

import base64
import functools
import io
import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, cast

import torch
import transformers.trainer
from torch.utils.data import DataLoader

from respot.trainer import workers
from respot.trainer.loaders import after, beginning_with, can_skip, layers_of
from respot.trainer.loop import vote
from respot.trainer.randomness import State, random_state, set_random_state

Patches = list[tuple[Any, str, Any]]


def place_of(trainer: Any, saved: str | None, folder: str) -> Place | None:
    """None for a Trainer that skips no data, or does so in its own way."""
    skips = getattr(trainer, "get_resumed_dataloader", None)
    if trainer.args.ignore_data_skip or (skips and skips.__module__ != "transformers.trainer"):
        return None
    place = torch.load(io.BytesIO(base64.b64decode(saved)), weights_only=True) if saved else None
    if transformers.trainer_utils.has_length(trainer.callback_handler.train_dataloader):
        return Epochs(trainer, place, folder)
    return Stream(trainer, place, folder) if place or not trainer.state.global_step else None


def lasting_workers(trainer: Any) -> list[str]:
    loaders = {
        "": trainer.callback_handler.train_dataloader,
        **vars(trainer).get("_eval_dataloaders", {}),
    }
    return [name for name, one in loaders.items() if workers.are_lasting(one)]


def start_lasting_workers(trainer: Any, own: State) -> None:
    for name in own.get("workers", ()):
        is_named = isinstance(trainer.eval_dataset, dict) and name in trainer.eval_dataset
        loader = trainer.callback_handler.train_dataloader
        if name and (is_named or trainer.eval_dataset is not None):
            loader = trainer.get_eval_dataloader(name if is_named else None)
        iter(getattr(loader, "base_dataloader", loader))


class Place:
    """`last` of a pass's `batches` were fetched together. The random states are from before."""

    def __init__(self, trainer: Any, saved: State | None, folder: str) -> None:
        self._fetch, self._saved = trainer.get_batch_samples, saved
        self._load_random = functools.partial(trainer._load_rng_state, folder)
        self._place: State = {"pass": 0, "batches": 0}
        self.patches: Patches = []

    def saved(self) -> str:
        torch.save(self._place, buffer := io.BytesIO())
        return base64.b64encode(buffer.getvalue()).decode()

    def begin_pass(self) -> None:
        self._place["at start"] = random_state()

    def end_pass(self) -> None:
        self._place = {"pass": self._place["pass"] + 1, "batches": 0}

    def _fetched(self, batches: Iterator[Any], *arguments: Any, **named: Any) -> Any:
        before, place = random_state(), self._place
        fetched = self._fetch(batches, *arguments, **named)
        if count := len(fetched[0]):
            place |= {"batches": place["batches"] + count, "last": count, "at last": before}
        return fetched

    def _catch_up(self, batches: Iterator[Any], skipped: int) -> None:
        """Read up to the place, and take the checkpoint's random state."""
        place = self._place
        deque(itertools.islice(batches, place["batches"] - place["last"] - skipped), 0)
        set_random_state(place["at last"])
        deque(itertools.islice(batches, place["last"]), 0)
        self._load_random()


class Epochs(Place):
    """A dataset with a length. The Trainer skips in its order, but with another random state."""

    def __init__(self, trainer: Any, saved: State | None, folder: str) -> None:
        super().__init__(trainer, saved, folder)
        self._skip, self._load = transformers.trainer.skip_first_batches, trainer._load_rng_state
        self._skipped: int | None = None  # until it has caught up
        self._has_loaded = False
        layers = layers_of(trainer.callback_handler.train_dataloader)
        is_shard = len(layers) == 2 and type(layers[0]).__name__ == "DataLoaderShard"
        self._loader = layers[-1] if is_shard and can_skip(layers[-1]) else None
        self.patches = [
            (transformers.trainer, "skip_first_batches", self._skip_first_batches),
            (trainer, "get_batch_samples", self._get_batch_samples),
            (trainer, "_load_rng_state", self._load_rng_state),
        ]

    def saved(self) -> str:
        if self._loader is not None:
            self._place["workers now"] = workers.last(self._loader)
        return super().saved()

    def begin_pass(self) -> None:
        super().begin_pass()
        if self._loader is not None:
            self._place["workers at start"] = workers.last(self._loader)

    def _skip_first_batches(self, loader: Any, count: int) -> Any:
        saved = self._saved or {}
        is_other = saved.get("batches") != count or not isinstance(loader, DataLoader)
        reads_all = is_other or (saved.get("workers at last") is None and workers.draw(loader))
        is_other_anywhere, reads_all_anywhere = vote.highest(is_other, reads_all)
        if is_other_anywhere:
            return self._skip(loader, count)
        self._place = saved
        self._skipped = 0 if reads_all_anywhere else max(0, count - saved["last"] - 1)
        if self._loader is not None:
            workers.restart(self._loader, saved.get("workers at start"))
        set_random_state(saved["at start"])  # for the order, and the workers' seeds
        return self._skip(loader, self._skipped) if self._loader is None else loader

    def _get_batch_samples(self, batches: Iterator[Any], *arguments: Any, **named: Any) -> Any:
        """The iterator that it is given first has yet to start."""
        loader, place = self._loader, self._place
        with ExitStack() as stack:
            if loader is not None and (skipped := self._skipped):
                stack.enter_context(beginning_with(loader, after(skipped)))
                states = place.get("workers at last") or ()
                stack.enter_context(workers.followed(loader, skipped, states))
            elif loader is not None and (self._skipped == 0 or not place["batches"]):
                stack.enter_context(workers.followed(loader))
            if self._skipped is not None:
                self._catch_up(batches, self._skipped)
                self._skipped, self._has_loaded = None, True
            if loader is not None:
                place["workers at last"] = workers.before(loader, place["batches"] - 1)
            return self._fetched(batches, *arguments, **named)

    def _load_rng_state(self, folder: Any) -> None:
        states = self._saved and self._saved.get("workers now")
        if states and self._loader is not None and not self._place["batches"]:
            workers.restart(self._loader, states)
        if not self._has_loaded:
            self._load(folder)
        if not self._place["batches"]:
            self.begin_pass()


class Stream(Place):
    """A dataset with no length, which the Trainer takes for one long epoch.

    On a resume it skips as many batches as it has ever trained on, all in the first pass, so a
    later pass is lost or shuffled as another.
    """

    def __init__(self, trainer: Any, saved: State | None, folder: str) -> None:
        super().__init__(trainer, saved, folder)
        self._loader = trainer.callback_handler.train_dataloader
        self._dataset = trainer.train_dataset
        self._epoch_length = trainer.args.max_steps * trainer.args.gradient_accumulation_steps
        self._replayed: Iterator[Any] | None = None
        self.patches = [
            (trainer, "get_batch_samples", self._get_batch_samples),
            (trainer, "_load_rng_state", lambda *_: None),
        ]

    @property
    def epoch(self) -> float:
        return float(self._place["pass"] + self._place["batches"] / self._epoch_length)

    def end_pass(self) -> None:
        super().end_pass()
        self._replayed = None

    def _get_batch_samples(self, batches: Iterator[Any], *arguments: Any, **named: Any) -> Any:
        """The iterator that it is given has yet to start."""
        if self._saved:
            self._place, self._saved = self._saved, None
            self._replayed = self._replay()
        elif not self._place["batches"]:
            self._set_pass()
        return self._fetched(self._replayed or batches, *arguments, **named)

    def _set_pass(self) -> None:
        if hasattr(self._loader, "set_epoch"):
            self._loader.set_epoch(self._place["pass"])

    def _replay(self) -> Iterator[Any]:
        place = self._place
        if not hasattr(self._dataset, "set_epoch"):  # It may count its passes by itself.
            for _ in range(place["pass"]):
                deque(self._loader, 0)
        self._set_pass()
        if not place["batches"]:
            self._load_random()
            self.begin_pass()
            return cast(Iterator[Any], iter(self._loader))
        if not place["pass"]:  # Persistent workers are new in the first.
            getattr(self._loader, "base_dataloader", self._loader)._iterator = None
        set_random_state(place["at start"])
        batches: Iterator[Any] = iter(self._loader)
        self._catch_up(batches, 0)
        return batches
