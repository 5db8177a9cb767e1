"""What no `state_dict` has: gradients that are being added up, which parameters train, and how
the optimizers were built."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from respot.trainer.frameworks import witness
from respot.trainer.frameworks.client import differs
from respot.trainer.frameworks.new_settings import Built
from respot.trainer.frameworks.torch_state import Flags, unwrapped
from respot.trainer.randomness import State
from respot.trainer.stated.arrays import bare, is_sharded


class Training:
    def __init__(self, anchors: Mapping[str, Any]) -> None:
        self._modules = {p: bare(v) for p, v in anchors.items() if isinstance(v, torch.nn.Module)}
        self._tensors = {
            p: v for p, v in anchors.items() if isinstance(v, torch.Tensor) and v.requires_grad
        }
        own = (unwrapped(v) for v in anchors.values() if hasattr(v, "param_groups"))
        self._optimizers = [*dict.fromkeys(v for v in own if isinstance(v, torch.optim.Optimizer))]
        inner = (getattr(value, "scheduler", value) for value in anchors.values())
        schedulers = [v for v in inner if isinstance(v, torch.optim.lr_scheduler.LRScheduler)]
        self._built, self._count = Built(self, self._optimizers, schedulers), len(schedulers)
        self._flags = {path: Flags(one, with_modules=True) for path, one in self._modules.items()}
        self._spent: dict[
            int, object
        ] = {}  # by optimizer, its gradients as its last step left them
        self.steps = 0
        self._accelerators = _accelerators(anchors.values())
        for optimizer in self._optimizers:
            handle = optimizer.register_step_post_hook(_noting(weakref.ref(self)))
            weakref.finalize(self, handle.remove)

    @property
    def is_sharded(self) -> bool:
        groups = (one.param_groups[0]["params"] for one in self._optimizers)
        return any(is_sharded(tensor) for group in groups for tensor in group[:1])

    def parts(self) -> Iterator[tuple[str, Any]]:
        for path, module in self._modules.items():
            named = (*module.named_modules(), *module.named_parameters(), *module.named_buffers())
            yield from ((f"{path}:{name}", part) for name, part in named)

    def named_parameters(self) -> Iterator[tuple[str, Any]]:
        for path, module in self._modules.items():
            yield from module.named_parameters(path)
        yield from self._tensors.items()

    def witness(self) -> dict[str, str]:
        return witness.of_settings([p for _, p in self.named_parameters()], self._optimizers)

    def saved(self) -> State:
        spent = (one for one in self._optimizers if self._spent.get(id(one)) == _marks(one))
        needless = {id(p) for one in spent for group in one.param_groups for p in group["params"]}
        own = ((name, p.grad) for name, p in self.named_parameters() if id(p) not in needless)
        return {
            "gradients": {name: gradient for name, gradient in own if gradient is not None},
            "flags": {path: flags.saved() for path, flags in self._flags.items()},
            "built": self._built.saved(),
            "accelerators": [
                (a.step, a.scaler and a.scaler.state_dict()) for a in self._accelerators
            ],
        }

    def make_room(self) -> None:
        for optimizer in self._optimizers:
            optimizer.state.clear()

    def expect(self, saved: State) -> None:
        self._built.expect(saved["built"])

    def finish(self, saved: State) -> None:
        for change in self._built.win([0] * self._count):
            differs(*change, is_asked=True)
        for one, (step, scaler) in zip(self._accelerators, saved["accelerators"], strict=False):
            one.step = step
            if scaler and one.scaler:
                one.scaler.load_state_dict(scaler)
        for path, flags in self._flags.items():
            flags.restore(saved["flags"].get(path, {}))
        for name, parameter in self.named_parameters():
            parameter.grad = saved["gradients"].get(name)

    def note_step(self, optimizer: Any) -> None:
        self._spent[id(optimizer)], self.steps = _marks(optimizer), self.steps + 1


def _accelerators(stated: Iterable[Any]) -> list[Any]:
    """They count the accumulation and hold the scaler. What they prepare does not name them."""
    own = [one for one in stated if type(one).__name__ == "AcceleratedOptimizer"]
    kind = sys.modules["accelerate"].Accelerator if own else None
    found = (one for one in gc.get_objects() if issubclass(type(one), kind)) if kind else ()
    return [one for one in found if any(optimizer in own for optimizer in one._optimizers)]


def _noting(training: weakref.ref[Training]) -> Any:
    def note(optimizer: Any, *_: object) -> None:
        if not torch.compiler.is_compiling() and (own := training()):
            own.note_step(optimizer)

    return note


def _marks(optimizer: Any) -> object:
    """A backward pass changes these, of a gradient at each end of each group."""
    groups = (group["params"] for group in optimizer.param_groups)
    ends = (own for group in groups for own in (group, reversed(group)))
    found = (next((p.grad for p in own if p.grad is not None), None) for own in ends)
    return [_Mark(one) for one in found if one is not None]


class _Mark:
    def __init__(self, gradient: Any) -> None:
        self._gradient, self._version = weakref.ref(gradient), gradient._version

    def __eq__(self, other: Any) -> bool:
        return self._gradient() is other._gradient() and self._version == other._version
