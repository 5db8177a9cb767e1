"""In a drill, any PyTorch script gives a witness at each optimizer step."""

from __future__ import annotations

import marshal
import os
import zlib
from contextlib import suppress
from typing import Any

import torch

from respot.trainer import channel, ranks
from respot.trainer.channel import Message
from respot.trainer.digests import digest
from respot.trainer.frameworks import witness
from respot.trainer.randomness import random_state

_OF_A_BATCH = 512  # values


class Tracer:
    """A step's batch is what the model was last called with."""

    def __init__(self) -> None:
        self._depth, self._batch = 0, None
        self._is_open = False  # The model's call has yet to show its batch.
        torch.nn.modules.module.register_module_forward_pre_hook(self._enter)
        torch.nn.modules.module.register_module_forward_hook(self._leave, always_call=True)

    def step(self, optimizer: Any) -> None:
        if ranks.is_lead(os.environ, "first"):
            values = witness.of_state(None, [optimizer])
            with suppress(Exception):  # such as a sparse one
                values["next batch"] = digest(self._batch, _OF_A_BATCH)
            for name, state in random_state().items():  # One that is unused need not be seeded.
                data = marshal.dumps(state.tolist() if torch.is_tensor(state) else state, 2)
                values[f"random state of {name}"] = f"{zlib.crc32(data):08x}"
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
