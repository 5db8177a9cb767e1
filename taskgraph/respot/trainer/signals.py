"""Living through a notice that is sent to every process at once, as Slurm and systemd send it.

No process can tell such a signal from any other. So it waits a moment for the notice flag, and
without one the signal does what it would have done.
"""

from __future__ import annotations

import _thread
import functools
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from respot.base.notice_signals import NOTICE_SIGNALS, is_caught
from respot.trainer import channel

_PATIENCE = 2.0


def _await_flag() -> int:
    """0 if the signal that has just come is no notice."""
    deadline, ends = time.monotonic() + _PATIENCE, channel.open_ends()
    while ends and not ends.notice[0] and time.monotonic() < deadline:
        time.sleep(0.01)
    return ends.notice[0] if ends else 0


class Shield:
    """A signal's handler, in front of the one that it had."""

    def __init__(self, behind: Any) -> None:
        self.behind = behind

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _await_flag() not in (0, number):
            _drop_unread_output()
        elif callable(self.behind):
            self.behind(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def shield_trainer() -> None:
    """For a process that will see the flag, and save."""
    for number in NOTICE_SIGNALS:
        handler = signal.getsignal(number)
        # Python knows nothing of a handler that a library has set in C.
        is_default = handler == signal.SIG_DFL and not is_caught(os.getpid(), number)
        if is_default or (callable(handler) and not isinstance(handler, Shield)):
            with suppress(ValueError):  # Only the main thread may.
                signal.signal(number, Shield(handler))
                _unshield_forks()


@functools.cache
def _unshield_forks() -> None:
    def unshield() -> None:
        for number in NOTICE_SIGNALS:
            if isinstance(handler := signal.getsignal(number), Shield):
                signal.signal(number, handler.behind)

    os.register_at_fork(after_in_child=unshield)


def _drop_unread_output() -> None:
    """In `train | tee log` the signal has ended `tee`, and the next print would raise."""
    for descriptor in (1, 2):
        poll = select.poll()
        poll.register(descriptor, 0)
        if any(event & select.POLLERR for _, event in poll.poll(50)):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def shield_workers(process: Any) -> None:
    """For `multiprocessing.process`. A trainer raises when one of its data loader's workers dies.

    A handler will not do there: PyTorch sets its own, and a parent's `terminate` must still work.
    So a daemon blocks the signals, and a thread takes each one and sees who sent it.
    """
    bootstrap = getattr(process.BaseProcess, "_bootstrap", None)
    if not (bootstrap and hasattr(signal, "sigwaitinfo")):
        return
    if "--multiprocessing-fork" in sys.orig_argv:  # It is spawned, and its imports start threads.
        signal.pthread_sigmask(signal.SIG_BLOCK, NOTICE_SIGNALS)

    @functools.wraps(bootstrap)
    def shielded(self: Any, *args: Any, **kwargs: Any) -> Any:
        how = signal.SIG_BLOCK if self.daemon else signal.SIG_UNBLOCK
        signal.pthread_sigmask(how, NOTICE_SIGNALS)
        if self.daemon:
            _unblock_in_children()
            signal.signal(signal.SIGURG, lambda *_: None)
            parent = getattr(self, "_parent_pid", os.getppid())
            _thread.start_new_thread(_take_signals, (parent, _thread.get_ident()))
        return bootstrap(self, *args, **kwargs)

    process.BaseProcess._bootstrap = shielded


def _take_signals(parent: int, main_thread: int) -> None:
    while True:
        info = signal.sigwaitinfo(NOTICE_SIGNALS)
        if info.si_pid not in (parent, os.getpid()) and _await_flag():
            continue
        data = sys.modules.get("torch.utils.data")
        is_loader = getattr(data, "get_worker_info", lambda: None)()
        if is_loader and (info.si_signo, info.si_pid) == (signal.SIGTERM, parent):
            os._exit(0)  # as PyTorch's own handler does
        _unblocked(signal.pthread_kill)(_thread.get_ident(), info.si_signo)
        # A Python handler runs in the main thread, which may be asleep, or just about to be.
        for _ in range(20):
            signal.pthread_kill(main_thread, signal.SIGURG)
            time.sleep(0.05)


def _unblock_in_children() -> None:
    """They would inherit the mask, and no thread."""
    import subprocess

    subprocess.Popen.__init__ = _unblocked(subprocess.Popen.__init__)  # type: ignore[method-assign]
    os.register_at_fork(
        after_in_child=functools.partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, NOTICE_SIGNALS)
    )


def _unblocked(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, NOTICE_SIGNALS)
        try:
            return function(*args, **kwargs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    return call
