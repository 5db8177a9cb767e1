"""A shell may hide how a Python process ended, so the process says that itself.

`sitecustomize` imports this by its bare name, in any Python from 3.8. A process that another Python
has started, with no shell between them, is that one's to judge: a worker, or a rank of torchrun.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Send = Callable[[str], None]  # a message's fields, as JSON without the braces

VARIABLE = "RESPOT_PYTHON"  # names the process that answers for this one; empty for the command
REAPER_VARIABLE = "RESPOT_REAPER"  # the id of the command's parent
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish", "busybox")


def watch(send: Send, channel: str) -> bool:
    """Whether anything is to be said of this process."""
    own, pid, parent = os.environ.get(VARIABLE), os.getpid(), os.getppid()
    if own is None and str(parent) == os.environ.get(REAPER_VARIABLE):
        own = ""
    elif own is None or own.startswith(f"{pid}-") or _program(parent) in _SHELLS:
        own = f"{pid}-{os.urandom(4).hex()}"
        _report_end(send, own, f"{channel}/exit-{own}")
    os.environ[VARIABLE] = own
    if own:
        _report_saves(send, own)
    return bool(own)


def write_exit_status(path: str) -> bool:
    """Have the status appended to a file as one byte, if the C library can. Call it at exit.

    Python tells no handler its status, and glibc tells each. `fputc` has a handler's signature.
    """
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        file = libc.fopen(os.fsencode(path), b"a")
        return bool(file) and not libc.on_exit(libc.fputc, ctypes.c_void_p(file))
    except (ImportError, AttributeError):
        return False


def _report_end(send: Send, own: str, status_file: str) -> None:
    pid, pipe = os.getpid(), _unseen_pipe()
    errors: list[str] = []
    name = os.fsencode(getattr(sys, "argv", ["python"])[0]).hex()
    send(f'"event":"python","id":"{own}","name":"{name}","is_piped":{int(bool(pipe))}')

    def end(code: object = 0) -> None:
        if os.getpid() == pid:
            code = int(isinstance(code, int) and bool(pipe) and code)
            is_cut = int(bool(pipe) and _has_no_reader(pipe))
            fields = f'"error":"{"".join(errors[-1:])}","code":{code},"is_cut":{is_cut}'
            send(f'"event":"python ends","id":"{own}",{fields}')

    def at_exit() -> None:
        if pipe and os.getpid() == pid:
            write_exit_status(status_file)
        end()

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sys.excepthook":
            errors.append(arguments[1].__name__.encode().hex())
        elif event == "os.exec":
            end()

    def leave(code: int) -> None:
        end(code)
        leave_at_once(code)

    def set_handler(number: int, handler: Any) -> Any:
        if (number, handler) == (signal.SIGPIPE, signal.SIG_DFL):  # It will die without a word.
            send(f'"event":"python","id":"{own}","name":"{name}","is_piped":0')
        return plain(number, handler)

    atexit.register(at_exit)
    sys.addaudithook(hear)
    leave_at_once, os._exit = os._exit, leave  # type: ignore[assignment]
    if pipe:
        signal: Any = __import__("_signal")
        plain, signal.signal = signal.signal, set_handler


def _report_saves(send: Send, own: str) -> None:
    """One file of each suffix that it writes in the checkpoint folder."""
    folder, suffixes = os.environ.get("RESPOT_CHECKPOINT_DIR", ""), set()
    starts = (f"{folder}/", f"{os.path.realpath(folder)}/")

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            target = arguments[0]
        elif event == "os.rename":
            target = arguments[1]
        else:
            return
        try:
            path = os.path.abspath(os.fsdecode(target))
        except (OSError, TypeError):  # It is a descriptor.
            return
        if path.startswith(starts) and os.path.splitext(path)[1] not in suffixes:
            suffixes.add(os.path.splitext(path)[1])
            send(f'"event":"trains","id":"{own}","path":"{os.fsencode(path).hex()}"')

    sys.addaudithook(hear)


def _unseen_pipe() -> str:
    """Its output, if that is a pipe between two commands. A shell then drops its status."""
    pipe, parent = _link("/proc/self/fd/1"), f"/proc/{os.getppid()}/fd"
    try:
        held = [_link(f"{parent}/{name}") for name in os.listdir(parent)]
    except OSError:
        return ""
    return pipe if pipe.startswith("pipe:") and pipe not in held else ""


def _has_no_reader(pipe: str) -> bool:
    """As in `producer | head`. One that has met that may have pointed its output elsewhere."""
    import select

    poll = select.poll()
    poll.register(1, 0)
    return _link("/proc/self/fd/1") != pipe or any(e & select.POLLERR for _, e in poll.poll(0))


def _program(pid: int) -> str:
    return os.path.basename(_link(f"/proc/{pid}/exe"))


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
