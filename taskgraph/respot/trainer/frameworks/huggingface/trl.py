"""What TRL's Trainers hold, and leave out of their checkpoints."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from respot.trainer.digests import digest, local
from respot.trainer.frameworks.witness import Witness
from respot.trainer.randomness import State


def counts(trainer: Any) -> State:
    """They count tokens, and gather metrics of their own between two logs."""
    if not _is_trls(trainer):
        return {}
    gathered = getattr(trainer, "_metrics", {}).get("train", {})
    plain = {k: v for k, v in gathered.items() if all(isinstance(x, int | float) for x in v)}
    found = {"metrics": plain, "tokens": getattr(trainer, "_total_train_tokens", 0)}
    return {name: value for name, value in found.items() if value}


def save(trainer: Any, folder: Path) -> None:
    """Rollouts that are trained on again, and a reference model that follows the policy."""
    if _is_trls(trainer) and (rollouts := getattr(trainer, "_buffered_inputs", None)) is not None:
        torch.save((trainer._step, rollouts), _rollouts_file(trainer, folder))
    file = _reference_file(trainer, folder)
    if file and (file.stem[-1].isdecimal() or trainer.args.should_save):
        torch.save([local(tensor).detach() for tensor in trainer.ref_model.parameters()], file)


def restore(trainer: Any, folder: Path, own: State) -> None:
    if "tokens" in own:
        trainer._total_train_tokens = own["tokens"]
    if "metrics" in own:
        trainer._metrics["train"].update(own["metrics"])
    if (rollouts := _rollouts_file(trainer, folder)).exists():  # They may hold pictures.
        loaded = torch.load(rollouts, trainer.args.device, weights_only=False)
        trainer._step, trainer._buffered_inputs = loaded
    if (file := _reference_file(trainer, folder)) and file.exists():
        pairs = zip(trainer.ref_model.parameters(), torch.load(file, "cpu", mmap=True), strict=True)
        for tensor, saved in pairs:
            if (
                share := local(tensor.detach() if hasattr(tensor, "to_local") else tensor)
            ).shape == saved.shape:
                share.data.copy_(saved)


def witness(trainer: Any) -> Witness:
    found = {}
    if _is_trls(trainer) and getattr(trainer, "ref_model", None):
        found["reference model"] = digest(list(trainer.ref_model.parameters()))
    if _is_trls(trainer) and hasattr(trainer, "_buffered_inputs"):
        found["store of rollouts"] = digest(trainer._buffered_inputs)
    return found


def _is_trls(trainer: Any) -> bool:
    return any(kind.__module__.startswith("trl.") for kind in type(trainer).__mro__)


def _rollouts_file(trainer: Any, folder: Path) -> Path:
    return folder / f"respot-rollouts-{trainer.args.process_index}.pt"


def _reference_file(trainer: Any, folder: Path) -> Path | None:
    """Each rank has its own, if it holds only a share."""
    if not (getattr(trainer.args, "sync_ref_model", False) and getattr(trainer, "ref_model", None)):
        return None
    is_spread = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    return folder / f"respot-reference{f'-{trainer.args.process_index}' * is_spread}.pt"
