"""The hook on PyTorch's optimizers. A thread that takes a step again has ended its save.

A step goes on at once, unless this thread has written much since the last one or the entrypoint
has seen a save. Then it waits until the entrypoint has noted the folders as they are.
"""

from __future__ import annotations

import functools
import mmap
import os
import threading
from typing import Any

from respot.trainer import channel
from respot.trainer.channel import Message

# Bytes between two steps that may be a save: as many as the model has parameters, within these.
_LEAST, _MOST = 512, 64 << 10
_watches: dict[int, _Watch | None] = {}  # by thread
_tracers: list[Any] = []


def hook(module: Any) -> None:
    """For `torch.optim.optimizer`."""
    plain = module.Optimizer.__init__

    @functools.wraps(plain)
    def make(*arguments: Any, **named: Any) -> None:
        plain(*arguments, **named)
        _register(module)

    module.Optimizer.__init__ = make


@functools.cache
def _register(module: Any) -> None:
    """Not before the first optimizer is made, as that imports the compiler."""
    import torch

    def before_step(optimizer: Any, *_: object) -> None:
        # A compiled step must fit one graph, unless it breaks it anyway, as PyTorch's own do.
        if not torch.compiler.is_compiling():
            _step(optimizer)
        elif type(optimizer).__module__.startswith("torch.optim."):
            outside_the_graph(optimizer)

    if hasattr(getattr(torch, "compiler", None), "is_compiling"):  # since PyTorch 2.3
        outside_the_graph = torch.compiler.disable(_step)
        os.register_at_fork(after_in_child=_watches.clear)
        module.register_optimizer_step_pre_hook(before_step)
        if channel.DRILL_VARIABLE in os.environ:
            from respot.trainer.frameworks.traced import Tracer

            _tracers.append(Tracer())


def _step(optimizer: Any) -> None:
    if (thread := threading.get_ident()) not in _watches:
        try:
            ends = channel.open_ends()
            _watches[thread] = _Watch(optimizer, ends) if ends else None
        except OSError:  # The system does not count what a thread writes.
            _watches[thread] = None
    if watch := _watches[thread]:
        try:
            watch.step()
        except OSError:  # This thread has the number of one that has ended.
            del _watches[thread]
    for tracer in _tracers:
        tracer.step(optimizer)


class _Watch:
    def __init__(self, optimizer: Any, ends: channel.Ends) -> None:
        self._io = open("/proc/thread-self/io", "rb", buffering=0)  # noqa: SIM115
        self._answers = mmap.mmap(ends.read, 0, access=mmap.ACCESS_READ)
        tensors = (tensor for group in optimizer.param_groups for tensor in group["params"])
        self._size = min(sum(tensor.numel() for tensor in tensors), _MOST)
        self._least = max(_LEAST, self._size)
        self._count, self._written, self._seen = 0, 0, -1  # So the first step is told of.

    def step(self) -> None:
        written, self._count = self._read(), self._count + 1
        wrote, self._written = written - self._written, written
        if wrote < self._least and self._answers[channel.SAVES_SEEN] == self._seen:
            return
        fields = {"count": self._count, "wrote": wrote, "size": self._size}
        channel.announce(Message.OPTIMIZER, pid=os.getpid(), **fields)
        if self._answers[channel.SAVES_SEEN] == self._seen:
            self._least *= 2  # It was no save, and the script may write that at every step.
        self._seen, self._written = self._answers[channel.SAVES_SEEN], self._read()

    def _read(self) -> int:
        """The bytes that this thread has written, to any file."""
        return int(os.pread(self._io.fileno(), 64, 0).split(None, 4)[3])
