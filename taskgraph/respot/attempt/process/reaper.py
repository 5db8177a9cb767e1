"""The command's parent: a small process that ends the whole tree once the entrypoint is gone.

The entrypoint can be killed with no chance to clean up. The reaper lives in a session of its own,
and learns of that when their socket closes.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import respot
from respot.base import linux
from respot.base.notice_signals import on_notice

ASK, RELEASE, CLEAR = b"ask\n", b"release\n", b"clear\n"


def start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    """A reaper, and the line to it. It leaves at once if that closes with no request."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            # `-m` imports from the current folder, so it must not be the user's.
            cwd=os.path.dirname(respot.__path__[0]),
            stdout=subprocess.DEVNULL,
            pass_fds=(theirs.fileno(),),
            start_new_session=True,
        )
    return process, ours


def main(line: socket.socket) -> None:
    # Only a signal to every process comes here. Unlike SIG_IGN, a handler is not inherited.
    on_notice(lambda number, _: _reply(line, signalled=number))
    linux.adopt_orphans()
    # It starts before it is needed, so the pipes and the lock that it is to hold come later.
    try:
        _, descriptors, _, _ = socket.recv_fds(line, 1, 3)
    except ConnectionResetError:  # The entrypoint has left without reading of a signal.
        return
    with line.makefile("rb") as requests:
        try:
            request = json.loads(requests.readline())
        except ValueError:
            return
        try:
            command = subprocess.Popen(
                request["command"],
                cwd=request["cwd"],
                env=request["env"],
                stdout=descriptors[0],
                stderr=descriptors[1],
                start_new_session=True,
                preexec_fn=lambda: linux.signal_when_parent_dies(signal.SIGKILL),
            )
        except OSError as error:
            _reply(line, error=error.strerror)
            return
        os.close(descriptors[0])
        os.close(descriptors[1])
        _reply(line, pid=command.pid)
        waiter = threading.Thread(target=_reap, args=(line, command.pid), daemon=True)
        waiter.start()
        released = False
        with suppress(ConnectionResetError):  # The entrypoint was killed.
            while (order := requests.readline()) == ASK:
                _reply(line, is_all=True)  # The handler of a signal from before has run by now.
            released = order == RELEASE
    if waiter.is_alive():  # Otherwise no child is left, and the import can be spared.
        from respot.attempt.process.tree import kill_descendants

        kill_descendants()
    if sys.platform != "linux":  # Orphans were not adopted, but most are still in the group.
        with suppress(ProcessLookupError, PermissionError):  # None is left.
            os.killpg(command.pid, signal.SIGKILL)
    for folder in () if released else request["lasting"]:
        from pathlib import Path

        from respot.attempt.ledger import Ledger

        with suppress(OSError):  # The next attempt does without.
            Ledger(Path(folder)).close(request["started"])
    os.close(descriptors[2])
    with suppress(ConnectionError):  # The entrypoint has gone.
        line.sendall(CLEAR)
    if not released:
        import shutil

        shutil.rmtree(request["scratch"], ignore_errors=True)


def _reap(line: socket.socket, command: int) -> None:
    with suppress(ChildProcessError):  # No child is left.
        while True:
            pid, status = os.wait()
            if pid == command:
                _reply(line, status=os.waitstatus_to_exitcode(status))


def _reply(line: socket.socket, **message: object) -> None:
    with suppress(ConnectionError):  # The entrypoint has gone.
        line.sendall(json.dumps(message).encode() + b"\n")


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # Whoever reads the entrypoint's stderr waits for ours to close too.
