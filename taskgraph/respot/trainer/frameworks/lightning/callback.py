"""The Lightning callback, less its base class, which depends on the package.

It saves at the start of a batch. Only there is all of the step before done: its validation, the
script's own checkpoints and the end of its epoch.
"""

from __future__ import annotations

import functools
import inspect
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from respot.base import folders
from respot.trainer.callers import calling_site
from respot.trainer.channel import warn
from respot.trainer.frameworks.client import (
    CallbackClient,
    await_earlier_saves,
    guarded,
    is_supervised,
)
from respot.trainer.frameworks.lightning import state as exact
from respot.trainer.frameworks.lightning.folders import folders_of, keep_top, saves_of
from respot.trainer.frameworks.lightning.resume import OWN, Resume, amend
from respot.trainer.frameworks.private_names import require_names
from respot.trainer.frameworks.stages import Stage, options_in
from respot.trainer.frameworks.torch_state import shape_of
from respot.trainer.randomness import State

_OPTIONS = ("max_steps", "max_epochs", "accumulate_grad_batches", "gradient_clip_val")
_NO_OPTION = re.compile("worker|rank|device|gpu|resume|dir|name")  # These follow from the machine.


class LightningCallback:
    """Outside respot it does nothing."""

    _site = _shape = ""
    _resume: Resume | None = None  # from the start of `fit`
    _chosen: CallbackClient | None = None  # once it knows what to load
    _client: CallbackClient | None = None  # while it trains
    _saving: State | None = None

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
            self._resume = Resume(trainer, self._step_back)
            # A strategy that loads late has cut the weights into shards by then.
            self._shape = shape_of(module) * trainer.strategy.restore_checkpoint_after_setup

    @guarded
    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: State) -> None:
        if (client := self._chosen) and self._resume and OWN in checkpoint:
            if client.own_checkpoint:
                keep_top(trainer, client, checkpoint)
            self._resume.load(checkpoint, is_own=bool(client.own_checkpoint))

    @guarded
    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not (client := self._chosen) or not self._resume:
            return
        client.check(trainer.global_step)
        self._resume.begin(client)
        for path in (getattr(c, "dirpath", None) for c in trainer.checkpoint_callbacks):
            if path and client.name_of(Path(path)) is None:
                warn(f"checkpoints in {path} are not kept: it is outside {client.folder}")
        has_own_logger = any("wandb" in type(logger).__name__.lower() for logger in trainer.loggers)
        self._client = client
        client.begin(trainer.global_step, has_own_logger)

    @guarded
    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._client and self._resume and not self._resume.is_on_the_way:
            self._consider()

    @guarded
    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if not (client := self._client) or not (resume := self._resume):
            return
        resume.add_sums()
        if resume.is_on_the_way:
            resume.rejoin(client, batch)
        elif own := resume.data.is_due and resume.at_batch_start(index):
            self._save(trainer, own, [batch])
        resume.step_before = trainer.global_step

    @guarded
    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if not self._client or not self._resume:
            return
        self._resume.add_sums()
        step, every = trainer.global_step, trainer.log_every_n_steps
        if (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self._client.stepped(step)
            if every and step % every == 0:
                self._log(trainer)
            self._consider()

    @guarded
    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._client and not trainer.sanity_checking:
            self._log(trainer)
            self._consider()

    @guarded
    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._client and self._resume:
            self._log(trainer)
            self._resume.note_groups()

    @guarded
    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: State) -> None:
        await_earlier_saves()
        if self._saving:
            amend(checkpoint, self._saving)
        elif self._client and self._resume:
            # The script's own are no exact places to resume from, but set the pace.
            self._resume.data.is_due = True

    @guarded
    def on_train_end(self, trainer: Any, module: Any) -> None:
        # A notice during the export must not cost the last steps.
        if (client := self._client) and self._resume:
            self._save(trainer, self._resume.at_end(), None)
            self._let_go()
            client.end()

    @guarded
    def on_fit_end(self, trainer: Any, module: Any) -> None:
        if self._chosen and self._resume and self._resume.has_loaded:  # It had nothing to train.
            await_earlier_saves()
            self._resume.end(self._chosen)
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
        stage = Stage(
            self._shape or shape_of(module), settings, folder or "", self._site, paths=paths
        )
        stage.options = _options_of(trainer)
        chosen = client.choose(
            stage,
            given,
            lambda path: path.name.startswith(OWN) and not client.is_in_arguments(),
        )
        if client.inherited:
            connector = trainer._checkpoint_connector
            _load_own(connector.resume_start, client.inherited)
            connector.restore_model()
            exact.restore_end(trainer, connector._loaded_checkpoint[OWN])
            connector._loaded_checkpoint = {}
        return chosen

    def _consider(self) -> None:
        assert self._client and self._resume
        self._resume.data.is_due |= self._client.should_save()

    def _log(self, trainer: Any) -> None:
        assert self._client
        self._client.log(trainer._logger_connector.metrics["log"], trainer.global_step)

    def _save(self, trainer: Any, own: State, batch: Any) -> None:
        client, resume, began, step = (
            self._client,
            self._resume,
            time.monotonic(),
            trainer.global_step,
        )
        assert client and resume
        start = f"{OWN}-stage={client.number}" if client.number else OWN
        path, self._saving = client.folder / f"{start}-step={step}.ckpt", own
        client.declare_own(step, path)
        standing = resume.witness(batch)
        is_written = client.tried(functools.partial(_write, trainer, path))
        self._saving, resume.data.is_due = None, False
        if trainer.local_rank == 0 and is_written:
            client.drop_last(start, path)
        elif trainer.local_rank == 0 and path != client.own_checkpoint:
            folders.remove(path)
        if is_written and client.saved(
            path, step, began, is_last="finished" in own, **saves_of(trainer)
        ):
            client.testify(standing)
        else:
            client.leave_if_noticed()

    def _let_go(self) -> None:
        if self._resume:
            self._resume.close()
        self._chosen = self._client = self._resume = None

    def _step_back(self, error: Exception) -> None:
        client = self._chosen or CallbackClient("lightning", "", False)
        self._let_go()
        client.step_back(error)


def _write(trainer: Any, path: Path) -> None:
    """A rank whose write fails must still meet the others, who wait for it in Lightning."""
    strategy, errors = trainer.strategy, []
    plain, io = strategy.save_checkpoint, strategy.checkpoint_io

    def write(*arguments: Any, **named: Any) -> None:
        try:
            plain(*arguments, **named)
        except Exception as error:
            errors.append(error)

    with patch.object(strategy, "save_checkpoint", write):
        trainer.save_checkpoint(path, weights_only=False)
    if pool := getattr(io, "_executor", None):  # AsyncCheckpointIO's one thread
        pool.submit(bool).result()
        errors += filter(None, [io._error])
        io._error = None
    if errors:
        raise errors[0]


def _options_of(trainer: Any) -> dict[str, str]:
    """What a search may draw: the arguments that the module, the data and the Trainer keep."""
    found = {name: getattr(trainer, name) for name in _OPTIONS}
    for owner in filter(None, (trainer.datamodule, trainer.lightning_module)):
        arguments = inspect.signature(type(owner).__init__).parameters
        found |= {name: value for name, value in vars(owner).items() if name in arguments}
        found |= dict(owner.hparams)
    return options_in({n: value for n, value in found.items() if not _NO_OPTION.search(str(n))})


def _load_own(load: Callable[..., None], path: object) -> None:
    """The task wrote it, and the hyperparameters in it may be of any class."""
    is_asked = "weights_only" in inspect.signature(load).parameters
    load(path, **({"weights_only": False} if is_asked else {}))
