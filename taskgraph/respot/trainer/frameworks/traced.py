"""In a drill, any PyTorch script gives a witness at each optimizer step."""

from __future__ import annotations

import os
from typing import Any

import torch

from respot.trainer import channel, ranks
from respot.trainer.channel import Message
from respot.trainer.frameworks import witness
from respot.trainer.frameworks.torch_state import random_state


class Tracer:
    """A step's batch is what the model was last called with."""

    def __init__(self) -> None:
        self._depth, self._batch = 0, None
        self._is_open = False  # The model's call has yet to show its batch.
        torch.nn.modules.module.register_module_forward_pre_hook(self._enter)
        torch.nn.modules.module.register_module_forward_hook(self._leave, always_call=True)

    def step(self, optimizer: Any) -> None:
        if ranks.is_lead(os.environ, "first"):
            values = witness.of_state(None, [optimizer]) | witness.of_update(self._batch)
            del values["random state"]  # One that is not drawn from need not be seeded.
            for name, state in random_state().items():
                values[f"random state of {name}"] = witness.digest(state, 1 << 16)
            channel.send(Message.TRACED, values=values)

    def _enter(self, module: Any, arguments: Any) -> None:
        if torch.compiler.is_compiling():
            return
        if not self._depth:
            self._is_open = torch.is_grad_enabled() and next(module.parameters(), None) is not None
        self._depth += 1
        if self._is_open and arguments:  # A hook is not told the named ones.
            self._batch, self._is_open = arguments[0], False

    def _leave(self, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._depth = max(0, self._depth - 1)
