"""The user's command, run beneath a reaper."""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from respot.attempt.context import Context
from respot.attempt.process import reaper
from respot.attempt.process.tree import among, kill_descendants
from respot.attempt.workspace import Workspace
from respot.base import linux
from respot.base.errors import RespotError


class Command:
    def __init__(
        self,
        context: Context,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        workspace: Workspace,
        lasting: Sequence[Path],
        pipes: Sequence[int],
    ) -> None:
        """Start it. The reaper holds the workspace's lock until the last process has gone."""
        self.status: int | None = None  # negative for a signal
        self.signalled: set[int] = set()  # what somebody has sent to every process
        self._buffer, self._is_gone, self._is_asked = b"", False, False
        self._reaper, self._line = context.reaper
        linux.adopt_orphans()  # In case the reaper is the one that gets killed.
        self.root = psutil.Process(self._reaper.pid)
        request = {
            "command": list(arguments),
            "cwd": str(workspace.cwd),
            "env": dict(environment),
            "scratch": str(context.scratch),
            # Another node may go on writing to these.
            "lasting": list(map(str, lasting)) if context.settings.nodes == 1 else [],
            "started": context.claim.attempt.started,
        }
        with suppress(OSError):  # A reaper that has been killed shows in the reply.
            socket.send_fds(self._line, [b"."], [*pipes, workspace.lock])
            self._line.sendall(json.dumps(request).encode() + b"\n")
        for pipe in pipes:
            os.close(pipe)
        while "signalled" in (reply := self._receive(None)):
            pass  # The command had not started, so it did not get that.
        self.pid, self.status = reply.get("pid", 0), reply.get("status")
        if error := reply.get("error"):
            self.close()
            raise RespotError(f'cannot run "{arguments[0]}": {error}')

    def wait(self, seconds: float, others: Sequence[int] = ()) -> None:
        """Wait that long, until one of `others` is readable, or until `status` is set."""
        if self._is_gone:
            select.select([], [], [], seconds)
        elif "status" in (reply := self._receive(seconds, others)):
            self.status = reply["status"] if self.status is None else self.status
        elif "signalled" in reply:
            self.signalled.add(reply["signalled"])
        elif reply:
            self._is_asked = False

    def catch_up(self, deadline: float) -> None:
        """Learn what the reaper knows by now. On a busy machine its turn may come late."""
        self._is_asked = True
        with suppress(OSError):  # A reaper that has been killed shows in the reply.
            self._line.sendall(reaper.ASK)
        while not self._is_gone and (left := deadline - time.monotonic()) > 0:
            if not self._is_asked and (self.status is not None or among(self.root, {self.pid})):
                return
            self.wait(left)

    def close(self) -> None:
        """End every process of the command."""
        with self._line, suppress(OSError):  # The reaper is dead or stuck: see below.
            self._line.sendall(reaper.RELEASE)
            self._line.settimeout(5)
            while (data := self._line.recv(4096)) and not data.endswith(reaper.CLEAR):
                pass
            if data:  # No need to wait until Python has shut down.
                return
        # One stuck in a driver call cannot die yet. The reaper stays with it; we have work to do.
        with suppress(subprocess.TimeoutExpired):
            if self._reaper.wait(timeout=1):
                kill_descendants()

    def _receive(self, seconds: float | None, others: Sequence[int] = ()) -> dict[str, Any]:
        while b"\n" not in self._buffer:
            own = self._line.fileno()
            if own not in select.select([own, *others], [], [], seconds)[0]:
                return {}
            data = b""
            with suppress(ConnectionResetError):  # as good as its end
                data = self._line.recv(4096)
            if not data:  # The reaper was killed, and the command with it.
                self._is_gone = True
                return {"status": -signal.SIGKILL}
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        return dict(json.loads(line))
