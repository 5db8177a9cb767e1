"""`--debug`: modules log their decisions with `logging`, and this shows them."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from respot.base.errors import explain

VARIABLE = "RESPOT_DEBUG"
_logger = logging.getLogger("respot")


class _Handler(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        with suppress(OSError, RuntimeError):  # Nobody reads it, or a signal came during a print.
            self._say(
                f"debug {clock}.{int(record.msecs):03} {record.module}: {self.format(record)}"
            )


def _to_stderr(message: str) -> None:
    print(f"respot: {message}", file=sys.stderr)


def show_if_asked(say: Callable[[str], None] = _to_stderr, *, flag: bool = False) -> None:
    """The flag sets the variable, so that the processes that this one starts debug too."""
    if flag:
        os.environ[VARIABLE] = "1"
    if os.environ.get(VARIABLE, "").lower() not in ("", "0", "false", "no", "off"):
        _logger.handlers, _logger.propagate = [_Handler(say)], False
        _logger.setLevel(logging.DEBUG)


@contextmanager
def best_effort(doing: str, *errors: type[Exception]) -> Iterator[None]:
    """Go on after one of these errors, and leave a debug line."""
    try:
        yield
    except errors as error:
        _logger.debug("gave up %s: %s", doing, explain(error), stacklevel=3)
