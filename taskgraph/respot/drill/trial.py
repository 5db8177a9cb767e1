"""One run of a task to its end, through as many attempts as its blows make."""

from __future__ import annotations

import json
import os
import random
import selectors
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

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
    blow: PlannedInterruption | None = None
    struck: float = 0


@dataclass(frozen=True)
class Trial:
    key: str
    stints: Sequence[ObservedAttempt]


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
    blows: Sequence[PlannedInterruption] = (),
    calm: Trial | None = None,
) -> Trial:
    stints: list[ObservedAttempt] = []
    due = deque(blows)

    def is_time(stint: ObservedAttempt) -> bool:
        assert calm
        [whole] = calm.stints
        if whole.last_step is not None and whole.first_step != whole.last_step:
            target = (whole.first_step or 0) + due[0].share * (
                whole.last_step - (whole.first_step or 0)
            )
            return stint.last_step is not None and stint.last_step >= target
        # With no steps to go by, the time since this attempt's first checkpoint has to do.
        since = stint.first_save if whole.first_save else stint.began
        left = whole.ended - (whole.first_save or whole.began)
        return since is not None and time.time() - since >= left * due[0].share / (len(blows) + 1)

    while True:
        stints.append(stint := ObservedAttempt())
        code, tail = _attempt(
            subject, key, scratch, stint, lambda s: due.popleft() if due and is_time(s) else None
        )
        if code == 0:
            return Trial(key, stints)
        if not stint.blow or code not in (75, -signal.SIGKILL):
            what = f"after interruption {len(stints) - 1}" if stints[1:] else "with no interruption"
            raise RespotError(
                "\n  ".join([f"{subject.label} fails {what}. Its last lines:", *tail])
            )


def _attempt(
    subject: Subject,
    key: str,
    scratch: Path,
    stint: ObservedAttempt,
    next_blow: Callable[[ObservedAttempt], PlannedInterruption | None],
) -> tuple[int, Sequence[str]]:
    trace, tail = scratch / "trace.jsonl", deque[str](maxlen=20)
    while (lock := folders.try_lock(scratch / "lock")) is None:
        time.sleep(0.02)
    trace.write_bytes(b"")
    prepared = subject.prepare(key)
    shared = loopback_variables() if prepared[1:] else {}
    nodes = [
        ExecProcess(
            arguments, folder, lock, shared | ({} if node else {channel.TRACE_VARIABLE: str(trace)})
        )
        for node, (arguments, folder) in enumerate(prepared)
    ]
    os.close(lock)
    with selectors.DefaultSelector() as selector, trace.open() as events:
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
                _follow(events.readlines(), stint)
                if not stint.blow and (blow := next_blow(stint)):
                    stint.blow, stint.struck = blow, time.time()
                    victim = nodes[int(blow.node * len(nodes))]
                    _signal([victim], signal.SIGTERM if blow.is_notice else signal.SIGKILL)
        finally:
            _signal(nodes, signal.SIGKILL)
            codes = [node.wait() for node in nodes]
    stint.ended = time.time()
    return codes[0], tail


def _follow(lines: Sequence[str], stint: ObservedAttempt) -> None:
    for event in map(json.loads, lines):
        if "step" in event:
            stint.first_step = event["step"] if stint.first_step is None else stint.first_step
            stint.last_step = event["step"]
        else:
            stint.first_save = stint.first_save or time.time()


def _signal(nodes: Sequence[ExecProcess], number: int) -> None:
    for node in nodes:
        node.process.send_signal(number)
