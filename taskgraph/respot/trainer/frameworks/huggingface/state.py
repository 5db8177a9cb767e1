"""What a Trainer's checkpoint lacks for an exact resume, and what it must not lose."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from respot.trainer.channel import STAGE_COPIES, warn
from respot.trainer.frameworks.client import CallbackClient
from respot.trainer.frameworks.stages import options_in
from respot.trainer.randomness import State

STATE_FILE = "trainer_state.json"
_NO_OPTION = re.compile(
    r"^(_|do_|use_|hub_|ddp_|dataloader_|dataset_|vllm_)|(eval|sav|log)(?!it)|rank|dir|name|resume"
    r"|report|token$|tqdm|[fb][pf]16|tf32|compile|checkpointing|project"
)
_OPTIMIZERS = ("optimizer*", "*-optimizer.pt", "global_step*")


def from_callers(name: str, having: str = "") -> Any:
    """The nearest local variable of that name. Callbacks are told neither Trainer nor loss."""
    frame: Any = sys._getframe(1)
    while frame and not hasattr(frame.f_locals.get(name), having):
        frame = frame.f_back
    return frame.f_locals[name] if frame else None


def options_of(trainer: Any) -> dict[str, str]:
    """What a search may draw. The rest may follow from the machine, or changes no weight."""
    given = {n: v for n, v in vars(trainer.args).items() if not _NO_OPTION.search(n)}
    config = getattr(getattr(trainer.model, "config", None), "__dict__", {})
    return options_in({f"config.{n}": v for n, v in config.items() if type(v) is float} | given)


def read_own(folder: Path, args: Any) -> State:
    with suppress(OSError, ValueError):  # It may have been saved without the callback.
        return dict(json.loads(_own_file(folder, args).read_text()))
    return {}


def write_own(folder: Path, args: Any, own: State) -> None:
    folder.mkdir(exist_ok=True)
    _own_file(folder, args).write_text(json.dumps(own))


def losses(trainer: Any) -> State:
    """Those since the last log, and their sum before it."""
    return {
        "loss": _unlogged(trainer).item(),
        "logged": trainer._globalstep_last_logged,
        "total": trainer._total_loss_scalar,
        "since": getattr(trainer, "_initial_global_step", 0),
    }


def restore_losses(trainer: Any, own: State) -> None:
    if "loss" in own:
        _unlogged(trainer).add_(own["loss"])
        trainer._globalstep_last_logged = own["logged"]
    if "total" in own:
        trainer._total_loss_scalar, trainer._initial_global_step = own["total"], own["since"]


def restore_callbacks(trainer: Any) -> None:
    """Such as early stopping's count. Their settings stay the script's, and so do the objects."""
    for name, saved in (getattr(trainer.state, "stateful_callbacks", None) or {}).items():
        alike = [c for c in trainer.callback_handler.callbacks if type(c).__name__ == name]
        states = saved[-len(alike) :] if isinstance(saved, list) else [saved]
        for callback, state in zip(alike, states, strict=False):
            for attribute, value in state.get("attributes", {}).items():
                setattr(callback, attribute, value)


def restore_best(trainer: Any, client: CallbackClient) -> None:
    """The state has it by a path, and the folder may have moved since."""
    if (name := client.stage.paths.get("best")) and (best := client.folder / name).exists():
        usual = os.path.join(trainer.args.output_dir, best.name)  # Rotation compares the text.
        is_usual = client.name_of(Path(usual)) == name
        trainer.state.best_model_checkpoint = usual if is_usual else str(best)


def say_what_it_lacks(trainer: Any, folder: Path) -> None:
    kind = type(trainer).__name__
    if not (folder / STATE_FILE).exists():
        warn(
            f"{kind} saves no {STATE_FILE}, so it cannot resume and an interruption starts it "
            "over. Have its `_save_checkpoint` call that of Trainer"
        )
    elif not trainer.args.save_only_model and not any(any(folder.glob(p)) for p in _OPTIMIZERS):
        warn(f"{kind} saves no optimizer state, so a resume will differ")


def copy_aside(client: CallbackClient, number: int, name: str, is_writer: bool) -> str:
    """Copy a stage's checkpoint to where no Trainer deletes it or saves over it."""
    source, copy = client.folder / name, f"{STAGE_COPIES}{number}/{os.path.basename(name)}"
    if is_writer and source.exists():
        shutil.copytree(source, client.folder / copy, dirs_exist_ok=True)
    return copy


def _own_file(folder: Path, args: Any) -> Path:
    return folder / f"respot-{args.process_index}.json"


def _unlogged(trainer: Any) -> Any:
    return trainer._tr_loss if hasattr(trainer, "_tr_loss") else from_callers("tr_loss", "item")
