"""An attempt on this machine: a `respot exec` process and its output."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from respot.attempt.runtime import CHILD_VARIABLE
from respot.base import folders, linux

_LONGEST_LINE = 1 << 16


class ExecProcess:
    def __init__(
        self, arguments: Sequence[str], workdir: Path, lock: int, variables: Mapping[str, str]
    ) -> None:
        folders.make_folder(workdir)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "respot", *arguments],
            cwd=workdir,  # `-m` imports from here, so it must not be the user's folder.
            env={**os.environ, **variables, CHILD_VARIABLE: "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(lock,),
            start_new_session=True,  # Ctrl-C reaches it through us, and only once.
            preexec_fn=lambda: linux.signal_when_parent_dies(signal.SIGTERM),
        )
        assert self.process.stdout
        self.output = self.process.stdout
        self._partial = b""

    def read(self) -> list[str] | None:
        """The lines that it has printed, or None at the end. Call it when `output` is readable."""
        chunk = os.read(self.output.fileno(), 1 << 16)
        if not chunk and not self._partial:
            return None
        *lines, self._partial = (self._partial + (chunk or b"\n")).split(b"\n")
        self._partial = self._partial[-_LONGEST_LINE:]
        return [_as_shown(line) for line in lines]

    @property
    def unfinished_line(self) -> str:
        """A progress bar, as a rule."""
        return _as_shown(self._partial)

    def wait(self) -> int:
        self.output.close()
        return self.process.wait()


def loopback_variables() -> dict[str, str]:
    """Where the nodes of a task meet, when they are all on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}


def _as_shown(line: bytes) -> str:
    return line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
