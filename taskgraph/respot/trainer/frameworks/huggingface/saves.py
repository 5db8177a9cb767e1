"""A Trainer's saves, among them the extra ones that only respot has asked for."""

from __future__ import annotations

import functools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from respot.trainer.channel import KEY_VARIABLE
from respot.trainer.frameworks.client import CallbackClient, await_earlier_saves
from respot.trainer.frameworks.huggingface.state import read_own
from respot.trainer.loop import vote

# The ranks meet in these and between them, so one that fails must go on with the next.
_PARTS = (
    "create_model_card",
    "save_model",
    "_save_optimizer_and_scheduler",
    "_save_scaler",
    "_save_rng_state",
)


class Saves:
    def __init__(self, trainer: Any, client: CallbackClient) -> None:
        self.is_extra = False  # of the one that is due
        self._trainer, self._args, self._client = trainer, trainer.args, client
        self.extras = self._earlier_extras()

    @property
    def folder(self) -> Path:
        return Path(self._args.output_dir, f"checkpoint-{self._trainer.state.global_step}")

    def make(self, save: Callable[[], None]) -> bool:
        """False if an extra one has failed, which must not be the script's end."""
        await_earlier_saves()  # Its rotation must see them.
        if not self.is_extra:
            with self._with_room(sum(map(os.path.exists, self.extras))):
                save()
            # Rotation may go by number, and then prefers an earlier stage's to this very one.
            is_rotated = self._args.should_save and self._args.save_total_limit
            if not vote.highest(bool(is_rotated and not self.folder.exists()))[0]:
                return True
            self.is_extra = True
        self._client.declare_own(self._trainer.state.global_step, self.folder)
        with self._with_room(None):
            return self._client.tried(functools.partial(self._in_parts, save))

    def drop_older(self, best: str | None, *, is_last: bool) -> None:
        """The script is to find only its own saves. One may still be going up."""
        older = [other for other in self.extras if other not in (self.folder, Path(best or ""))]
        self.extras = older[-1:] * (not is_last) + [self.folder] if self.is_extra else []
        for old in set(older) - set(self.extras):
            self._remove(old)

    def give_up(self) -> None:
        if self.is_extra:
            self._remove(self.folder)

    def _remove(self, folder: Path) -> None:
        if not self._args.local_process_index:  # Each node may have a disk to itself.
            shutil.rmtree(folder, ignore_errors=True)

    def _in_parts(self, save: Callable[[], None]) -> None:
        errors: list[Exception] = []

        def go_on(part: Callable[..., Any], *arguments: Any, **named: Any) -> None:
            try:
                part(*arguments, **named)
            except Exception as error:
                errors.append(error)

        trainer, push = self._trainer, self._trainer._push_from_checkpoint
        with ExitStack() as undo:
            for name in filter(functools.partial(hasattr, trainer), _PARTS):
                own = functools.partial(go_on, getattr(trainer, name))
                undo.enter_context(patch.object(trainer, name, own))
            undo.enter_context(
                patch.object(trainer, "_push_from_checkpoint", lambda at: errors or push(at))
            )
            go_on(save)
        if errors:
            raise errors[0]

    @contextmanager
    def _with_room(self, more: int | None) -> Iterator[None]:
        """In the rotation, an extra save takes the place of none of the script's."""
        args, save_model = self._args, self._trainer.save_model

        def save_and_widen(*arguments: Any, **named: Any) -> None:
            try:
                save_model(*arguments, **named)  # It pickles the arguments.
            finally:
                args.save_total_limit = limit and (None if more is None else limit + more)

        limit = args.save_total_limit
        with patch.object(self._trainer, "save_model", save_and_widen):
            try:
                yield
            finally:
                args.save_total_limit = limit

    def _earlier_extras(self) -> list[Path]:
        """Those of this task's earlier attempts, up to the step that it resumes from."""
        folders, step = (
            Path(self._args.output_dir).glob("checkpoint-*"),
            self._trainer.state.global_step,
        )
        steps = {f: int(n) for f in folders if (n := f.name.partition("-")[2]).isdecimal()}
        own = {folder: read_own(folder, self._args) for folder in steps if steps[folder] <= step}
        extras = (f for f in own if own[f].get("extra") == os.environ[KEY_VARIABLE])
        return sorted((f for f in extras if not own[f].get("finished")), key=steps.__getitem__)
