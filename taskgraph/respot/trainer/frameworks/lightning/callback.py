"""The Lightning callback, less its base class, which depends on the package.

It saves at the start of a batch. Only there is all of the step before done: its validation, the
script's own checkpoints and the end of its epoch.
"""

from __future__ import annotations

import functools
import inspect
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from respot.trainer.callers import calling_site
from respot.trainer.channel import KEY_VARIABLE, warn
from respot.trainer.frameworks.client import (
    CallbackClient,
    await_earlier_saves,
    guarded,
    is_supervised,
)
from respot.trainer.frameworks.lightning import metrics
from respot.trainer.frameworks.lightning import state as exact
from respot.trainer.frameworks.lightning.folders import folders_of, keep_top, saves_of
from respot.trainer.frameworks.private_names import require_names
from respot.trainer.frameworks.stages import Stage
from respot.trainer.frameworks.torch_state import State, random_state, set_random_state, shape_of

_OWN = "respot"


class LightningCallback:
    """Outside respot it does nothing."""

    _site = ""
    _chosen: CallbackClient | None = None  # from the start of `fit`
    _client: CallbackClient | None = None  # while it trains
    _loaded: State | None = None  # until the training is back where that was saved
    _ended: State | None = None  # of a fit that has nothing left to train
    _sums: State | None = None
    _saving: State | None = None
    _fetch: State | None = None  # while a save is due
    _is_due = False
    _sanity = 0

    def __init__(self) -> None:
        self._site = calling_site()

    @guarded
    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # The script's own and the hook's may both be there.
        is_first = next(c for c in trainer.callbacks if isinstance(c, LightningCallback)) is self
        is_tuning = any(getattr(c, "_early_exit", False) for c in trainer.callbacks)
        is_real = stage == "fit" and not (is_tuning or trainer.fast_dev_run)
        if is_supervised() and is_first and is_real:
            self._let_go()
            require_names("lightning", type(trainer.fit_loop).__module__.partition(".loops")[0])
            connector = trainer._checkpoint_connector  # No hook comes just before it loads.
            load = connector._restore_modules_and_callbacks
            connector._restore_modules_and_callbacks = functools.partial(self._load, trainer, load)

    @guarded
    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: State) -> None:
        if not (client := self._chosen) or not (own := checkpoint.get(_OWN)):
            return
        if client.own_checkpoint:
            keep_top(trainer, client, checkpoint)
            # By key, as a task that continues this one is to train on.
            trainer.should_stop = own.get("finished") == os.environ[KEY_VARIABLE]
            self._ended = own if "finished" in own else None
        if len(own.get("ranks", ())) == trainer.world_size:
            self._loaded = own
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended")

    @guarded
    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if self._chosen:  # The first epoch's workers get their seeds from this.
            if start := self._loaded and exact.own_part(trainer, self._loaded).get("start"):
                set_random_state(start)
            self._randoms = {"start": random_state()}
            if self._ended and trainer.should_stop:  # It would validate in an epoch past the last.
                self._sanity, trainer.num_sanity_val_steps = trainer.num_sanity_val_steps, 0

    @guarded
    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not (client := self._chosen):
            return
        self._ended, self._randoms["epoch"] = None, random_state()
        if self._loaded and trainer.fit_loop.restarting:  # A notice may simply end this.
            exact.replay(trainer, self._loaded)
            self._randoms["epoch"] = exact.own_part(trainer, self._loaded)["epoch"]
        else:
            self._loaded = None
        for path in (getattr(c, "dirpath", None) for c in trainer.checkpoint_callbacks):
            if path and client.name_of(Path(path)) is None:
                warn(f"checkpoints in {path} are not kept: it is outside {client.folder}")
        has_own_logger = any("wandb" in type(logger).__name__.lower() for logger in trainer.loggers)
        self._client = client
        client.begin(trainer.global_step, has_own_logger)

    @guarded
    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._client and not self._loaded:  # Before 2.5 a resume comes here too.
            self._randoms["epoch"], self._sums = random_state(), None
            self._consider(trainer)

    @guarded
    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if self._sums:
            metrics.add_sums(trainer, self._sums)
        if self._loaded:
            own = exact.own_part(trainer, self._loaded)
            metrics.restore_objects(trainer, own)
            exact.rejoin(trainer, self._loaded)
            self._loaded, self._sums = None, dict(own.get("sums", {}))
        elif self._fetch and index % trainer.accumulate_grad_batches == 0:  # No gradient is saved.
            self._save(trainer, exact.at_batch_start(trainer, index, self._randoms, self._fetch))

    @guarded
    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if not self._client:
            return
        if self._sums:
            metrics.add_sums(trainer, self._sums)
        step, every = trainer.global_step, trainer.log_every_n_steps
        if (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self._client.stepped(step)
            if every and step % every == 0:
                self._log(trainer)
            self._consider(trainer)

    @guarded
    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._client and not trainer.sanity_checking:
            self._log(trainer)
            self._consider(trainer)

    @guarded
    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._client:
            self._log(trainer)

    @guarded
    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: State) -> None:
        await_earlier_saves()
        if self._saving:
            checkpoint[_OWN] = self._saving
            if "batch" in self._saving:
                exact.amend(checkpoint, self._saving)
        elif self._client:  # The script's own are no exact places to resume from, but set the pace.
            self._is_due, self._fetch = True, exact.before_fetch(trainer)

    @guarded
    def on_train_end(self, trainer: Any, module: Any) -> None:
        if client := self._client:  # A notice during the export must not cost the last steps.
            self._save(trainer, {"finished": os.environ[KEY_VARIABLE]} | exact.at_end(trainer))
            self._let_go()
            client.end()

    @guarded
    def on_fit_end(self, trainer: Any, module: Any) -> None:
        if self._ended:  # The script goes on as if it had just trained.
            await_earlier_saves()
            exact.restore_end(trainer, self._ended)
            exact.end_restart(trainer)
            trainer.should_stop = False
            trainer.num_sanity_val_steps = trainer.num_sanity_val_steps or self._sanity
        self._let_go()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._let_go()

    def _load(self, trainer: Any, load: Callable[..., None], given: Any, *others: Any) -> None:
        del trainer._checkpoint_connector._restore_modules_and_callbacks
        try:
            chosen = self._choose(trainer, given)
        except Exception as error:
            self._step_back(error)
            chosen = given
        if self._chosen and self._chosen.own_checkpoint:
            _load_own(load, chosen)
        else:
            load(chosen, *others)

    def _choose(self, trainer: Any, given: Any) -> Any:
        module = trainer.lightning_module
        self._chosen = client = CallbackClient("lightning", r".*\.ckpt", not trainer.local_rank)
        paths = folders_of(trainer, client)
        folder = next(iter(paths.values()), None) or client.name_of(Path(trainer.default_root_dir))
        rates = sorted(f"{k}={v}" for k, v in module.hparams.items() if isinstance(v, float))
        settings = ", ".join([f"{trainer.max_steps} steps, {trainer.max_epochs} epochs", *rates])
        chosen = client.choose(
            Stage(shape_of(module), settings, folder or "", self._site, paths=paths),
            given,
            lambda path: path.name.startswith(_OWN) and not client.is_in_arguments(),
        )
        if client.inherited:
            connector = trainer._checkpoint_connector
            _load_own(connector.resume_start, client.inherited)
            connector.restore_model()
            exact.restore_end(trainer, connector._loaded_checkpoint[_OWN])
            connector._loaded_checkpoint = {}
        return chosen

    def _consider(self, trainer: Any) -> None:
        assert self._client
        self._is_due = self._client.should_save() or self._is_due
        self._fetch = exact.before_fetch(trainer) if self._is_due else None

    def _log(self, trainer: Any) -> None:
        assert self._client
        self._client.log(trainer._logger_connector.metrics["log"], trainer.global_step)

    def _save(self, trainer: Any, own: State) -> None:
        client, began, step = self._client, time.monotonic(), trainer.global_step
        assert client
        start = f"{_OWN}-stage={client.number}" if client.number else _OWN
        path, self._saving = client.folder / f"{start}-step={step}.ckpt", own
        client.declare_own(step, path)
        try:
            trainer.save_checkpoint(path)
        finally:
            self._saving = self._fetch = None
            self._is_due = False
        if trainer.local_rank == 0:
            client.drop_last(start, path)
        client.saved(path, step, began, is_last="finished" in own, **saves_of(trainer))

    def _let_go(self) -> None:
        self._chosen = self._client = self._loaded = self._ended = self._sums = self._fetch = None

    def _step_back(self, error: Exception) -> None:
        client = self._chosen or CallbackClient("lightning", "", False)
        self._let_go()
        client.step_back(error)


def _load_own(load: Callable[..., None], path: object) -> None:
    """The task wrote it, and the hyperparameters in it may be of any class."""
    is_asked = "weights_only" in inspect.signature(load).parameters
    load(path, **({"weights_only": False} if is_asked else {}))
