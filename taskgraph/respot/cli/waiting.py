"""`respot submit --wait`."""

from __future__ import annotations

import math
import signal
import time
from types import FrameType

from respot.base.debug import best_effort
from respot.base.errors import RespotError, name_some
from respot.base.units import duration_text
from respot.cli.planning import summarise
from respot.cli.stopping import show_stopped
from respot.cli.text import note
from respot.journal.retries import Exit
from respot.notifying.events import LINES
from respot.orchestrators import submissions
from respot.orchestrators.api import Orchestrator
from respot.orchestrators.reconcile import Phase, Phases
from respot.store.catalog.submissions import Sent, end_sent
from respot.store.streams import as_lines, last_lines

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)
_MOST_LOGS = 5


class _CutShort(BaseException):
    """A signal has ended the wait. It is no Exception, so that no client takes it for its own."""


def wait(orchestrator: Orchestrator, sent: Sent, limit: float | None, *, cancels: bool) -> int:
    def cut_short(number: int, frame: FrameType | None) -> None:
        signal.alarm(0)
        for one in _ENDINGS:  # A CI runner sends one after another. Only Ctrl-C may end a cancel.
            signal.signal(one, signal.SIG_DFL if one == signal.SIGINT else signal.SIG_IGN)
        raise _CutShort(number)

    try:
        for number in _ENDINGS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, cut_short)
        if limit is not None:
            signal.alarm(min(max(1, math.ceil(limit)), 2**31 - 1))
        return _follow(orchestrator)
    except _CutShort as error:
        [number] = error.args
    if number == signal.SIGALRM:
        note(f"the pipeline has not ended in {duration_text(limit or 0)}")
    if cancels:
        _cancel(orchestrator, sent)
    elif orchestrator.needs_following:
        note("what is running goes on. `respot submit --wait` starts the rest.")
    else:
        note(f"the pipeline goes on. `respot cancel --submission {sent.id}` stops it.")
    return Exit.TIMED_OUT if number == signal.SIGALRM else 128 + number


def _cancel(orchestrator: Orchestrator, sent: Sent) -> None:
    running = submissions.at_work(orchestrator)
    own = [one for one in running if one.sent.id == sent.id]
    keys = [task.key for task in sent.tasks]
    stopped = submissions.stop(orchestrator, keys, own, running)
    end_sent(orchestrator.planner.store, sent, "cancelled")
    show_stopped(orchestrator, stopped)


def _follow(orchestrator: Orchestrator) -> int:
    shown: Phases = {}
    failed: set[str] = set()
    for now in orchestrator.follow():
        for label, (phase, text) in now.items():
            is_news = shown.get(label) != (phase, text)
            if is_news and (text or phase not in (Phase.WAITING, Phase.CACHED)):
                print(f"{label}: {phase.value}" + f" ({text})" * bool(text))
            if phase is Phase.FAILED and label not in failed and len(failed) < _MOST_LOGS:
                failed.add(label)
                _show_last_lines(orchestrator, orchestrator.submission.graph.tasks[label].key)
        shown = now
    summarise({label: phase for label, (phase, _) in shown.items()})
    is_right = all(phase.is_finished for phase, _ in shown.values())
    planner = orchestrator.planner
    for label in (label for label, (phase, _) in shown.items() if phase is Phase.DONE):
        state = planner.journal(planner.submission.graph.tasks[label].key).state()
        is_others = state.last_code != planner.submission.graph.project.digest
        if changed := is_others and name_some(planner.changed_reads(state)):
            note(f"{label} was another submission's, and read another {changed}. Submit again")
            is_right = False
    return 0 if is_right else 1


def _show_last_lines(orchestrator: Orchestrator, key: str) -> None:
    """A job that failed before its attempt began has left them with the orchestrator alone."""
    with best_effort("reading a failed task's log", RespotError):
        state = orchestrator.planner.journal(key).state()
        attempt = state.attempt
        if attempt and attempt.end and state.reason == attempt.end.reason:
            lines = last_lines(orchestrator.planner.store, key, attempt.number, LINES)
        else:
            lines = as_lines(orchestrator.log(key))[-LINES:]
        for line in lines:
            print(f"  | {line}")
        if hold := state.held(time.time()):
            left = duration_text(hold.until - time.time())
            print(f"  Its machine is kept for {left}. To get in: {hold.command}")
