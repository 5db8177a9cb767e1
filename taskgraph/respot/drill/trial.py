"""One run of a task to its end, through as many attempts as its interruptions make."""

from __future__ import annotations

import json
import os
import random
import selectors
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from respot.base import folders
from respot.base.errors import RespotError
from respot.drill.subject import Subject
from respot.orchestrators.local.process import ExecProcess, loopback_variables
from respot.trainer import channel


@dataclass(frozen=True)
class PlannedInterruption:
    is_notice: bool
    share: float  # of the undisturbed run, at which it falls
    node: float  # likewise, of the nodes


@dataclass
class ObservedAttempt:
    """An attempt, as it was seen from outside."""

    began: float = field(default_factory=time.time)
    ended: float = 0
    first_step: int | None = None
    last_step: int | None = None
    first_save: float | None = None
    # With no steps but those of a script's W&B run, the first two. The first may be a baseline's.
    logged: list[int] = field(default_factory=list)
    witnesses: list[dict[str, str]] = field(default_factory=list)  # of PyTorch's optimizer steps
    work_files: Mapping[str, object] = field(default_factory=dict)  # that it left on its machine
    interruption: PlannedInterruption | None = None
    interrupted_at: float = 0


def plan_interruptions(seed: int, notices: int, kills: int) -> list[PlannedInterruption]:
    """Spread over the run, with a notice first, so that a kill finds a checkpoint."""
    chance, count = random.Random(seed), notices + kills
    kinds = [True] * (notices - 1) + [False] * kills
    chance.shuffle(kinds)
    kinds = [True] * bool(notices) + kinds
    shares = (0.1 + 0.75 * (place + chance.random()) / count for place in range(count))
    return [
        PlannedInterruption(kind, share, chance.random())
        for kind, share in zip(kinds, shares, strict=True)
    ]


def run_trial(
    subject: Subject,
    key: str,
    scratch: Path,
    planned: Sequence[PlannedInterruption],
    whole: ObservedAttempt | None,
) -> list[ObservedAttempt]:
    """`whole` is the one attempt of an undisturbed run, by which the interruptions are timed."""
    attempts: list[ObservedAttempt] = []
    due = deque(planned)

    def is_time(seen: ObservedAttempt) -> bool:
        assert whole
        if whole.last_step is not None and whole.first_step != whole.last_step:
            first = whole.first_step or 0
            target = first + due[0].share * (whole.last_step - first)
            return seen.last_step is not None and seen.last_step >= target
        # With no steps to go by, the time since this attempt's first checkpoint has to do.
        since = seen.first_save if whole.first_save else seen.began
        left = whole.ended - (whole.first_save or whole.began)
        return since is not None and time.time() - since >= left * due[0].share / (len(planned) + 1)

    while True:
        attempts.append(seen := ObservedAttempt())
        code, tail = _attempt(
            subject, key, scratch, seen, lambda s: due.popleft() if due and is_time(s) else None
        )
        if code == 0:
            return attempts
        if not seen.interruption or code not in (75, -signal.SIGKILL):
            count = len(attempts) - 1
            when = f"after interruption {count}" if count else "with no interruption"
            raise failure(f"{subject.label} fails {when}", tail)


def failure(problem: str, tail: Iterable[str]) -> RespotError:
    return RespotError("\n  ".join([f"{problem}. Its last lines:", *tail]))


def _attempt(
    subject: Subject,
    key: str,
    scratch: Path,
    seen: ObservedAttempt,
    next_interruption: Callable[[ObservedAttempt], PlannedInterruption | None],
) -> tuple[int, Sequence[str]]:
    trace, tail = scratch / "trace.jsonl", deque[str](maxlen=20)
    while (lock := folders.try_lock(scratch / "lock")) is None:
        time.sleep(0.02)
    trace.write_bytes(b"")
    prepared = subject.prepare(key)
    shared = {channel.DRILL_VARIABLE: "1", **(loopback_variables() if prepared[1:] else {})}
    nodes = [
        ExecProcess(
            arguments, folder, lock, shared | ({} if node else {channel.TRACE_VARIABLE: str(trace)})
        )
        for node, (arguments, folder) in enumerate(prepared)
    ]
    os.close(lock)
    with selectors.DefaultSelector() as selector, trace.open("rb") as events:
        for node in nodes:
            selector.register(node.output, selectors.EVENT_READ, node)
        try:
            while selector.get_map():
                for ready, _ in selector.select(0.01):
                    if (lines := ready.data.read()) is None:
                        selector.unregister(ready.fileobj)
                        if ready.data.wait():
                            _signal(nodes, signal.SIGTERM)
                    tail.extend(lines or ())
                follow(events, seen)
                if not seen.interruption and (interruption := next_interruption(seen)):
                    seen.interruption, seen.interrupted_at = interruption, time.time()
                    target = nodes[int(interruption.node * len(nodes))]
                    _signal([target], signal.SIGTERM if interruption.is_notice else signal.SIGKILL)
        finally:
            _signal(nodes, signal.SIGKILL)
            codes = [node.wait() for node in nodes]
    seen.ended = time.time()
    seen.work_files = {} if codes[0] else subject.work_files()
    return codes[0], tail


def follow(trace: BinaryIO, seen: ObservedAttempt) -> None:
    """Take in what is new. A line that is half written is left for the next time."""
    *lines, rest = trace.read().split(b"\n")
    trace.seek(-len(rest), os.SEEK_CUR)
    for event in map(json.loads, lines):
        if "step" in event:
            is_first = seen.first_step is None or seen.logged
            seen.first_step = event["step"] if is_first else seen.first_step
            seen.last_step, seen.logged = event["step"], []
        elif "logged" in event:
            if seen.first_step is None or seen.logged:
                seen.logged = list(dict.fromkeys([*seen.logged, event["logged"]]))[:2]
                seen.first_step, seen.last_step = seen.logged[0], event["logged"]
        elif "witness" in event:
            seen.witnesses.append(event["witness"])
        else:
            seen.first_save = seen.first_save or time.time()


def _signal(nodes: Sequence[ExecProcess], number: int) -> None:
    for node in nodes:
        node.process.send_signal(number)
