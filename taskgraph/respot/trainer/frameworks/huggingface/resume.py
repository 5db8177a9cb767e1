"""Puts a Trainer back as it was at a save, and says how it stands."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers.trainer

from respot.trainer.frameworks import witness
from respot.trainer.frameworks.client import CallbackClient, differs
from respot.trainer.frameworks.huggingface import state as exact
from respot.trainer.frameworks.huggingface import trl
from respot.trainer.frameworks.huggingface.data import Patches
from respot.trainer.frameworks.new_settings import Built
from respot.trainer.frameworks.torch_state import Flags
from respot.trainer.randomness import State


class Resume:
    """For one call of `train`."""

    def __init__(self, trainer: Any, client: CallbackClient) -> None:
        self._trainer, self._client = trainer, client
        self._built: Built | None = None  # of this try, until it has begun
        self._own: State = {}

    def before_loading(self) -> Patches:
        """No callback is called between the making of the optimizer and its loading."""

        def load(plain: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            if not self._built and (folder := self._client.own_checkpoint):
                self._built = self._as_built()
                self._built.expect(exact.read_own(folder, self._trainer.args).get("built"))
            return plain(*arguments, **named)

        places = (
            (self._trainer, "_load_optimizer_and_scheduler"),
            (transformers.trainer, "deepspeed_load_checkpoint"),
        )
        return [(o, name, functools.partial(load, getattr(o, name))) for o, name in places]

    def begin(self) -> State:
        """Gives what the hook had added to the checkpoint."""
        trainer, folder = self._trainer, self._client.own_checkpoint
        self._settings, self._built = self._built or self._as_built(), None
        self._flags = Flags(trainer.model, with_modules=False)
        self._own = own = exact.read_own(folder, trainer.args) if folder else {}
        for change in self._settings.win([trainer.state.global_step]):
            differs(*change, is_asked=True)
        exact.restore_losses(trainer, own)
        exact.restore_best(trainer, self._client)
        if folder:
            trl.restore(trainer, folder, own)
            if hasattr(trainer.state, "compute_steps"):  # when to log, evaluate and save
                trainer.state.compute_steps(trainer.args, trainer.state.max_steps)
        return own

    def restore_flags(self, *, is_in_epoch: bool) -> None:
        """Before the callbacks begin the epoch and, if they had done so already, after it."""
        if self._own.get("is_in_epoch") or not is_in_epoch:
            self._flags.restore(self._own.get("flags", {}))

    def save(self, folder: Path, own: State) -> None:
        own = own | {"built": self._settings.saved(), "flags": self._flags.saved()}
        exact.write_own(
            folder,
            self._trainer.args,
            own | exact.losses(self._trainer) | trl.counts(self._trainer),
        )
        trl.save(self._trainer, folder)

    def witness(self, batches: Any = None) -> witness.Witness:
        trainer, args = self._trainer, self._trainer.args
        found = {"step": str(trainer.state.global_step), **trl.witness(trainer)}
        found |= witness.of_state(trainer.model, [trainer.optimizer])
        if batches is None:
            return found
        found |= {"epoch": f"{trainer.state.epoch or 0:.6g}"}
        return found | {
            "accumulation": str(args.gradient_accumulation_steps),
            **witness.of_update(batches),
        }

    def _as_built(self) -> Built:
        return Built(self._trainer.model, [self._trainer.optimizer], [self._trainer.lr_scheduler])
