"""`respot.huggingface.Callback()`: a Trainer saves at a notice and every `every`, and reports."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from respot.trainer.channel import KEY_VARIABLE, RESUME_VARIABLE, warn
from respot.trainer.frameworks.client import CallbackClient, open_client

_EXTRAS_KEPT = 2


class Callback(TrainerCallback):  # type: ignore[misc]
    """Outside respot it does nothing."""

    __module__ = "respot.huggingface"  # as pickles name it

    _client: CallbackClient | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer = trainer = _calling_trainer()
        others = trainer.callback_handler.callbacks if trainer else [self]
        if (
            next(c for c in others if isinstance(c, Callback)) is not self
            or state.is_hyper_param_search
        ):
            return  # The script's own and the hook's may both be there.
        self._is_due = self._was_put_off = self._is_extra = self._is_in_epoch = False
        self._first_step = self._saved_step = state.global_step
        self._extras: list[Path] = []
        self._began = time.monotonic()
        self._client = open_client(
            "huggingface", Path(args.output_dir), "wandb" in (args.report_to or ())
        )
        if self._client and args.save_only_model:
            warn("checkpoints have no optimizer state, so a resume will differ")
        if self._client and trainer:
            self._restore(args, state)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_in_epoch = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._client:
            self._client.stepped(state.global_step)
            self._consider(args, state, control, control.should_evaluate)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._client and state.global_step > self._first_step and not self._was_put_off:
            self._consider(args, state, control, True)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_in_epoch = False
        if self._client and state.global_step > self._saved_step:
            # A notice during the export must not cost the last steps.
            self._is_due = self._is_due or control.should_training_stop
            self._consider(args, state, control, control.should_evaluate)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        # The closing summary is of this attempt alone, and eval_on_start repeats on a resume.
        if self._client and logs and "train_runtime" not in logs:
            is_new = state.global_step > self._first_step or not self._first_step
            self._client.log(logs if is_new else {}, state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._client:
            return
        if self._is_at_edge(state, control) and "epoch" in (
            args.eval_strategy,
            args.logging_strategy,
        ):
            self._is_due = True  # A resume from here would skip the epoch's evaluation.
            return
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        self._remember(folder, args, control)
        if self._is_extra and args.should_save and not args.save_total_limit:
            self._extras.append(folder)
            while len(self._extras) > _EXTRAS_KEPT:
                if str(old := self._extras.pop(0)) != state.best_model_checkpoint:
                    shutil.rmtree(old, ignore_errors=True)
        self._is_due = self._was_put_off = self._is_extra = False
        self._saved_step = state.global_step
        self._client.saved(folder, state.global_step, self._began)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        client, self._client = self._client, None
        if client:
            getattr(self._trainer, "__dict__", {}).pop("_run_epoch", None)
            client.end()

    def _consider(self, args: Any, state: Any, control: Any, evaluates: bool) -> None:
        assert self._client
        self._is_due, self._began = self._client.should_save() or self._is_due, time.monotonic()
        if not self._is_due or control.should_save or self._is_at_edge(state, control):
            return
        # A checkpoint that an undisturbed run lacks must not become its best one.
        if (
            evaluates
            and args.metric_for_best_model
            and not (self._was_put_off or control.should_training_stop)
        ):
            self._was_put_off = True
            return
        control.should_save = self._is_extra = True

    def _is_at_edge(self, state: Any, control: Any) -> bool:
        """Whether the end of an epoch comes next, which is the better place to save."""
        is_last = control.should_training_stop or float(state.epoch or 0.5).is_integer()
        return self._is_in_epoch and bool(is_last)

    def _remember(self, folder: Path, args: Any, control: Any) -> None:
        """What the Trainer leaves out: the losses since the last log, and that it has finished."""
        # By key, as a task that continues this one is to train on.
        own = {"finished": os.environ[KEY_VARIABLE] if control.should_training_stop else ""}
        with suppress(AttributeError):  # They are private, so a version may lack them.
            trainer = self._trainer
            own |= {"loss": trainer._tr_loss.item(), "logged": trainer._globalstep_last_logged}
        folder.mkdir(exist_ok=True)
        _own_file(folder, args).write_text(json.dumps(own))

    def _restore(self, args: Any, state: Any) -> None:
        trainer, folder = self._trainer, Path(os.environ.get(RESUME_VARIABLE, ""))
        own = {}
        if folder.name == f"checkpoint-{state.global_step}":
            with suppress(OSError, ValueError):  # It may have been saved without the callback.
                own = json.loads(_own_file(folder, args).read_text())
        if "loss" in own and hasattr(trainer, "_tr_loss"):
            trainer._tr_loss += own["loss"]
            trainer._globalstep_last_logged = own["logged"]
        # From its last checkpoint the Trainer would step again, and undo an early stop.
        if (
            state.global_step >= state.max_steps > 0
            or own.get("finished") == os.environ[KEY_VARIABLE]
        ):
            trainer._run_epoch = lambda *args, **kwargs: None


def _own_file(folder: Path, args: Any) -> Path:
    return folder / f"respot-{args.process_index}.json"


def _calling_trainer() -> Any:
    """Callbacks are not told their Trainer."""
    frame: Any = sys._getframe()
    while frame and not hasattr(frame.f_locals.get("self"), "callback_handler"):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None
