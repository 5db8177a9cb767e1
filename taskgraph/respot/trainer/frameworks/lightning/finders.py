"""The finders of a learning rate and of a batch size train a little. A resume has their result."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from respot.trainer.randomness import State


def found(trainer: Any) -> list[State]:
    parsing, results = _module(trainer, "utilities.parsing"), []
    for finder, _, names in _finders(trainer):
        module = trainer.lightning_module
        own = (name for name in names if parsing.lightning_hasattr(module, name))
        values = {name: parsing.lightning_getattr(module, name) for name in own}
        curve = getattr(finder, "optimal_lr", None)
        size = getattr(finder, "optimal_batch_size", None)
        results.append({"values": values, "curve": curve and dict(vars(curve)), "size": size})
    return results


def skip(trainer: Any, results: list[State], undo: ExitStack) -> None:
    """Until `undo`, each only sets what it had found."""
    for place, (finder, method, _) in enumerate(_finders(trainer)):
        result = results[place] if place < len(results) else {}
        undo.enter_context(
            patch.object(finder, method, lambda *_, f=finder, r=result: _set(trainer, f, r))
        )


def _set(trainer: Any, finder: Any, result: State) -> None:
    for name, value in result.get("values", {}).items():
        _module(trainer, "utilities.parsing").lightning_setattr(
            trainer.lightning_module, name, value
        )
    if result.get("curve"):
        finder.optimal_lr = object.__new__(_module(trainer, "tuner.lr_finder")._LRFinder)
        vars(finder.optimal_lr).update(result["curve"])
    if result.get("size"):
        finder.optimal_batch_size = result["size"]


def _finders(trainer: Any) -> Iterator[tuple[Any, str, list[str]]]:
    """Each with its method, and the names that it may set."""
    kinds = _module(trainer, "callbacks")
    for one in trainer.callbacks:
        if isinstance(one, kinds.LearningRateFinder):
            yield one, "lr_find", [one._attr_name] if one._attr_name else ["lr", "learning_rate"]
        elif isinstance(one, kinds.BatchSizeFinder):
            yield one, "scale_batch_size", [one._batch_arg_name]


def _module(trainer: Any, name: str) -> Any:
    return importlib.import_module(
        f"{type(trainer.fit_loop).__module__.partition('.loops')[0]}.{name}"
    )
