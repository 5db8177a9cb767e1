"""Loading an optimizer or a schedule brings back its old settings. The script's new ones win.

They are compared as the script has built them, so what the training did to them is no change.
"""

from __future__ import annotations

import copy
import functools
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from respot.trainer.frameworks.torch_state import unwrapped
from respot.trainer.randomness import State

Change = tuple[str, str, str]  # what, before and now
_RATE, _KIND, _GROUPS = "learning rate", "optimizer", "grouping of the parameters"
_NO_SETTINGS = {"params", "param_names", "lr", "foreach", "fused", "capturable", "differentiable"}
_PROGRESS = {"last_epoch", "best", "num_bad_epochs", "cooldown_counter"}
_OF_THE_RATE = {"base_lrs", "verbose"}
_SAME_MOMENTS = {"Adam", "AdamW"}
_PROBES = (0, 1, 10, 100, 1000, 10_000, 100_000)  # steps, at which a schedule's function is asked


class Built:
    """Make it once the script has built them, and before anything is loaded."""

    def __init__(self, model: Any, optimizers: Sequence[Any], schedulers: Sequence[Any]) -> None:
        self._model, self._optimizers = model, list(map(unwrapped, optimizers))
        self._schedulers = [getattr(one, "scheduler", one) for one in schedulers if one]
        self._groups = [[dict(group) for group in one.param_groups] for one in self._optimizers]
        self._states = [copy.deepcopy(one.state_dict()) for one in self._schedulers]
        self._described: State = {
            "optimizers": list(map(self._of_optimizer, self._optimizers)),
            "schedules": list(map(_of_scheduler, self._schedulers)),
        }
        self._saved: State = {}
        self._loaded: dict[int, State] = {}  # by a scheduler's place

    def saved(self) -> State:
        """For a checkpoint, as JSON can hold it."""
        return self._described | {"names": list(map(self._names, self._optimizers))}

    def expect(self, saved: State | None) -> None:
        """Call it before the framework loads their states, which may no longer fit."""
        self._saved = saved or {}
        for place, optimizer in enumerate(self._optimizers[: len(self._saved.get("names", ()))]):
            if isinstance(optimizer, torch.optim.Optimizer):
                self._fit_once(optimizer, place)
        for place, scheduler in enumerate(self._schedulers if any(self._changes()) else ()):
            scheduler.load_state_dict = functools.partial(self._loaded.__setitem__, place)

    def win(self, turns: Sequence[int]) -> list[Change]:
        """Call it after that. `turns` has how often each scheduler would have stepped."""
        for scheduler in self._schedulers:
            vars(scheduler).pop("load_state_dict", None)
        if not (changes := list(self._changes())):
            return []
        pairs = zip(self._saved["optimizers"], self._described["optimizers"], strict=False)
        for place, (old, new) in enumerate(pairs):
            self._win_for(place, old, new, turns)
        self._saved = {}
        return changes

    def _changes(self) -> Iterator[Change]:
        for kind in self._described if self._saved else ():
            olds, news = self._saved[kind], self._described[kind]
            if kind == "schedules" and len(olds) != len(news):
                yield "number of schedules", str(len(olds)), str(len(news))
            for old, new in zip(olds, news, strict=False):
                yield from ((n, old[n], new[n]) for n in new if old.get(n, new[n]) != new[n])

    def _win_for(self, place: int, old: State, new: State, turns: Sequence[int]) -> None:
        optimizer, built = self._optimizers[place], self._groups[place]
        own = [n for n, s in enumerate(self._schedulers) if unwrapped(s.optimizer) is optimizer]
        is_fresh = any(old.get(name) != new.get(name) for name in (_KIND, _GROUPS))
        groups, rate = optimizer.param_groups, float(optimizer.param_groups[0]["lr"])
        is_replayed = any(not _follows_a_metric(self._schedulers[number]) for number in own)
        is_dropped = not own and len(self._saved["schedules"]) > len(self._schedulers)
        rates = _split(old[_RATE], len(built))
        for group, first, before in zip(groups, built, rates, strict=False):
            for key in first.keys() - _NO_SETTINGS:
                if is_replayed or old.get(key) != new.get(key):
                    group[key] = first[key]
            # What the training has made of the rate stays, as a share of it.
            share = (
                1 if is_replayed or is_fresh or is_dropped or not before else group["lr"] / before
            )
            group["lr"] = first["lr"] * share
        added, groups[len(built) :] = groups[len(built) :], []
        for number in own:
            self._catch_up(number, turns[number])
        for group in added:  # by the training, as when it thaws a layer
            group["lr"] *= float(groups[0]["lr"]) / rate if rate else 1
        groups += added

    def _catch_up(self, number: int, turns: int) -> None:
        scheduler, first = self._schedulers[number], self._states[number]
        loaded = self._loaded.get(number, {})
        if _follows_a_metric(scheduler):
            vars(scheduler).update({name: loaded[name] for name in _PROGRESS & loaded.keys()})
            return
        scheduler.load_state_dict(copy.deepcopy(first))
        if "last_epoch" in loaded:
            turns = loaded["last_epoch"] - first.get("last_epoch", 0)
        if turns and type(scheduler) is torch.optim.lr_scheduler.LambdaLR:  # It needs no past.
            scheduler.last_epoch, turns = scheduler.last_epoch + turns - 1, 1
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of steps with no optimizer step between them
            for _ in range(turns):
                scheduler.step()

    def _fit_once(self, optimizer: Any, place: int) -> None:
        old, new = self._saved["optimizers"][place], self._described["optimizers"][place]
        names = self._saved["names"][place]

        def fit(_: Any, loaded: State) -> State | None:
            handle.remove()
            if (old[_KIND], old[_GROUPS]) == (new[_KIND], new[_GROUPS]):
                parameters = dict(self._model.named_parameters())
                for added in names[len(optimizer.param_groups) :]:  # by the training
                    optimizer.add_param_group({"params": [parameters[name] for name in added]})
                return None
            fits = old[_KIND] == new[_KIND] or {old[_KIND], new[_KIND]} <= _SAME_MOMENTS
            before = dict(_numbered(loaded, names)) if fits else {}
            own = optimizer.state_dict()
            found = ((n, before.get(name)) for name, n in _numbered(own, self._names(optimizer)))
            return dict(
                own, state={n: loaded["state"][o] for n, o in found if o in loaded["state"]}
            )

        if len(names) > len(optimizer.param_groups) or any(
            old[n] != new[n] for n in (_KIND, _GROUPS)
        ):
            handle = optimizer.register_load_state_dict_pre_hook(fit)

    def _names(self, optimizer: Any) -> list[list[str]]:
        known = {id(tensor): name for name, tensor in self._model.named_parameters()}
        return [[known.get(id(p), "") for p in group["params"]] for group in optimizer.param_groups]

    def _of_optimizer(self, optimizer: Any) -> dict[str, str]:
        groups = optimizer.param_groups
        keys = (key for key in groups[0] if key not in {*_NO_SETTINGS, "initial_lr"})
        own = {key: _joined([group.get(key) for group in groups]) for key in keys}
        rates = [float(group.get("initial_lr", group["lr"])) for group in groups]
        sizes = ", ".join(str(len(group["params"])) for group in groups)
        return {_KIND: type(optimizer).__name__, _GROUPS: sizes, _RATE: _joined(rates), **own}


def _numbered(state: State, names: Sequence[Sequence[str]]) -> Iterator[tuple[str, Any]]:
    for group, own in zip(state["param_groups"], names, strict=True):
        yield from (pair for pair in zip(own, group["params"], strict=True) if pair[0])


def _of_scheduler(scheduler: Any) -> dict[str, str]:
    found = {"schedule": type(scheduler).__name__}
    for name, value in vars(scheduler).items():
        if name in ("lr_lambdas", "_schedulers"):
            for place, inner in enumerate(value[:1] if name == "lr_lambdas" else value):
                own = _of_function(inner) if callable(inner) else _of_scheduler(inner)
                found |= {f"{key} {place or ''}".strip(): text for key, text in own.items()}
        elif name not in _PROGRESS | _OF_THE_RATE and (name[0] != "_" or name == "_milestones"):
            found[f"schedule's {name.strip('_')}"] = _text(value)
    return found


def _of_function(function: Any) -> dict[str, str]:
    if isinstance(function, functools.partial):  # as Hugging Face makes them
        own = {f"schedule's {name}": _text(value) for name, value in function.keywords.items()}
        return {"schedule's function": getattr(function.func, "__name__", ""), **own}
    values: dict[str, int] = {}
    for step in _PROBES if inspect.isfunction(function) else ():  # An object may count its calls.
        with suppress(Exception):
            values.setdefault(f"{function(step):.6g}", step)
    return {"schedule's function": ", ".join(f"{v} at step {n}" for v, n in values.items())}


def _follows_a_metric(scheduler: Any) -> bool:
    return "metrics" in inspect.signature(scheduler.step).parameters


def _joined(values: Sequence[Any]) -> str:
    texts = list(map(_text, values))
    return texts[0] if len(set(texts)) == 1 else "; ".join(texts)


def _split(rates: str, count: int) -> list[float]:
    found = list(map(float, rates.split("; ")))
    return (found * count)[:count]


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return _text(value.item()) if value.numel() == 1 else ""
    if isinstance(value, Mapping | list | tuple):
        return f"({', '.join(map(_text, value))})"
    is_plain = value is None or isinstance(value, int | float | str)
    return str(value) if is_plain else ""
