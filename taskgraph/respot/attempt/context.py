"""What every part of an attempt has at hand."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from respot.attempt.claim import Claim
from respot.attempt.console import Console
from respot.attempt.notices import Notices
from respot.attempt.store_retry import StoreRetry
from respot.settings.exec import ExecSettings

Reaper = tuple[subprocess.Popen[bytes], socket.socket]  # its process, and the line to it
Fields = Mapping[str, Any]  # of a message from the trainer
Handlers = Mapping[str, Callable[[Fields], object]]  # by a message's name


class Context(NamedTuple):
    settings: ExecSettings
    claim: Claim
    notices: Notices
    console: Console
    retry_store: StoreRetry
    scratch: Path
    reaper: Reaper
