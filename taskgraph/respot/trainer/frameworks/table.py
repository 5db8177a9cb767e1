"""Adds respot's callback to a Trainer that the script makes, if the framework's version fits."""

from __future__ import annotations

import importlib
import re
import sys
from types import ModuleType
from typing import Any

from respot.trainer.frameworks.client import warn

_FITTING = {"transformers": ((4, 41), (6, 0)), "lightning": ((2, 2), (3, 0))}


def hook_transformers(trainer: ModuleType) -> None:
    """Nothing public adds a callback to every Trainer."""
    defaults = getattr(trainer, "DEFAULT_CALLBACKS", None)
    if _fits("transformers", "transformers", isinstance(defaults, list)) and defaults is not None:
        defaults.append(importlib.import_module("respot.huggingface").Callback)


def for_lightning() -> list[Any]:
    return _lightning_callbacks("lightning", "_ForLightning")


def for_pytorch_lightning() -> list[Any]:
    return _lightning_callbacks("pytorch_lightning", "_ForPytorchLightning")


def _lightning_callbacks(package: str, kind: str) -> list[Any]:
    fits = _fits("lightning", package, True)
    return [getattr(importlib.import_module("respot.lightning"), kind)()] if fits else []


def _fits(framework: str, package: str, looks_right: bool) -> bool:
    version = str(getattr(sys.modules[package], "__version__", "?"))
    oldest, too_new = _FITTING[framework]
    if looks_right and oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < too_new:
        return True
    warn(
        f"the hook does not fit {package} {version}, so respot only watches the folder. "
        "A notice will lose the steps since the last save"
    )
    return False
