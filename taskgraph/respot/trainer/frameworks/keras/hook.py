"""The hook in Keras's `fit`.

It saves with a batch in hand, just before that batch's step. A resume reads the data again up to
the same batch, and loads everything there.
"""

from __future__ import annotations

import filecmp
import functools
import glob
import inspect
import os
import re
import shutil
import string
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
from keras.src.trainers.epoch_iterator import EpochIterator

from respot.trainer import channel
from respot.trainer.callers import calling_site
from respot.trainer.channel import STAGE_COPIES, warn
from respot.trainer.frameworks.client import (
    CallbackClient,
    await_earlier_saves,
    differs,
    guarded,
    is_main_thread,
)
from respot.trainer.frameworks.keras import state as exact
from respot.trainer.frameworks.keras.data import Data, wrapping
from respot.trainer.frameworks.keras.state import State
from respot.trainer.frameworks.private_names import require_names
from respot.trainer.frameworks.stages import Stage, options_in
from respot.trainer.frameworks.table import WATCHING
from respot.trainer.loop import vote

_BACK_ENDS = ("jax", "torch")
_running: list[_Fit] = []
# By the place that calls `fit`: its last model, with that one's client and step.
_latest: dict[str, tuple[Callable[[], Any], CallbackClient, int]] = {}
_looping: set[str] = set()


def hook(module: Any) -> None:
    require_names("keras")
    fit, reset = keras.Model.fit, EpochIterator.reset
    begin = keras.callbacks.CallbackList.on_train_begin

    @functools.wraps(fit)
    def fit_and_resume(model: Any, *arguments: Any, **named: Any) -> Any:
        if _running or not is_main_thread() or (site := calling_site()) in _looping:
            return fit(model, *arguments, **named)
        with ExitStack() as undo:
            _running.append(own := _Fit(model, site, undo))
            undo.callback(_running.clear)
            own.prepare(fit, arguments, named)
            return fit(model, *arguments, **named)

    def reset_and_note(iterator: Any) -> None:
        for own in _running if is_main_thread() else ():
            own.take_data(iterator)
        reset(iterator)

    def begin_and_follow(callbacks: Any, *arguments: Any, **named: Any) -> None:
        followed = [own for own in _running if own.take_callbacks(callbacks)]
        begin(callbacks, *arguments, **named)
        for own in followed:
            own.start()

    def setting_the_pace(save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def call(*arguments: Any, **named: Any) -> Any:
            await_earlier_saves()
            for own in _running:  # The script's saves are no exact places to resume from.
                own.is_due = True
            return save(*arguments, **named)

        return call

    keras.Model.fit, EpochIterator.reset = fit_and_resume, reset_and_note
    keras.callbacks.CallbackList.on_train_begin = begin_and_follow
    keras.Model.save = setting_the_pace(keras.Model.save)
    keras.Model.save_weights = setting_the_pace(keras.Model.save_weights)


class _Fit:
    """One call of `fit`. Whatever it changes in Keras's objects, `undo` changes back."""

    def __init__(self, model: Any, site: str, undo: ExitStack) -> None:
        self.is_due = False
        self._model, self._site, self._undo = model, site, undo
        self._client = CallbackClient("auto", r"respot-.*\.npz", True)
        self._is_on = False
        self._data: Data | None = None
        self._callbacks: Any = None
        self._loaded: State | None = None  # until the training is back where that was saved
        self._step = 0

    @guarded
    def prepare(self, fit: Callable[..., Any], arguments: Any, named: Any) -> None:
        try:
            call = inspect.signature(fit).bind(self._model, *arguments, **named)
        except TypeError:  # Keras will say so.
            return
        call.apply_defaults()
        self._given, earlier = call.arguments, _latest.pop(self._site, None)
        if self._client.has_rival:
            return
        if earlier and earlier[0]() is self._model:
            # A script that resumes such a loop by itself must not get its first round's weights.
            _, self._client, self._step = earlier
            self._write(None, {"is_loop": True})
            self._leave_loop()
        elif (back_end := keras.backend.backend()) not in _BACK_ENDS:
            _say_why_not(f"the hook does not fit Keras on {back_end}")
        elif vote.size() > 1:
            _say_why_not("the hook does not fit Keras in several processes")
        elif os.environ.get(channel.RESUME_ARGS_VARIABLE):  # It could not load respot's file.
            _say_why_not("this Keras script has `resume_args`, which the hook cannot work with")
        else:
            self._is_on = True
            self._undo.push(self._let_go)

    @guarded
    def take_data(self, iterator: Any) -> None:
        """The model is built by now."""
        if not self._is_on or self._data:
            return
        client, given = self._client, self._given
        self._data = data = Data(iterator, given["validation_data"], self._undo)
        self._examples = exact.examples_in(given["x"], given["y"])
        settings = f"{given['epochs']} epochs, {exact.start_of(self._model)}, {self._examples}"
        self._built = exact.settings_of(self._model)
        options = options_in(self._built | {n: given[n] for n in ("epochs", "batch_size")})
        stage = Stage(exact.shape_of(self._model), settings, "", self._site, options=options)
        client.choose(stage, None, lambda path: False)
        if path := client.own_checkpoint:
            loaded = exact.read(path)
            if loaded.get("is_loop"):
                self._leave_loop()
                return
            exact.require_fit(self._model, loaded)
            if loaded["examples"] != self._examples:
                warn(f"the data is not what {path.name} was trained on. Seed how it is split")
            for name, value in self._built.items():
                if (old := loaded.get("built", {}).get(name, value)) != value:
                    texts = (f"{v:.7g}" if isinstance(v, float) else str(v) for v in (old, value))
                    differs(name.removeprefix("optimizer."), *texts, is_asked=True)
            self._loaded, self._step = loaded, loaded["step"]
            data.expect(loaded["data"])
        data.follow(self._at_batch)

    @guarded
    def take_callbacks(self, callbacks: Any) -> bool:
        if not self._is_on or self._callbacks or callbacks._model is not self._model:
            return False
        if not self._data:
            raise ValueError("`fit` reads its data in a way of its own")
        self._callbacks = callbacks
        for callback in callbacks.callbacks if self._loaded else ():
            if isinstance(callback, keras.callbacks.CSVLogger):  # It would empty its file.
                self._undo.callback(setattr, callback, "append", callback.append)
                self._undo.callback(setattr, callback, "append_header", callback.append_header)
                callback.append = True
        wrapping(callbacks, "on_epoch_begin", self._undo, before=self._epoch_begins)
        wrapping(callbacks, "on_train_batch_end", self._undo, after=self._stepped)
        wrapping(callbacks, "on_epoch_end", self._undo, after=self._epoch_ended)
        wrapping(callbacks, "on_train_end", self._undo, before=self._ended)
        return True

    @guarded
    def start(self) -> None:
        """The callbacks have reset themselves, and BackupAndRestore has had its say."""
        assert self._data
        model, loaded = self._model, self._loaded
        self._states = exact.CallbackStates(self._callbacks.callbacks)
        self._epoch = self._next_epoch = model._initial_epoch or self._given["initial_epoch"]
        self._copies = dict(self._files_elsewhere())
        if not loaded:
            self._begin()
            return
        for file, copy in self._copies.items():
            _copy(copy, file)
        self._data.replay()
        self._load(loaded)
        is_finished = self._client.stage.is_finished
        self._epoch = self._next_epoch = loaded["epoch"]
        model._initial_epoch = self._given["epochs"] if is_finished else self._epoch
        self._undo.callback(setattr, model, "_initial_epoch", None)
        if "batch" not in loaded:
            self._loaded = loaded if is_finished else None
            self._client.rejoined(self._witness(self._epoch, None))
            self._begin()

    @guarded
    def _epoch_begins(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def _at_batch(self, fetch: Callable[[], Any]) -> None:
        """`fetch` takes the next batch in hand. It gives its checksum, or None if there is none."""
        if loaded := self._loaded:
            self._rejoin(loaded, fetch)
        elif self._is_on and (self._client.should_save() or self.is_due):
            random = self._random_state()
            if (batch := fetch()) is not None:
                self._save({"epoch": self._epoch, "batch": batch, "random": random})

    def _rejoin(self, loaded: State, fetch: Callable[[], Any]) -> None:
        self._loaded = None
        self._load(loaded)  # Again, as the epoch has begun a second time.
        self._client.rejoined(self._witness(self._epoch, fetch()))
        self._begin()

    @guarded
    def _begin(self) -> None:
        if self._is_on:
            callbacks = self._callbacks.callbacks
            self._client.begin(self._step, any("wandb" in type(c).__module__ for c in callbacks))

    @guarded
    def _stepped(self, batch: int, logs: Any = None) -> None:
        if self._is_on:
            self._step += self._model.steps_per_execution
            self._client.stepped(self._step)

    @guarded
    def _epoch_ended(self, epoch: int, logs: Any = None) -> None:
        if self._is_on:
            self._next_epoch = epoch + 1
            self._client.log({name: exact.number(v) for name, v in logs.items()}, self._step)

    @guarded
    def _ended(self, logs: Any = None) -> None:
        """Before the callbacks' own end, so that a resume can let them do it again."""
        if loaded := self._loaded:  # There was nothing left to train.
            self._load(loaded)
            logs.update(loaded.get("logs", {}))
            self._model.stop_training = loaded.get("has_stopped", False)
        elif self._is_on:  # A notice during the export must not cost the last steps.
            logs = {name: exact.number(value) for name, value in logs.items()}
            ending = {"logs": logs, "has_stopped": bool(self._model.stop_training)}
            self._save({"epoch": self._next_epoch, "random": self._random_state()} | ending)

    @guarded
    def _random_state(self) -> State:
        assert self._data
        return self._data.random_state()

    def _load(self, loaded: State) -> None:
        assert self._data and self._client.own_checkpoint
        exact.load_variables(self._client.own_checkpoint, self._model, loaded)
        exact.take_new_rates(self._model, loaded.get("built", {}), self._built)
        self._states.restore(loaded["callbacks"])
        self._data.set_random_state(loaded["random"])

    @guarded
    def _save(self, place: State) -> None:
        assert self._data
        if self._is_on:
            self._callbacks._flush_futures()
            for file, copy in self._copies.items():
                _copy(file, copy)
            own = {
                "callbacks": self._states.changed(),
                "data": self._data.state(),
                "built": self._built,
            }
            self._write(self._model, place | own | {"step": self._step, "examples": self._examples})

    def _write(self, model: Any, state: State) -> None:
        client, began = self._client, time.monotonic()
        start = f"respot-stage={client.number}" if client.number else "respot"
        path = Path(client.folder, f"{start}-step={self._step}.npz")
        client.declare_own(self._step, path, path.with_suffix(".tmp"))
        self.is_due = False
        if client.tried(lambda: exact.write(path, model, state)):
            client.drop_last(start, path)
            others = {"earlier": self._earlier_saves()}
            if client.saved(path, self._step, began, is_last="logs" in state, **others):
                return client.testify(self._witness(state.get("epoch"), state.get("batch")))
        return client.leave_if_noticed()

    def _witness(self, epoch: int | None, batch: object) -> dict[str, str]:
        found = {"step": self._step, "epoch": epoch, "next batch": batch}
        software = f"Keras {keras.__version__} on {keras.backend.backend()}"
        return {n: str(value) for n, value in found.items() if value is not None} | {
            "software": software
        }

    def _earlier_saves(self) -> Iterator[Path]:
        """Of each ModelCheckpoint that names its files by the epoch, all but the newest."""
        for callback in self._callbacks.callbacks if self._callbacks else ():
            if isinstance(callback, keras.callbacks.ModelCheckpoint):
                pieces = re.split(r"\{.*?\}", str(callback.filepath))
                found = glob.glob("*".join(map(glob.escape, pieces)))
                yield from map(Path, sorted(found, key=os.path.getmtime)[:-1])

    def _files_elsewhere(self) -> Iterator[tuple[Path, Path]]:
        """A ModelCheckpoint that remembers its best does not write it again, so keep a copy."""
        client, output = self._client, os.path.realpath(os.environ[channel.OUTPUT_VARIABLE])
        kind = keras.callbacks.ModelCheckpoint
        paths = (str(c.filepath) for c in self._callbacks.callbacks if isinstance(c, kind))
        for letter, path in zip(string.ascii_lowercase, paths, strict=False):
            file = Path(path).resolve()
            if "://" in path or file.is_relative_to(output) or client.name_of(Path(path)):
                continue
            if "{" in path:
                warn(f"checkpoints in {file.parent} are not kept: it is outside {client.folder}")
            else:
                yield file, client.folder / f"{STAGE_COPIES}{client.number}/{letter}-{file.name}"

    def _leave_loop(self) -> None:
        self._is_on = False
        _looping.add(self._site)
        _say_why_not("the script calls `fit` on one model in a loop")

    def _let_go(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._is_on and not error:
            _latest[self._site] = weakref.ref(self._model), self._client, self._step
        if self._client.has_begun:
            self._client.end()

    def _step_back(self, error: Exception) -> None:
        if self._data and self._loaded:
            self._data.start_over()
        self._is_on, self._loaded = False, None
        self._client.step_back(error)


def _copy(source: Path, target: Path) -> None:
    if source.is_file() and not (target.exists() and filecmp.cmp(source, target)):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)


@functools.cache
def _say_why_not(reason: str) -> None:
    warn(f"{reason}, {WATCHING}")
