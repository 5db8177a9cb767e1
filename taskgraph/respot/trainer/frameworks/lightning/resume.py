"""Puts a fit back as it was at a save, and says how it stands."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from respot.trainer.channel import KEY_VARIABLE
from respot.trainer.frameworks import witness
from respot.trainer.frameworks.client import CallbackClient, differs, guarded
from respot.trainer.frameworks.lightning import finders, metrics
from respot.trainer.frameworks.lightning import state as exact
from respot.trainer.frameworks.lightning.data import Data, place_in
from respot.trainer.frameworks.lightning.epoch_start import EpochStart
from respot.trainer.frameworks.new_settings import Built
from respot.trainer.frameworks.torch_state import Flags
from respot.trainer.randomness import State, random_state, set_random_state

OWN = "respot"  # in a checkpoint
_LAST_EPOCH = ("processed", "completed")


class Resume:
    """For one call of `fit`. Whatever it changes in Lightning's objects, `close` changes back."""

    def __init__(self, trainer: Any, step_back: Callable[[Exception], None]) -> None:
        self._step_back = step_back
        self._trainer, self._undo, self._until_back = trainer, ExitStack(), ExitStack()
        self.data = Data(trainer, self._undo)
        self.is_on_the_way = False  # back to the batch that it was saved at
        self._saved: State = {}
        self._checkpoint: State = {}
        self._built: Built | None = None
        self._start: EpochStart | None = None
        self._groups: list[int] = []  # of each optimizer, as the last epoch ended
        self._sums: State = {}
        self.step_before = -1  # as the last batch began
        set_up = trainer.strategy.setup
        self._undo.enter_context(
            patch.object(trainer.strategy, "setup", lambda t: self._set_up(set_up, t))
        )

    @property
    def has_loaded(self) -> bool:
        """Until the training has gone on."""
        return bool(self._saved)

    def close(self) -> None:
        self._until_back.close()
        self._undo.close()

    def load(self, checkpoint: State, *, is_own: bool) -> None:
        """As Lightning loads it. One that `is_own` is this stage's."""
        trainer, saved = self._trainer, checkpoint[OWN]
        has_place = len(saved.get("ranks", ())) == trainer.world_size
        if not is_own and (not has_place or "finished" in saved):
            return
        self._saved, self._checkpoint = saved, checkpoint
        finders.skip(trainer, saved.get("found", []), self._until_back)
        if self._built:
            self._built.expect(saved.get("built"))
        # By key, as a task that continues this one is to train on.
        trainer.should_stop = saved.get("finished") == os.environ[KEY_VARIABLE]
        if trainer.should_stop:  # It would validate in an epoch past the last.
            self._undo.enter_context(patch.object(trainer, "num_sanity_val_steps", 0))
        elif has_place:
            self.is_on_the_way = True
            self.data.expect(self._place())
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended")
            loops = checkpoint["loops"]["fit_loop"]
            for part in loops["epoch_progress"].values() if "finished" in saved else ():
                part |= {name: part[name] - 1 for name in _LAST_EPOCH}  # `max_steps` had cut it.

    def begin(self, client: CallbackClient) -> None:
        """At the start of the training."""
        trainer, saved = self._trainer, self._saved
        self._take_settings()
        if (accumulation := saved.get("accumulation")) and accumulation[0] == self._accumulation:
            trainer.accumulate_grad_batches = accumulation[1]
        if self.is_on_the_way:
            self._groups = saved.get("groups", [])
            self._start = EpochStart(trainer, self._flags, self._checkpoint, self._groups)
            self._until_back.enter_context(
                patch.object(trainer.fit_loop.epoch_loop, "_should_check_val_fx", self._replay)
            )
            return
        if "finished" in saved:  # at the end of an epoch
            exact.restore_end(trainer, saved)
            exact.end_restart(trainer)
        if saved:
            client.rejoined(self.witness(), witness.FOLLOW_SETTINGS)
        self._arrive()
        self.note_groups()

    def rejoin(self, client: CallbackClient, batch: Any) -> None:
        """At the start of that batch."""
        trainer, own = self._trainer, self._own()
        assert self._start
        self._start.put_right()
        metrics.restore_objects(trainer, own)
        metrics.restore_latest(trainer, own)
        exact.end_restart(trainer)
        exact.restore_loop(trainer, self._saved)
        exact.restore_gradients(trainer, self._saved.get("gradients", {}))
        if "batch" in own:
            set_random_state(own["batch"])
        self._sums = dict(own.get("sums", {}))
        client.rejoined(self.witness([batch]), witness.FOLLOW_SETTINGS)
        self._arrive()

    def end(self, client: CallbackClient) -> None:
        """The script goes on as if it had just trained."""
        trainer = self._trainer
        self._take_settings()
        exact.restore_end(trainer, self._saved)
        exact.end_restart(trainer)
        trainer.should_stop = False
        client.rejoined(self.witness(), witness.FOLLOW_SETTINGS)

    def add_sums(self) -> None:
        if self._sums:
            metrics.add_sums(self._trainer, self._sums)

    def note_groups(self) -> None:
        """Between two epochs."""
        self._groups, self._sums = [len(o.param_groups) for o in self._trainer.optimizers], {}

    def at_batch_start(self, index: int) -> State | None:
        """What a save is to hold, or None if it could not be resumed from. For all ranks."""
        if index % self._trainer.accumulate_grad_batches:
            return None
        gradients = exact.gradients(self._trainer, self.step_before)
        own = {"batch": random_state()}
        if gradients is None or not (ranks := self._of_all_ranks(own, is_in_hand=True)):
            return None
        return (
            self._of_any_save()
            | exact.of_the_loop(self._trainer)
            | {"ranks": ranks, "batch": index, "gradients": gradients}
        )

    def at_end(self) -> State:
        trainer, loop = self._trainer, self._trainer.fit_loop.epoch_loop
        if self._start:  # It had no step left.
            self._start.put_right()
        own = self._of_any_save() | exact.at_end(trainer) | {"finished": os.environ[KEY_VARIABLE]}
        index = loop.batch_progress.current.ready
        if index and not (self._start or loop._num_ready_batches_reached()):
            ranks = self._of_all_ranks({}, is_in_hand=False)
            own |= exact.of_the_loop(trainer) | {"ranks": ranks, "batch": index, "stops": False}
        return own

    def witness(self, batch: Any = None) -> witness.Witness:
        trainer = self._trainer
        found = {"step": str(trainer.global_step)}
        found |= witness.of_state(trainer.lightning_module, trainer.optimizers)
        if batch is None:
            return found
        found["epoch"] = f"{trainer.current_epoch}, batch {trainer.fit_loop.epoch_loop.batch_idx}"
        return found | {
            "accumulation": str(trainer.accumulate_grad_batches),
            **witness.of_update(batch),
        }

    def _set_up(self, plain: Any, trainer: Any) -> None:
        """The strategy makes the optimizers. No callback has changed them yet."""
        plain(trainer)
        self._note_built(trainer)

    @guarded
    def _note_built(self, trainer: Any) -> None:
        self._configs = list(trainer.lr_scheduler_configs)
        schedulers = [config.scheduler for config in self._configs]
        self._built = Built(trainer.lightning_module, trainer.optimizers, schedulers)
        self._built.expect(self._saved.get("built"))
        self._flags = Flags(trainer.lightning_module, with_modules=True)
        self._accumulation = trainer.accumulate_grad_batches

    def _take_settings(self) -> None:
        assert self._built
        turns = {"epoch": self._trainer.current_epoch, "step": self._trainer.global_step}
        for change in self._built.win([turns[c.interval] // c.frequency for c in self._configs]):
            differs(*change, is_asked=True)
        self._flags.restore(self._saved.get("flags", {}))

    def _replay(self, *_: object) -> bool:
        """Lightning asks just before its first fetch, and would repeat a validation."""
        assert self._start
        self._start.put_right()
        self.data.replay(self._place(), self._saved["batch"])
        self._until_back.close()
        return False

    def _arrive(self) -> None:
        self._until_back.close()
        self.is_on_the_way, self._saved, self._checkpoint, self._start = False, {}, {}, None

    def _of_any_save(self) -> State:
        assert self._built
        own = {"built": self._built.saved(), "flags": self._flags.saved(), "groups": self._groups}
        accumulation = [self._accumulation, self._trainer.accumulate_grad_batches]
        return own | {"accumulation": accumulation, "found": finders.found(self._trainer)}

    def _of_all_ranks(self, own: State, *, is_in_hand: bool) -> list[State]:
        own = own | {"place": self.data.place(is_in_hand=is_in_hand)}
        ranks = exact.of_all_ranks(
            own | metrics.latest(self._trainer) | metrics.running(self._trainer)
        )
        return ranks if all(rank["place"] for rank in ranks) else []

    def _own(self) -> State:
        return dict(self._saved["ranks"][self._trainer.global_rank])

    def _place(self) -> State:
        return place_in(self._saved, self._own(), self._checkpoint["epoch"])


def amend(checkpoint: State, own: State) -> None:
    """Take the batch that was fetched, and not yet trained on, back out of a checkpoint."""
    checkpoint[OWN] = own
    if "finished" not in own:
        loop = checkpoint["loops"]["fit_loop"]
        loop["epoch_loop.batch_progress"]["is_last_batch"] = False
        loop["state_dict"]["combined_loader"] = own["ranks"][0]["place"]["states"]
