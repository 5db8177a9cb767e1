"""The frameworks whose Trainers get respot's callback unasked, if their version fits."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from respot.trainer import channel


class Framework(NamedTuple):
    module: str  # It has the Trainer.
    versions: tuple[tuple[int, int], tuple[int, int]]  # the oldest that fits, and the first too new
    hook: Callable[..., object]  # a function of this file
    entry_point: str = ""  # the group in `module` that calls the hook. Else its import does.


def hook_transformers(trainer: ModuleType) -> None:
    """Nothing public adds a callback to every Trainer."""
    defaults: Any = getattr(trainer, "DEFAULT_CALLBACKS", None)
    if _fits("transformers", isinstance(defaults, list)):
        defaults.append(importlib.import_module("respot.huggingface").Callback)


def for_lightning(package: str = "lightning", kind: str = "_ForLightning") -> list[Any]:
    return [getattr(importlib.import_module("respot.lightning"), kind)()] if _fits(package) else []


def for_pytorch_lightning() -> list[Any]:
    return for_lightning("pytorch_lightning", "_ForPytorchLightning")


_LIGHTNING_2 = ((2, 2), (3, 0))
FRAMEWORKS = {  # by package
    "transformers": Framework("transformers.trainer", ((4, 41), (6, 0)), hook_transformers),
    "lightning": Framework("lightning.pytorch", _LIGHTNING_2, for_lightning, "callbacks_factory"),
    "pytorch_lightning": Framework(
        "pytorch_lightning", _LIGHTNING_2, for_pytorch_lightning, "callbacks_factory"
    ),
}


def variables(hook: bool) -> dict[str, str]:
    """Tells sitecustomize what to call after which import. `wandb.init` is always wrapped."""
    rows = (row for row in FRAMEWORKS.values() if hook and not row.entry_point)
    words = (f"{row.module}:{__name__}:{row.hook.__name__}" for row in rows)
    return {channel.HOOK_VARIABLE: " ".join(["wandb:respot.trainer.wandb_init:wrap_init", *words])}


def entry_points() -> str:
    """The text of an `entry_points.txt`."""
    return "".join(
        f"[{row.module}.{row.entry_point}]\nrespot = {__name__}:{row.hook.__name__}\n"
        for row in FRAMEWORKS.values()
        if row.entry_point
    )


def _fits(package: str, looks_right: bool = True) -> bool:
    version = str(getattr(sys.modules[package], "__version__", "?"))
    oldest, too_new = FRAMEWORKS[package].versions
    if looks_right and oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < too_new:
        return True
    channel.warn(
        f"the hook does not fit {package} {version}, so respot only watches the folder. "
        "A notice will lose the steps since the last save"
    )
    return False
