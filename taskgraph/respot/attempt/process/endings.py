"""What a command's exit status, or an error of our own, means for the attempt."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from respot.base.errors import RespotError, StoreUnavailableError
from respot.base.notice_signals import NOTICE_SIGNALS
from respot.journal.records import Outcome
from respot.journal.retries import Ending
from respot.shell.scripts import SHELLS

OF_A_NOTICE = {status for number in NOTICE_SIGNALS for status in (-number, 128 + number)}
_NOT_FOUND = 127
# This machine lacks something for now, or a network file system does not answer.
_PASSING = {
    *(errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN),
    *(errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN),
}


def ending_of(command: Sequence[str], status: int, *, has_worked: bool) -> Ending:
    """How a command that nobody interrupted ended. `status` is negative for a signal."""
    if status == 0:
        return Ending(Outcome.DONE)
    if status < 0:
        name = f"signal {-status}"
        with suppress(ValueError):  # A real-time signal has no name.
            name = signal.Signals(-status).name
        return Ending(Outcome.FAILED, f"the command was killed by {name}", 128 - status)
    if status == _NOT_FOUND and os.path.basename(command[0]) in SHELLS:
        outcome = Outcome.FAILED if has_worked else Outcome.SETUP_ERROR
        return Ending(outcome, "the shell did not find a program (exit 127)", status)
    return Ending(Outcome.FAILED, f"the command exited with {status}", status)


def may_pass(error: BaseException | None) -> bool:
    """Whether another try could help. The system's own error may lie behind one of ours."""
    while isinstance(error, RespotError) and not isinstance(error, StoreUnavailableError):
        error = error.__context__
    return isinstance(error, StoreUnavailableError) or getattr(error, "errno", 0) in _PASSING
