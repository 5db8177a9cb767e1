"""Limits on what a user's template may cost. Jinja's sandbox guards only Python's internals."""

from __future__ import annotations

import resource
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

EACH_SECONDS, ALL_SECONDS, MEMORY = 3, 300, 2 << 30
OUT_OF_MEMORY = f"this takes over {MEMORY >> 30} GiB of memory to render"
_TICK = 0.5


class OverBudget(BaseException):
    """Not an Exception, which Jinja would swallow while it folds constants."""


class _Clock:
    def __init__(self) -> None:
        self.depth = 0  # of templates being rendered
        self.ticks = 0  # in this one
        self.all_ticks = 0

    def tick(self, number: int, frame: object) -> None:
        if self.depth:
            self.ticks, self.all_ticks = self.ticks + 1, self.all_ticks + 1
            if self.ticks * _TICK > EACH_SECONDS:
                raise OverBudget(f"this template takes over {EACH_SECONDS} s to render")
            if self.all_ticks * _TICK > ALL_SECONDS:
                raise OverBudget(f"the templates take over {ALL_SECONDS} s to render")

    def __enter__(self) -> None:
        self.depth, self.ticks = self.depth + 1, 0

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


one_template = _Clock()


@contextmanager
def bounded() -> Iterator[None]:
    """Within it, `with one_template` may raise OverBudget, and an allocation MemoryError."""
    is_bounded = signal.getitimer(signal.ITIMER_VIRTUAL)[1]
    if is_bounded or threading.current_thread() is not threading.main_thread():
        yield
        return
    memory = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGVTALRM, one_template.tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK, _TICK)
    # Only Linux says how much is in use. Elsewhere only time is limited.
    with suppress(OSError, ValueError), open("/proc/self/statm") as pages:
        used = int(pages.read().split()[5]) * resource.getpagesize()
        if memory[0] == resource.RLIM_INFINITY or memory[0] > used + MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY, memory[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, memory)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
