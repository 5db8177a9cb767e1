"""The Lightning callback, less its base class, which depends on the package.

It saves at the start of a batch. Only there is all of the step before done: its validation, the
script's own checkpoints and the end of its epoch.
"""

from __future__ import annotations

import os
import time
import warnings
from pathlib import Path
from typing import Any

from respot.base import folders
from respot.trainer.channel import KEY_VARIABLE, warn
from respot.trainer.frameworks import lightning_state as exact
from respot.trainer.frameworks.client import CallbackClient, open_client
from respot.trainer.frameworks.lightning_state import State

_OWN = "respot"


class LightningCallback:
    """Outside respot it does nothing."""

    _client: CallbackClient | None = None
    _loaded: State | None = None
    _saving: State | None = None
    _fetch: State | None = None  # while a save is due
    _is_due = False

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: State) -> None:
        if self._is_chosen(trainer) and trainer.state.fn == "fit" and (own := checkpoint.get(_OWN)):
            exact.keep_folders(trainer, checkpoint)
            # By key, as a task that continues this one is to train on.
            trainer.should_stop = own.get("finished") == os.environ[KEY_VARIABLE]
            if len(own.get("ranks", ())) == trainer.world_size:
                self._loaded = own
                warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended")

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not self._is_chosen(trainer) or trainer.fast_dev_run:
            return
        has_own_logger = any("wandb" in type(logger).__name__.lower() for logger in trainer.loggers)
        self._epoch = exact.random_state()
        if self._loaded:  # This can take long, and a notice meanwhile may simply end it.
            exact.replay(trainer, self._loaded)
            self._epoch = exact.own_part(trainer, self._loaded)["epoch"]
        self._client = client = open_client("lightning", None, has_own_logger)
        for path in (getattr(c, "dirpath", None) for c in trainer.checkpoint_callbacks):
            if client and path and client.name_of(Path(path)) is None:
                warn(f"checkpoints in {path} are not kept: it is outside {client.folder}")

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._client:
            self._epoch = exact.random_state()
            self._consider(trainer)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if self._loaded:
            exact.rejoin(trainer, self._loaded)
            self._loaded = None
        elif self._fetch and index % trainer.accumulate_grad_batches == 0:  # No gradient is saved.
            self._save(trainer, exact.at_batch_start(trainer, index, self._epoch, self._fetch))

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if not self._client:
            return
        step, every = trainer.global_step, trainer.log_every_n_steps
        if (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self._client.stepped(step)
            if every and step % every == 0:
                self._log(trainer)
            self._consider(trainer)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._client and not trainer.sanity_checking:
            self._log(trainer)
            self._consider(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._client:
            self._log(trainer)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: State) -> None:
        if self._saving:
            checkpoint[_OWN] = self._saving
            if "batch" in self._saving:
                exact.amend(checkpoint, self._saving)
        elif self._client:  # The script's own are no exact places to resume from, but set the pace.
            self._is_due, self._fetch = True, exact.before_fetch(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if client := self._client:  # A notice during the export must not cost the last steps.
            self._save(trainer, {"finished": os.environ[KEY_VARIABLE]})
            self._client = None
            client.end()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._client = self._fetch = None

    def _is_chosen(self, trainer: Any) -> bool:
        """The script's own and the hook's may both be there."""
        is_first = next(c for c in trainer.callbacks if isinstance(c, LightningCallback)) is self
        if not is_first or KEY_VARIABLE not in os.environ:
            return False
        if not (does_fit := exact.fits(trainer)):
            warn("the callback does not fit this Lightning, so respot only watches the folder")
        return does_fit

    def _consider(self, trainer: Any) -> None:
        assert self._client
        self._is_due = self._client.should_save() or self._is_due
        self._fetch = exact.before_fetch(trainer) if self._is_due else None

    def _log(self, trainer: Any) -> None:
        assert self._client
        self._client.log(trainer._logger_connector.metrics["log"], trainer.global_step)

    def _save(self, trainer: Any, own: State) -> None:
        assert self._client
        began, folder, step = time.monotonic(), self._client.folder, trainer.global_step
        path, self._saving = folder / f"{_OWN}-step={step}.ckpt", own
        try:
            trainer.save_checkpoint(path)
        finally:
            self._saving = self._fetch = None
            self._is_due = False
        if trainer.local_rank == 0:
            for old in set(folder.glob(f"{_OWN}-step=*.ckpt")) - {path}:
                folders.remove(old)
        self._client.saved(path, step, began)
