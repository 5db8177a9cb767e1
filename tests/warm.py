"""`respot` commands, forked from a process that has imported it. Imports are most of a command.

`Sandbox.respot` uses this where the interpreter would start the same. All that `Sandbox.start`
starts, and all that respot starts itself, is a plain process.
"""

import atexit
import ctypes
import functools
import gc
import importlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_ROOM = 1 << 15  # for a command's arguments, and again for its environment
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ", "MALLOC_")
_IMPORTED = (
    "respot.attempt.entrypoint",
    "respot.attempt.checkpoints.restoring.lasting",
    "respot.attempt.finished",
    "respot.orchestrators.slurm.orchestrator",
    "respot.orchestrators.taskcluster.orchestrator",
    "respot.store.backends.store_bucket",
    "respot.store.backends.s3_service",
    "botocore.session",
)


def at_start(env):
    """The variables that a process reads only as it starts."""
    return tuple(sorted(pair for pair in env.items() if pair[0].startswith(_READ_AT_START)))


def run(command, cwd, env):
    """As `subprocess.run` with `capture_output`."""
    mask = int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8)
    request = json.dumps([command, str(cwd), env, mask]).encode()
    if len(request) > _ROOM:
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True)
    reading, writing = zip(*(os.pipe() for _ in ("stdout", "stderr", "status")), strict=True)
    socket.send_fds(_server(at_start(env)), [request], writing)
    for descriptor in writing:
        os.close(descriptor)
    pool = ThreadPoolExecutor()  # Nothing waits for it, so that a test's timeout can end the wait.
    out, errors, status = pool.map(_read, reading)
    pool.shutdown()
    return subprocess.CompletedProcess(command, int(status), out, errors)


def _read(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read()


@functools.cache
def _server(variables):
    """The line to it. It ends when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [sys.executable, __file__, str(theirs.fileno()), " " * _ROOM],
            env=dict(variables, HOME="/nonexistent", ROOM=" " * _ROOM),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _serve(line):
    """Returns in each new process, with its request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (message := socket.recv_fds(line, _ROOM, 3))[0]:
        request, (out, errors, status), *_ = message
        if not os.fork():
            line.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if pid := os.fork():
                os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os._exit(0)
            os.dup2(out, 1)
            os.dup2(errors, 2)
            os.closerange(3, max(out, errors, status) + 1)
            return json.loads(request)
        for descriptor in (out, errors, status):
            os.close(descriptor)
    os._exit(0)


def _become(command, cwd, env, mask):
    os.umask(mask)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[:] = command
    sys.stdout, sys.stderr = (os.fdopen(number, "w", closefd=False) for number in (1, 2))
    # Tests and scripts know a process by what /proc shows, which is the memory that it began with.
    edges = [int(word) for word in Path("/proc/self/stat").read_text().split()[47:51]]
    shown = [sys.executable, *command], map("=".join, env.items())
    for start, end, words in zip(edges[::2], edges[1::2], shown, strict=True):
        ctypes.memmove(start, os.fsencode("\0".join(words)).ljust(end - start, b"\0"), end - start)


def _leave(codes):
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(codes[-1])


if __name__ == "__main__":
    sys.path[0] = os.path.dirname(sys.executable)
    from respot.cli.main import main, whole_parser

    whole_parser()
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
    atexit.register(_leave, codes := [1])  # Taking the modules apart would undo much of the gain.
    try:
        codes.append(main())
    except SystemExit as leaving:
        codes.append(leaving.code)
