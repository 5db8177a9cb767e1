"""`respot.lightning.Callback()`: a Trainer saves at a notice and every `every`, and reports."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from respot.trainer.frameworks.lightning.callback import LightningCallback

__all__ = ["Callback"]

if TYPE_CHECKING:
    Callback = LightningCallback

# Lightning comes as two packages, and a Trainer takes only its own package's callbacks.
_PACKAGES = {"_ForLightning": "lightning.pytorch", "_ForPytorchLightning": "pytorch_lightning"}


def __getattr__(name: str) -> Any:
    if name == "Callback":
        loaded = [package for package in _PACKAGES.values() if package in sys.modules]
        packages = loaded or [next(filter(_is_installed, _PACKAGES.values()), "lightning.pytorch")]
    elif name in _PACKAGES:
        packages = [_PACKAGES[name]]
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    theirs = (importlib.import_module(package).Callback for package in packages)
    globals()[name] = made = type(name, (LightningCallback, *theirs), {"__module__": __name__})
    return made


def _is_installed(package: str) -> bool:
    from importlib.util import find_spec

    return find_spec(package.partition(".")[0]) is not None
