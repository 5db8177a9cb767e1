"""The frameworks that respot hooks unasked, if their version fits.

Each is a file or a folder here, written against `client.py`, and a row here.
"""

from __future__ import annotations

import importlib
import re
import sys
from types import ModuleType
from typing import Any, NamedTuple

from respot.trainer import channel

WATCHING = "so respot only watches the folder. A notice will lose the steps since the last save"
Version = tuple[int, int]


class Framework(NamedTuple):
    module: str  # It has the trainer.
    oldest: Version  # that is hooked
    tested: Version  # the oldest that resumes exactly
    too_new: Version
    file: str = ""  # Its `hook` is called with the module, once that is imported.
    factory: str = ""  # or else a function here, which the module's entry point calls
    has_buckets: bool = False  # The hook can follow saves to a bucket.


FRAMEWORKS = {  # by package
    "transformers": Framework("transformers.trainer", (4, 41), (4, 57), (6, 0), "huggingface.hook"),
    "lightning": Framework("lightning.pytorch", (2, 2), (2, 2), (3, 0), factory="for_lightning"),
    "pytorch_lightning": Framework(
        "pytorch_lightning", (2, 2), (2, 2), (3, 0), factory="for_pytorch_lightning"
    ),
    "keras": Framework("keras", (3, 16), (3, 16), (4, 0), "keras.hook"),
    "orbax.checkpoint": Framework(
        "orbax.checkpoint", (0, 12), (0, 12), (0, 13), "orbax", has_buckets=True
    ),
}


def after_import(module: ModuleType) -> None:
    package = next(name for name, row in FRAMEWORKS.items() if row.module == module.__name__)
    if (FRAMEWORKS[package].has_buckets or not channel.checkpoint_address()) and _fits(package):
        try:
            importlib.import_module(f"{__package__}.{FRAMEWORKS[package].file}").hook(module)
        except Exception:
            _say_unfit(package)


def for_lightning(package: str = "lightning", kind: str = "_ForLightning") -> list[Any]:
    return [getattr(importlib.import_module("respot.lightning"), kind)()] if _fits(package) else []


def for_pytorch_lightning() -> list[Any]:
    return for_lightning("pytorch_lightning", "_ForPytorchLightning")


def variables(hook: bool) -> dict[str, str]:
    """Tells sitecustomize what to call after which import. `wandb.init` is always wrapped."""
    words = (f"{r.module}:{__name__}:after_import" for r in FRAMEWORKS.values() if hook and r.file)
    return {channel.HOOK_VARIABLE: " ".join(["wandb:respot.trainer.wandb.init:wrap_init", *words])}


def entry_points() -> str:
    """The text of an `entry_points.txt`."""
    return "".join(
        f"[{row.module}.callbacks_factory]\nrespot = {__name__}:{row.factory}\n"
        for row in FRAMEWORKS.values()
        if row.factory
    )


def is_tested(package: str) -> bool:
    row = FRAMEWORKS[package]
    return row.tested <= numbers_of(package) < row.too_new


def warn_if_untested(package: str) -> None:
    if not is_tested(package):
        tested = ".".join(map(str, FRAMEWORKS[package].tested))
        channel.warn(
            f"respot is not tested with {package} {_version(package)}. A resume needs "
            f"`resume_args` and may differ from an undisturbed run. It is exact from {tested}"
        )


def _fits(package: str) -> bool:
    row = FRAMEWORKS[package]
    if not (fits := row.oldest <= numbers_of(package) < row.too_new):
        _say_unfit(package)
    return fits


def _say_unfit(package: str) -> None:
    channel.warn(f"the hook does not fit {package} {_version(package)}, {WATCHING}")


def _version(package: str) -> str:
    return str(getattr(sys.modules[package], "__version__", "?"))


def numbers_of(package: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", _version(package))[:2]))
