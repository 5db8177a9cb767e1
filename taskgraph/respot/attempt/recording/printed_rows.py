"""The rows that are read from the command's output."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from respot.attempt.context import Context
from respot.attempt.recording.recorder import Recorder
from respot.base.recount import Recount
from respot.base.secrets import masked
from respot.store.curve.rows import before_resume

_Printed = tuple[int | None, float, dict[str, float]]  # with its time


class PrintedRows:
    def __init__(self, context: Context, recorder: Recorder, see: Callable[[int], None]) -> None:
        """`see` hears each step."""
        self._console, self._recorder, self._see = context.console, recorder, see
        claim, before = context.claim, None
        resumed = claim.attempt.resumed
        if context.settings.metrics and resumed and (resumed.step is None or resumed.is_label):
            before = context.retry_store(lambda: before_resume(claim.journal, resumed))
        self._recount = Recount[_Printed](before)
        self._last: tuple[int, dict[str, float]] | None = None

    def hear(self, step: int | None, metrics: dict[str, float]) -> None:
        self._keep(self._recount.add(step, metrics, (step, time.time(), masked(metrics))))

    def close(self) -> None:
        self._keep(self._recount.finish())

    def _keep(self, rows: Iterable[_Printed]) -> None:
        recorder, offset = self._recorder, self._recount.offset
        for own, at, metrics in rows:
            if (step := recorder.step if own is None else own + offset) is None:
                continue
            if offset and not self._last:
                self._console.say(
                    f"the command counts from {own} again, with new values, so its rows go on "
                    f"from step {step}. If it has not loaded the checkpoint, it is starting over"
                )
            self._see(step)
            recorder.reach(step)
            if metrics and (step, metrics) != self._last:  # Progress bars print one many times.
                self._last = (step, metrics)
                recorder.keep_printed(step, at, metrics)
