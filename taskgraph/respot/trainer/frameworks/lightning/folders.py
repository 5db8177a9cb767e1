"""A ModelCheckpoint forgets its top k when its folder has another path than at the save."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from respot.trainer.frameworks.client import CallbackClient
from respot.trainer.randomness import State

_PATHS = ("best_model_path", "kth_best_model_path", "last_model_path")


def folders_of(trainer: Any, client: CallbackClient) -> dict[str, str]:
    """By callback, those that lie in the checkpoint folder."""
    paths = {c.state_key: getattr(c, "dirpath", None) for c in trainer.checkpoint_callbacks}
    names = {key: path and client.name_of(Path(path)) for key, path in paths.items()}
    return {key: name for key, name in names.items() if name}


def saves_of(trainer: Any) -> dict[str, list[Path]]:
    """The script's own checkpoints, for `CallbackClient.saved`."""
    named, earlier = [], list[Path]()
    for callback in trainer.checkpoint_callbacks:
        named += [getattr(callback, key, "") for key in ("best_model_path", "last_model_path")]
        # With a fixed name, it numbers each file by those that it finds.
        if getattr(callback, "dirpath", None) and "{" in (getattr(callback, "filename", "") or "{"):
            earlier += Path(callback.dirpath).glob("*.ckpt")
    return {"named": [Path(path) for path in named if path], "earlier": earlier}


def keep_top(trainer: Any, client: CallbackClient, checkpoint: State) -> None:
    """Have each callback's files in its present folder, and its state say so."""
    moves: list[tuple[Path, Path]] = []
    for callback in trainer.checkpoint_callbacks:
        state = checkpoint.get("callbacks", {}).get(callback.state_key, {})
        if not (saved := state.get("dirpath")) or not getattr(callback, "dirpath", None):
            continue
        name = client.stage.paths.get(callback.state_key) or client.name_of(Path(saved))
        restored = os.path.realpath(client.folder / name) if name else saved
        # The default folder has a new `version_N` on each start.
        if _unversioned(restored) == _unversioned(os.path.realpath(callback.dirpath)):
            callback.dirpath = restored
        if name and client.name_of(Path(callback.dirpath)):
            files = _move_state(state, saved, callback.dirpath)
            if os.path.realpath(callback.dirpath) != restored:
                moves += [(Path(restored, file), Path(callback.dirpath, file)) for file in files]
    client.stage.paths = folders_of(trainer, client)
    if moves:
        with client.rearranging():  # The ranks take turns, and the first does it all.
            for old, new in moves:
                new.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    shutil.move(old, new)


def _move_state(state: State, old: str, new: str) -> set[str]:
    """Returns the files that it names, from their folder."""
    files = set()

    def moved(path: str) -> str:
        if not path or not Path(path).is_relative_to(old):
            return path
        files.add(file := os.path.relpath(path, old))
        return os.path.join(new, file)

    state |= {key: moved(state[key]) for key in _PATHS if key in state} | {"dirpath": new}
    state["best_k_models"] = {moved(p): v for p, v in state.get("best_k_models", {}).items()}
    return files


def _unversioned(path: object) -> str:
    return re.sub(r"version_\d+", "", str(path))
