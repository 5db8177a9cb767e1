"""The command's process tree: who in it is the trainer, and ending all of it.

Any process may end at any moment, so each `psutil.Error` here means that there is nothing to do.
"""

from __future__ import annotations

import logging
import os
import signal
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
from psutil import Process

from respot.base.notice_signals import is_blocked, is_caught
from respot.shell.scripts import LAUNCHERS, SHELLS

# These would go on to their next command once the trainer had left.
_SEQUENCERS = SHELLS | {"make", "gmake", "just", "xargs"}
# In `zcat data | train | tee log` these are not the trainer, on either side of it.
_FILTERS = {
    *("cat", "zcat", "gzip", "pigz", "xz", "xzcat", "zstd", "zstdcat", "bzip2", "bzcat", "pv"),
    *("tee", "ts", "grep", "sed", "awk", "gawk", "mawk", "cut", "tr", "paste", "head", "tail"),
    *("sort", "shuf", "jq", "yes", "sleep"),
}
# Trackers start these beside a trainer. They catch every signal, as all programs in Go do.
_SERVICES = {"wandb-core"}
_log = logging.getLogger(__name__)


@dataclass
class ProcessRoles:
    """The parts that a tree's processes play."""

    trainers: list[Process] = field(default_factory=list)
    readers: list[Process] = field(default_factory=list)  # of a trainer's output
    heads: list[Process] = field(default_factory=list)  # each a trainer, or its topmost launcher
    beneath: list[Process] = field(default_factory=list)  # a trainer's children that could save


def find_roles(root: Process, *, halt: bool) -> ProcessRoles:
    """Find the trainers under `root`: the topmost processes beneath known shells and launchers.

    With `halt` the shells are frozen on the way, so that none starts another command. It then also
    looks past a front end: a process that SIGTERM would kill, above one that has a handler for it.
    """
    shells: list[Process] = []
    tops: dict[Process, Process] = {}  # each with its head

    def visit(process: Process, head: Process | None) -> None:
        with suppress(psutil.Error):
            if halt and _program(process) in _SEQUENCERS:
                freeze(process)
                if _program(process) not in _SEQUENCERS:
                    send(
                        signal.SIGCONT, process
                    )  # It was a fork on its way to becoming something else.
            if (program := _program(process)) in _SEQUENCERS:
                shells.append(process)
                for child in process.children():
                    visit(child, None)
            elif program in LAUNCHERS and (children := process.children()):
                for child in children:
                    visit(child, head or process)
            elif halt and not hears_sigterm(process) and (found := _hearing_beneath(process)):
                if is_idle := _only_waits(process, found):  # Otherwise the trainer may need it.
                    freeze(process)
                for child in process.children():
                    if child in found or _hearing_beneath(child):
                        visit(child, None if is_idle else head or process)
            elif is_alive(process):
                tops[process] = head or process

    with suppress(psutil.Error):
        for child in root.children():
            visit(child, None)
    workers = [p for p in tops if _program(p) not in _FILTERS] or (list(tops) if halt else [])
    readers = _downstream(workers, [*tops, *shells])
    for shell in set(shells) & set(readers) if halt else ():
        send(signal.SIGCONT, shell)  # `train | while read line` must keep reading.
    trainers = [p for p in workers if p not in readers]
    readers, heads = [p for p in readers if p in tops], [tops[p] for p in trainers]
    beneath = [child for trainer in trainers if halt for child in _hearing_beneath(trainer)]
    return ProcessRoles(trainers, readers, heads, beneath)


def hears_sigterm(process: Process) -> bool:
    return is_caught(process.pid, signal.SIGTERM) or is_blocked(process.pid, signal.SIGTERM)


def _hearing_beneath(process: Process) -> list[Process]:
    """The topmost that have a handler for SIGTERM. A data loader's workers have it blocked."""
    found = []
    with suppress(psutil.Error):
        for child in process.children():
            if _program(child) in _SEQUENCERS | LAUNCHERS or not hears_sigterm(child):
                found += _hearing_beneath(child)
            elif not is_blocked(child.pid, signal.SIGTERM) and _program(child) not in _SERVICES:
                found.append(child)
    return found


def _only_waits(process: Process, others: Iterable[Process]) -> bool:
    """Whether it waits for a child, and holds no pipe of theirs but those it handed down."""
    handed_down = set(_pipes(process, 0, 1, 2))
    if any(set(_pipes(other, 0, 1, 2)) - handed_down for other in others):
        return False
    with suppress(OSError), open(f"/proc/{process.pid}/wchan") as file:  # Only Linux has it.
        return file.read() == "do_wait"
    return False


def among(root: Process, pids: Collection[int]) -> list[Process]:
    return [process for process in _descendants(root) if process.pid in pids]


def pids_beneath(root: Process) -> set[int]:
    return {process.pid for process in _descendants(root)}


def names_beneath(root: Process) -> list[str]:
    """Of the processes that are still alive."""
    return sorted({_program(process) for process in _descendants(root)} - {""})


def is_working(process: Process) -> bool:
    """False from the moment that it begins to die, which with a GPU can take seconds."""
    return is_alive(process) and bool(_program(process))


def zombie_status(process: Process) -> int | None:
    """How a process ended whose frozen parent has not reaped it; negative for a signal."""
    # Only Linux has this file, and only until the process is reaped.
    with suppress(OSError, ValueError, IndexError), open(f"/proc/{process.pid}/stat") as file:
        fields = file.read().rpartition(")")[2].split()
        return os.waitstatus_to_exitcode(int(fields[49])) if fields[0] == "Z" else None
    return None


def is_alive(process: Process) -> bool:
    try:
        # A process whose main thread has left shows as a zombie while its other threads work.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def kill_descendants(root: Process | None = None, spare: Collection[Process] = ()) -> None:
    """Kill everything under `root`, or under this process, and wait until it has gone."""
    while victims := [p for p in _descendants(root or Process(), spare) if _kill(p)]:
        while any(is_alive(victim) for victim in victims):
            time.sleep(0.005)


def _descendants(root: Process, spare: Collection[Process] = ()) -> list[Process]:
    """Parents come before their children, so no shell lives to see its command die."""
    spared = set(spare)
    for process in spare:
        with suppress(psutil.Error):
            spared.update(process.children(recursive=True))
    try:
        return [p for p in root.children(recursive=True) if p not in spared and is_alive(p)]
    except psutil.Error:
        return []


def _kill(process: Process) -> bool:
    """False for one that is not ours to kill, and so is not worth waiting for."""
    return send(signal.SIGKILL, process) or not is_alive(process)


def send(number: signal.Signals, process: Process) -> bool:
    _log.debug("%s to process %d (%s)", number.name, process.pid, _program(process))
    try:
        process.send_signal(number)
    except psutil.Error:
        return False
    return True


def freeze(process: Process) -> None:
    deadline = time.monotonic() + 1
    with suppress(psutil.Error):
        is_sent = send(signal.SIGSTOP, process)
        while is_sent and is_alive(process) and time.monotonic() < deadline:
            if process.status() == psutil.STATUS_STOPPED:
                return
            time.sleep(0.001)


def _program(process: Process) -> str:
    """A process's name. For a Python console script or `python -m`, the script or module."""
    try:
        first, *rest = process.cmdline()
    except (psutil.Error, ValueError):
        return ""
    name = os.path.basename(first).lstrip("-")
    if name.lower().startswith("python"):
        name = next((os.path.basename(word) for word in rest if not word.startswith("-")), name)
    return name


def _downstream(sources: Iterable[Process], others: Collection[Process]) -> list[Process]:
    """Those of `others` that read, directly or not, from a pipe that one of `sources` writes."""
    found: list[Process] = []
    writers = list(sources)
    while writers:
        pipes = {pipe for writer in writers for pipe in _pipes(writer, 1, 2)}
        writers = [p for p in others if p not in found and pipes & set(_pipes(p, 0))]
        found += writers
    return found


def _pipes(process: Process, *descriptors: int) -> Iterator[str]:
    for descriptor in descriptors:
        with suppress(OSError):  # It is closed.
            if (target := os.readlink(f"/proc/{process.pid}/fd/{descriptor}")).startswith("pipe:"):
                yield target
