"""The nodes of one attempt: they start together, share a notice, and end together.

Node 0 hears from every other node, and they hear from node 0. A node is lost when its reports stop
changing, by the reader's own clock.

A bucket bills each request. So while nothing happens, each node asks for one object at each poll:
the others for node 0's report, and node 0 for an alarm that any of them may raise.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from respot.attempt.context import Context
from respot.attempt.recording.recorder import Recorder
from respot.base.errors import RespotError
from respot.base.parallel import in_parallel
from respot.files.reading import ChangedError
from respot.journal.records import Outcome
from respot.journal.retries import Ending
from respot.store import heartbeat, node_messages
from respot.store.node_messages import Alarm, Report

_POLL, _HURRIED_POLL = 0.5, 0.05
_BEAT, _HURRIED_BEAT = 25.0, 1.0
_LAST_SILENCE = 10.0  # Once a node has ended, the others have reason to answer at once.
_log = logging.getLogger(__name__)


class CutShortError(ChangedError):
    """What was waited for will not come, as the attempt is ending."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.reason)
        self.ending = ending


class NodeGroup:
    """With one node it does nothing, and never touches the store."""

    def __init__(self, context: Context, recorder: Recorder, host: str) -> None:
        claim, notices = context.claim, context.notices
        self.host = host
        self.last_activity = 0.0  # of the other nodes' commands
        self._console = context.console
        self._nonces = claim.attempt.gang
        peers = [0] if claim.node else range(1, len(self._nonces))
        self.reports = dict.fromkeys(peers, Report())
        self.lost: set[int] = set()
        self._claim, self._recorder, self._notices = claim, recorder, notices
        self._own, self._written, self._written_at = Report(), Report(), -math.inf
        self._heard = dict.fromkeys(peers, time.monotonic())
        self._hurry_until = self._news = self._read_all = 0.0
        self._is_alarmed = False  # It has raised the alarm, or has heard it.
        stall = context.settings.stall_timeout
        self._beat = min(_BEAT, stall / 4) if stall else _BEAT
        self._concluded: Ending | None = None
        self._lock, self._wake = threading.Lock(), threading.Event()
        if self.reports:
            threading.Thread(target=self._run, daemon=True).start()

    @property
    def trouble(self) -> Ending | None:
        """Why this node must stop at once: another has failed or is lost."""
        if self.lost:
            return Ending(Outcome.INTERRUPTED, f"node {min(self.lost)} is lost")
        ended = [(r.ended, r.ending) for r in self.reports.values() if r.ending and not r.noticed]
        failed = [pair for pair in ended if pair[1].outcome is not Outcome.DONE]
        return min(failed, key=lambda pair: pair[0])[1] if failed else None

    def tell(self, **changes: Any) -> None:
        with self._lock:
            self._own = replace(self._own, **changes)
        self.hurry()

    def hurry(self) -> None:
        """Listen closely for a while, as news is due."""
        self._news = time.monotonic()
        self.go_on_listening()
        self._wake.set()

    def go_on_listening(self) -> None:
        """Ever less closely, the longer the news takes."""
        self._hurry_until = time.monotonic() + 3

    def await_all(self, has: Callable[[Report], object], check: Callable[[], None]) -> None:
        """Wait for something in each peer's report. `check` ends the wait by raising."""
        while waited := {node for node, report in self.reports.items() if not has(report)}:
            check()
            self.go_on_listening()
            if lost := waited & self.lost:
                raise CutShortError(Ending(Outcome.INTERRUPTED, f"node {min(lost)} is lost"))
            time.sleep(0.01)

    def start(self, restored: str, check: Callable[[], None]) -> None:
        """Return when every node has the same checkpoint in place."""
        self.tell(restored=restored)
        is_lead = not self._claim.node
        self.await_all(lambda report: report.restored is not None if is_lead else report.go, check)
        for node, report in self.reports.items():
            if report.restored != restored:
                reason = f"node {node or self._claim.node} could not read node 0's checkpoint"
                raise CutShortError(Ending(Outcome.INTERRUPTED, reason))
        self.tell(go=True)

    def conclude(self, own: Ending) -> Ending:
        """Tell the others how this node ended. Node 0 waits for them, and answers for all.

        Ranks crash when a peer goes, so an interruption anywhere outweighs every failure.
        """
        if not self.reports or own is self._concluded:
            return own
        self._concluded = self._conclude(own)
        return self._concluded

    def _conclude(self, own: Ending) -> Ending:
        if own.reason and not own.reason.startswith("node "):
            own = replace(own, reason=f"node {self._claim.node}: {own.reason}")
        ended = time.time()
        self.tell(ending=own, ended=ended)
        if self._claim.node:
            return own
        while any(not r.ending for n, r in self.reports.items() if n not in self.lost):
            self._claim.check()
            if self._notices.elapsed > self._notices.grace * 0.9 or self._notices.hurried:
                return min(Ending(Outcome.INTERRUPTED, self._notices.cause), own, key=_weight)
            if own.outcome is Outcome.DONE and (trouble := self.trouble):
                own, ended = trouble, time.time()
                self.tell(ending=own, ended=ended)
            time.sleep(0.01)
        endings = [(ended, own), *((r.ended, r.ending) for r in self.reports.values() if r.ending)]
        if self.lost and (trouble := self.trouble):
            endings.append((0, trouble))
        return min(endings, key=lambda pair: (_weight(pair[1]), pair[0]))[1]

    def _run(self) -> None:
        while True:
            self._wake.clear()
            is_ending = self._own.ending or self._notices.received or self.trouble
            try:
                self._report(_HURRIED_BEAT if is_ending else self._beat)
                self._listen(is_due=bool(is_ending) or time.monotonic() < self._hurry_until)
            except (RespotError, OSError) as error:  # Their silence may be our own outage.
                _log.debug("cannot hear the other nodes: %s", error)
                self._heard = dict.fromkeys(self._heard, time.monotonic())
            pause = _POLL
            if is_ending or time.monotonic() < self._hurry_until:
                pause = min(_POLL, max(_HURRIED_POLL, (time.monotonic() - self._news) / 10))
            self._wake.wait(_HURRIED_POLL if self._notices.received or self.trouble else pause)

    def _report(self, interval: float) -> None:
        claim, recorder = self._claim, self._recorder
        own = replace(self._own, noticed=self._notices.received)
        if claim.node and not self._is_alarmed and (own.noticed or own.ending or own.late):
            node_messages.raise_alarm(claim.store, claim.key, claim.number, Alarm(own.noticed))
            self._is_alarmed = True
        if own != self._written or time.monotonic() - self._written_at >= interval:
            roles = dict(recorder.roles) if claim.node else {}
            beat, step = time.monotonic_ns(), recorder.step
            activity = max(self._console.last_output, recorder.last_message)
            report = replace(own, beat=beat, roles=roles, step=step, activity=activity)
            node_messages.write_report(claim.store, claim.key, claim.number, claim.node, report)
            self._written, self._written_at = own, time.monotonic()

    def _listen(self, *, is_due: bool) -> None:
        claim = self._claim
        if not (claim.node or self._is_alarmed or self._notices.received):
            if alarm := node_messages.read_alarm(claim.store, claim.key, claim.number):
                self._is_alarmed = True
                self.hurry()
                if alarm.noticed:
                    self._notices.give("another node has a notice")
            elif not is_due and time.monotonic() - self._read_all < self._beat / 2:
                return
        self._read_all = time.monotonic()

        def read(node: int) -> Report | None:
            return node_messages.read_report(claim.store, claim.key, claim.number, node)

        for node, report in zip(self.reports, in_parallel(read, self.reports), strict=True):
            if report and report != self.reports[node]:
                self._hear(node, report)
            elif self._is_lost(node):
                self.lost.add(node)

    def _hear(self, node: int, report: Report) -> None:
        if report.noticed:  # Before its ending can be seen.
            self._notices.give("another node has a notice")
        if report.activity != self.reports[node].activity:
            self.last_activity = time.monotonic()
        if report.asked != self.reports[node].asked:
            self.hurry()
        self._recorder.hear(report.step, report.roles)
        self.reports[node], self._heard[node] = report, time.monotonic()

    def _is_lost(self, node: int) -> bool:
        silence = time.monotonic() - self._heard[node]
        if self._own.ending and min(silence, time.time() - self._own.ended) > _LAST_SILENCE:
            return True
        # Its replacement, or its last word, is quicker proof than silence.
        is_in_doubt = self.reports[0].is_left if self._claim.node else self._is_alarmed
        is_in_doubt = is_in_doubt or self._notices.received or bool(self._own.ending)
        join = (
            silence > 1
            and is_in_doubt
            and node_messages.read_join(self._claim.store, self._claim.key, node)
        )
        return silence > heartbeat.FRESH or bool(join and join.nonce != self._nonces[node])


def _weight(ending: Ending) -> int:
    return {Outcome.GAVE_UP: -1, Outcome.INTERRUPTED: 0, Outcome.DONE: 2}.get(ending.outcome, 1)
