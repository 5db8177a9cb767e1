"""`respot.huggingface.Callback()`: a Trainer resumes, reports, and saves when it is time."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import transformers

from respot.trainer.callers import calling_site
from respot.trainer.channel import KEY_VARIABLE, warn
from respot.trainer.frameworks import stages, table
from respot.trainer.frameworks.client import (
    CallbackClient,
    guarded,
    is_supervised,
)
from respot.trainer.frameworks.huggingface import state as exact
from respot.trainer.frameworks.huggingface.data import (
    Place,
    Stream,
    lasting_workers,
    place_of,
    start_lasting_workers,
)
from respot.trainer.frameworks.huggingface.resume import Resume
from respot.trainer.frameworks.huggingface.saves import Saves
from respot.trainer.frameworks.private_names import require_names
from respot.trainer.frameworks.stages import Stage
from respot.trainer.frameworks.torch_state import shape_of
from respot.trainer.frameworks.witness import FOLLOW_SETTINGS
from respot.trainer.loop import vote
from respot.trainer.randomness import State


def hook(module: Any) -> None:
    """Nothing public adds a callback to every Trainer."""
    module.DEFAULT_CALLBACKS.append(Callback)


@functools.cache
def _wrap_train() -> None:
    """No callback is called before the checkpoint is loaded."""
    plain = transformers.Trainer.train

    @functools.wraps(plain)
    def train(self: Any, resume_from_checkpoint: Any = None, *others: Any, **named: Any) -> Any:
        callback = _callback_of(self)
        if not callback or (others[0] if others else named.get("trial")) is not None:
            return plain(self, resume_from_checkpoint, *others, **named)
        try:
            return plain(self, callback._choose(self, resume_from_checkpoint), *others, **named)
        finally:
            callback._let_go()

    transformers.Trainer.train = train


def _callback_of(trainer: Any) -> Callback | None:
    """The script's own and the hook's may both be there. One of them acts."""
    ours = [c for c in trainer.callback_handler.callbacks if isinstance(c, Callback)]
    return next((c for c in ours if c._chosen), ours[0]) if ours else None


class Callback(transformers.TrainerCallback):  # type: ignore[misc]
    """Outside respot it does nothing."""

    __module__ = "respot.huggingface"  # as pickles name it

    _site = ""
    _chosen: CallbackClient | None = None  # from the start of `train`
    _client: CallbackClient | None = None  # while it acts
    _is_unfit = _is_resuming = False
    _place: Place | None = None
    _resume: Resume | None = None
    _patches: ExitStack | None = None  # while it acts
    _loading: ExitStack | None = None  # from the start of `train`

    def __init__(self) -> None:
        if is_supervised() and table.is_tested("transformers"):
            self._site = calling_site()
            _wrap_train()

    @guarded
    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not is_supervised() or self._is_unfit:
            return
        if state.is_hyper_param_search:
            warn(
                "`hyperparameter_search` does not resume, so an interruption starts it over. Make "
                "the trials a task's matrix, or a seeded loop around `train`"
            )
            return
        self._trainer = trainer = exact.from_callers("self", "callback_handler")
        if _callback_of(trainer) is not self:
            return
        table.warn_if_untested("transformers")
        # Where `train` is not ours, the script has loaded what it saw fit.
        client = self._chosen or self._open(trainer, None)[0]
        if client.name_of(Path(args.output_dir)) is None:
            warn(
                f"the trainer saves in {args.output_dir}, "
                f"outside the checkpoint folder {client.folder}"
            )
            return
        if args.save_only_model:
            warn("checkpoints have no optimizer state, so a resume will differ")
        self._is_due = self._was_put_off = self._is_in_epoch = self._owes_witness = False
        self._first_step = self._saved_step = state.global_step
        self._saves, self._began, self._batches = Saves(trainer, client), time.monotonic(), None
        self._undo_patches()  # The search for a batch size begins again.
        # Last, so as to see what the others decide, and to leave only when they have saved.
        handler = trainer.callback_handler
        handler.callbacks = sorted(handler.callbacks, key=lambda callback: callback is self)
        self._restore(client, args, state, control)
        self._wrap(trainer, "_save_checkpoint", self._save)
        self._wrap(trainer, "_determine_best_metric", self._is_best)
        self._wrap(trainer, "get_batch_samples", self._fetch)
        self._wrap(handler, "on_epoch_begin", self._begin_epoch)
        self._wrap(handler, "on_step_begin", self._begin_step)
        self._client = client
        client.begin(state.global_step, "wandb" in (args.report_to or ()))

    @guarded
    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._client:
            return
        self._is_in_epoch = True
        if self._is_resuming:  # Only now, as `eval_on_start` has counted against the patience.
            self._is_resuming = control.should_training_stop = False
            exact.restore_callbacks(self._trainer)
        if self._place:
            self._place.begin_pass()

    @guarded
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._client:
            if isinstance(self._place, Stream):
                state.epoch = self._place.epoch
            self._client.stepped(state.global_step)
            self._consider(args, state, control, control.should_evaluate)

    @guarded
    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._client and state.global_step > self._first_step:
            # After the last epoch's evaluation there is no further chance.
            is_last = control.should_training_stop and not self._is_in_epoch
            self._is_due |= is_last
            if is_last or not self._was_put_off:
                self._consider(args, state, control, True)

    @guarded
    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_in_epoch = False
        if self._place and not control.should_training_stop:
            self._place.end_pass()
        if self._client and state.global_step > self._saved_step:
            # A notice during the export must not cost the last steps.
            self._is_due |= control.should_training_stop
            self._consider(args, state, control, control.should_evaluate)

    @guarded
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        # The closing summary is of this attempt alone, and eval_on_start repeats on a resume.
        if self._client and logs and "train_runtime" not in logs:
            is_new = state.global_step > self._first_step or not self._first_step
            self._client.log(logs if is_new else {}, state.global_step)

    @guarded
    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not (client := self._client) or not (resume := self._resume):
            return
        folder, best = self._saves.folder, state.best_model_checkpoint
        if args.should_save:
            exact.say_what_it_lacks(self._trainer, folder)
        by_epoch = "epoch" in (args.eval_strategy, args.logging_strategy)
        if by_epoch and self._is_at_edge(state, control):
            self._is_due = True  # A resume from here would skip the epoch's evaluation.
            return
        is_last = control.should_training_stop
        is_extra, key = self._saves.is_extra, os.environ[KEY_VARIABLE]
        own: State = {
            "finished": key * is_last,
            "extra": key * is_extra,
            "is_in_epoch": self._is_in_epoch,
        }
        own["workers"] = lasting_workers(self._trainer)
        own |= {"place": self._place.saved()} if self._place else {}
        if not client.tried(functools.partial(resume.save, folder, own)):
            self._give_up()
            return
        self._saves.drop_older(best, is_last=is_last)
        self._is_due = self._was_put_off = self._saves.is_extra = False
        self._saved_step = state.global_step
        client.stage.paths = {"best": client.name_of(Path(best)) or ""} if best else {}
        if is_last and args.save_total_limit == 1 and best and Path(best) != folder:
            vote.highest(0)  # The Trainer is about to delete all but the best.
            name, is_writer = str(client.name_of(folder)), not args.local_process_index
            folder = client.folder / exact.copy_aside(client, client.number, name, is_writer)
        earlier, extras = Path(args.output_dir).glob("checkpoint-*"), self._saves.extras
        step = state.global_step
        if not client.saved(
            folder, step, self._began, is_last=is_last, earlier=earlier, outdone=extras
        ):
            client.leave_if_noticed()
        elif is_last:
            client.testify(resume.witness())
        else:  # At a notice too, it goes on until it has the next batch.
            self._owes_witness = True

    @guarded
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if client := self._client:
            if self._replays:  # The next stage goes on from here.
                exact.restore_callbacks(self._trainer)
                self._trainer._load_rng_state(str(client.own_checkpoint))
            self._let_go()
            client.end()

    def _open(self, trainer: Any, given: Any) -> tuple[CallbackClient, Any]:
        if table.is_tested("transformers"):
            require_names("transformers")
        args = trainer.args
        client = CallbackClient("huggingface", r"checkpoint-\d+", not args.local_process_index)
        self._chosen, folder = client, client.name_of(Path(args.output_dir))
        settings = f"{args.max_steps} steps, {args.num_train_epochs} epochs, {args.learning_rate}"
        stage = Stage(shape_of(trainer.model), settings, folder or "", self._site)
        stage.options, self._resume = exact.options_of(trainer), Resume(trainer, client)
        chosen = client.choose(stage, given, lambda path: client.name_of(path.parent) == folder)
        return client, chosen

    def _choose(self, trainer: Any, given: Any) -> Any:
        """What `train` is to resume from."""
        try:
            folder, named = trainer.args.output_dir, given or None
            if given is True:  # With none yet, the Trainer would refuse to start.
                last = transformers.trainer_utils.get_last_checkpoint
                named = last(folder) if os.path.isdir(folder) else None
            client, chosen = self._open(trainer, named)
            self._spare_other_stages(client, trainer.args)
            assert self._resume
            self._loading = ExitStack()
            for replacement in self._resume.before_loading():
                self._loading.enter_context(patch.object(*replacement))
            if client.inherited:
                trainer._load_from_checkpoint(str(client.inherited))
            if client.own_checkpoint and not Path(chosen, exact.STATE_FILE).exists():
                return None
            return chosen
        except Exception as error:
            self._step_back(error)
            return given

    def _spare_other_stages(self, client: CallbackClient, args: Any) -> None:
        """This Trainer may rotate away, or save over, what others have left in its folder."""

        def at_risk(known: stages.Stages) -> list[tuple[int, str]]:
            return [
                (number, name)
                for number, stage in known.items()
                if number != client.number and not client.stage.is_finished
                for name in (stage.checkpoint, *stage.paths.values())
                if name and (os.path.dirname(name) or ".") == client.stage.folder
            ]

        with stages.editing() as known:
            names = at_risk(known)
        if vote.highest(len(names))[0]:
            with client.rearranging() as known:
                for number, name in at_risk(known):  # Whichever rank comes first does it all.
                    stage, copy = known[number], exact.copy_aside(client, number, name, True)
                    stage.checkpoint = copy if stage.checkpoint == name else stage.checkpoint
                    stage.paths = {k: copy if v == name else v for k, v in stage.paths.items()}

    def _restore(self, client: CallbackClient, args: Any, state: Any, control: Any) -> None:
        trainer = self._trainer
        assert self._resume
        self._is_resuming = self._is_unchecked = client.check(state.global_step)
        folder, own = client.own_checkpoint, self._resume.begin()
        is_over = state.global_step >= state.max_steps > 0
        self._replays = bool(folder) and (
            is_over or own.get("finished") == os.environ[KEY_VARIABLE]
        )
        if self._replays:
            self._resume.restore_flags(is_in_epoch=False)
            client.rejoined(self._resume.witness(), FOLLOW_SETTINGS)
        if not hasattr(trainer, "get_batch_samples"):  # before transformers 4.46
            return
        if self._replays:  # The Trainer would step again, and undo an early stop.
            control.should_training_stop = True
            control.should_save = control.should_evaluate = control.should_log = False
            self._patch(trainer, "get_batch_samples", lambda *arguments, **named: ([], None))
            for event in ("on_epoch_begin", "on_epoch_end"):
                self._patch(trainer.callback_handler, event, lambda args, state, control: control)
            self._patch(args, "save_total_limit", None)  # The folder may be a later stage's by now.
            return
        if folder and state.global_step:
            start_lasting_workers(trainer, own)
        if place := place_of(trainer, own.get("place"), str(folder)):
            self._place = place
            for replacement in place.patches:
                self._patch(*replacement)

    def _fetch(self, plain: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        fetched = plain(*arguments, **named)
        self._batches = fetched[0]
        return fetched

    def _begin_epoch(self, plain: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if self._is_resuming and self._resume:
            self._resume.restore_flags(is_in_epoch=False)
        return plain(*arguments, **named)

    def _begin_step(self, plain: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Before any callback hears of it."""
        if self._owes_witness or self._is_unchecked:
            self._witness()
        return plain(*arguments, **named)

    @guarded
    def _witness(self) -> None:
        if (client := self._client) and (resume := self._resume):
            is_owed, self._owes_witness, self._is_unchecked = self._owes_witness, False, False
            if is_owed:
                client.testify(resume.witness(self._batches))
            else:
                resume.restore_flags(is_in_epoch=True)
                client.rejoined(resume.witness(self._batches), FOLLOW_SETTINGS)

    def _is_best(self, plain: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """With the strategy "best", the answer also decides whether the Trainer saves."""
        is_best, saves = plain(*arguments, **named), self._saves
        if saves.is_extra and self._trainer.args.save_strategy == "best":
            saves.is_extra, is_best = not is_best, True
        return is_best

    def _save(self, plain: Callable[..., None], *arguments: Any, **named: Any) -> None:
        if not self._client:
            plain(*arguments, **named)
        elif not self._saves.make(functools.partial(plain, *arguments, **named)):
            handler = self._trainer.callback_handler

            def tell_nobody(args: Any, state: Any, control: Any, **_: Any) -> Any:
                del handler.on_save
                control.should_save = False
                return control

            handler.on_save = tell_nobody
            self._give_up()

    def _give_up(self) -> None:
        assert self._client
        self._saves.give_up()
        self._is_due = self._was_put_off = self._saves.is_extra = False
        self._client.leave_if_noticed()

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
        control.should_save = self._saves.is_extra = True

    def _is_at_edge(self, state: Any, control: Any) -> bool:
        """Whether the end of an epoch comes next, which is the better place to save."""
        is_last = control.should_training_stop or float(state.epoch or 0.5).is_integer()
        return self._is_in_epoch and bool(is_last)

    def _patch(self, owner: Any, name: str, value: Any) -> None:
        self._patches = self._patches or ExitStack()
        self._patches.enter_context(patch.object(owner, name, value))

    def _wrap(self, owner: Any, name: str, ours: Callable[..., Any]) -> None:
        if plain := getattr(owner, name, None):
            self._patch(owner, name, functools.partial(ours, plain))

    def _undo_patches(self) -> None:
        self._place = None
        if self._patches:
            self._patches.close()

    def _let_go(self) -> None:
        self._undo_patches()
        if self._loading:
            self._loading.close()
        self._chosen = self._client = self._patches = self._loading = self._resume = None
        self._batches = None
        self._is_unfit = False

    def _step_back(self, error: Exception) -> None:
        client = self._chosen or CallbackClient("huggingface", "", False)
        self._client, self._is_unfit = None, True
        client.step_back(error)
