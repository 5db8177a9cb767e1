"""Stands between a script's `wandb.log` and the SDK: rows go to the store, and to W&B once each."""

from __future__ import annotations

import fnmatch
import importlib
import itertools
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from respot.base.recount import Recount
from respot.trainer import channel
from respot.trainer.channel import Message
from respot.trainer.questions import SAVED, VERDICT, read
from respot.trainer.wandb.given import Given, as_respots
from respot.trainer.wandb.lines import (
    STATED,
    SUMMARIES,
    Lines,
    Logged,
    Past,
    axis_of,
    summary_of,
    tally,
)
from respot.trainer.wandb.sameness import plain_values

_AXES = ("train/global_step", "trainer/global_step", "global_step", "step", "iteration", "iter")
_MOST_HELD = 200_000
_COARSE_CLOCK = 5  # Linux stamps files by it.
_PLAIN = (int, float, str, bool)
# What a call gave, those values as they are sent, `step` and `commit`.
_Call = tuple[Mapping[str, Any], dict[str, Any], int | None, bool | None]


class CopiedRun:
    """The store gets a copy of each row, and the SDK gets each call as it was made."""

    def __init__(
        self, run: Any, log: Callable[..., Any], past: Past, curve: str, role: str
    ) -> None:
        self.run, self.pid, self.is_closed = run, os.getpid(), False
        self.lines = Lines(past, self._keep, run.summary._as_dict() if past.unknown else {})
        self._recount = Recount[_Call](past.before)
        self._log, self._curve, self._role = log, curve, role
        self._totals = past.totals
        self._corrects = bool(past.totals) and not run.disabled  # The SDK's own start afresh.
        self._axes, self._has_warned = list(_AXES), False
        self._summaries: dict[str, list[str]] = {}  # by a name or a glob
        self._lock = threading.RLock()  # A signal handler may log too.
        with self._surviving():
            self._begin()
        self._given = Given(run, past.given)

    def log(self, data: Mapping[str, Any], step: int | None, commit: bool | None) -> None:
        with self._lock, self._surviving():
            values = _as_sent(self.run, data, self.lines.cursor if step is None else step)
            axis = "" if step is not None else axis_of(values, self._axes)
            self._given.forget(values)
            others = {name: value for name, value in values.items() if name != axis}
            at = int(values[axis]) if axis else step
            self._take(self._recount.add(at, others, (data, values, step, commit)))

    def define(self, name: str, step_metric: object, summary: str | None) -> None:
        with self._lock, self._surviving():
            axis = getattr(step_metric, "name", step_metric)
            # The curve has one axis. By epochs, the rows between two would all fall on one step.
            if isinstance(axis, str) and name == "*":
                self._axes = [axis, *_AXES]
            elif isinstance(axis, str) and "epoch" not in axis and len(self._axes) == len(_AXES):
                self._axes.append(axis)
            if wanted := [word for word in (summary or "").lower().split(",") if word in SUMMARIES]:
                self._summaries[name] = wanted
                self._correct(self._totals)

    def close(self, *, is_whole: bool) -> None:
        with self._lock, self._surviving():
            if not self.is_closed:
                self.is_closed = True
                self._take(self._recount.finish())
                self.lines.close(self._axes, time.time(), is_whole=is_whole)
                self._finish(is_whole)
                if verdict := read(VERDICT):
                    self.run.summary["respot/resume"] = verdict[0]

    def _begin(self) -> None:
        """What the script has put in its summary is newer than these rows."""

    def _take(self, calls: Iterable[_Call]) -> None:
        for data, values, step, commit in calls:
            if (offset := self._recount.offset) and step is not None:
                step += offset
            elif offset and (axis := axis_of(values, self._axes)):
                values[axis] += offset
            is_in_time = True
            if self.lines.counts(step):
                self.lines.count(values, commit, self._axes, _moment)
            else:
                is_in_time = self.lines.log(values, step, commit, time.time())
            self._pass_on(data if self.run.disabled else values, step, commit, is_in_time)

    def _pass_on(self, data: Any, step: int | None, commit: bool | None, is_in_time: bool) -> None:
        self._log(self.run, data, step=step, commit=commit)
        self._correct({name for row in self._completed() for name in row.values})

    def _finish(self, is_whole: bool) -> None:
        if self._corrects and self._summaries and self.lines.complete:
            self._log(self.run, {}, commit=True)  # At the end it would undo the correction.
        self._correct({name for row in self._completed() for name in row.values})

    def _completed(self) -> Iterator[Logged]:
        while self.lines.complete:
            yield self.lines.complete.popleft()

    def _keep(self, row: Logged) -> None:
        if not row.is_repeat:
            tally(self._totals, row.values)
        metrics = dict(plain_values(row.values))
        rest = {name: value for name, value in row.values.items() if name not in metrics}
        own = {"rest": rest, "is_open": row.is_open, "is_repeat": row.is_repeat}
        script = {"line": row.line, "axis": row.axis, **{k: v for k, v in own.items() if v}}
        stored = {"step": row.step, "time": row.time, "metrics": metrics, "script": script}
        channel.send(Message.ROW, role=self._role, row=stored | {"role": self._curve})

    def _summarized(self, names: Iterable[str]) -> dict[str, Any]:
        found = {}
        for name in filter(self._totals.__contains__, names if self._summaries else ()):
            globs = (w for glob, w in self._summaries.items() if fnmatch.fnmatchcase(name, glob))
            if wanted := self._summaries.get(name) or next(globs, None):
                found[name] = summary_of(self._totals[name], wanted)
        return found

    def _correct(self, names: Iterable[str]) -> None:
        if self._corrects and (summary := self._summarized(names)):
            self.run.summary.update(summary)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """The SDK's own process ends at a signal to the whole job, and the trainer must save."""
        try:
            with as_respots():
                yield
        except Exception as error:
            if not is_lost_service(error):
                raise
            if not self._has_warned:
                self._has_warned = True
                channel.warn("the W&B SDK's own process is gone. The store keeps the script's rows")


class SentRun(CopiedRun):
    """W&B gets whole rows that it lacks. With `holds`, only once a checkpoint vouches for them."""

    def __init__(
        self, run: Any, log: Callable[..., Any], past: Past, curve: str, role: str, *, holds: bool
    ) -> None:
        self._next, self._top, self._holds = past.next_line, past.top, holds
        self._held: deque[Logged] = deque()
        super().__init__(run, log, past, curve, role)
        if holds:
            threading.Thread(target=self._follow_checkpoints, daemon=True).start()

    def _begin(self) -> None:
        self._send(list(self._completed()))

    def _pass_on(self, data: Any, step: int | None, commit: bool | None, is_in_time: bool) -> None:
        if not is_in_time:
            sys.modules["wandb"].termwarn(f"Step {step} is over, so W&B ignores its new data.")
        self._take_completed()
        if len(self._held) > _MOST_HELD:
            channel.warn(
                f"W&B gets rows before a checkpoint has them, as {_MOST_HELD:,} came without a "
                "checkpoint"
            )
            self._release(self._held[_MOST_HELD // 2].time)

    def _finish(self, is_whole: bool) -> None:
        self._take_completed()
        self._release(float("inf") if is_whole else _saved_at())

    def _take_completed(self) -> None:
        for row in self._completed():
            if row.line >= self._next and not self._holds:
                self._send([row])
                self._correct(row.values)
                continue
            if row.line >= self._next:
                self._held.append(row)
            # Scripts read their summary back.
            self.run.summary.update(row.values | self._summarized(row.values))

    def _follow_checkpoints(self) -> None:
        while not self.is_closed:
            with self._lock, self._surviving():
                if not self.is_closed:
                    self._release(_saved_at())
            time.sleep(0.5)

    def _release(self, until: float) -> None:
        rows = []
        while self._held and self._held[0].time <= until:
            rows.append(self._held.popleft())
        if rows:  # The summary is ahead of them.
            names, summary = {n for row in rows for n in row.values}, self.run.summary._as_dict()
            self._send(rows)
            self.run.summary.update({name: summary[name] for name in names & summary.keys()})

    def _send(self, rows: Iterable[Logged]) -> None:
        for row in rows:
            # Another process may log to the run too, so a line is stated only where it must be.
            is_counted = row.axis != STATED and row.line > self._top
            values = {"_timestamp": row.time, **row.values}
            self._log(self.run, values, step=None if is_counted else row.line, commit=True)


def is_lost_service(error: BaseException) -> bool:
    names = ("MailboxClosedError", "HandleAbandonedError", "AlreadyJoinedError")
    return isinstance(error, ConnectionError) or type(error).__name__ in names


def _saved_at() -> float:
    return float((read(SAVED) or [0])[0])


def _moment(has_step: bool) -> float:
    """Only its time puts a row with no step before or after a save. Files' times are coarse."""
    if has_step or sys.platform != "linux":
        return time.time()
    tick, folder = time.clock_gettime_ns(_COARSE_CLOCK), os.environ[channel.CHECKPOINTS_VARIABLE]
    with suppress(OSError), os.scandir(folder) as entries:
        paths = [folder, *(entry.path for entry in itertools.islice(entries, 8))]
        if any(os.stat(path).st_mtime_ns >= tick for path in paths):
            return time.time()
    return tick / 1e9


def converters() -> tuple[Callable[..., Any], Callable[[object], str]]:
    """The SDK's own, for a row's media and for the values that are left."""
    media = importlib.import_module("wandb.sdk.data_types.utils").history_dict_to_json
    return media, importlib.import_module("wandb.util").json_dumps_safer_history


def _as_sent(run: Any, data: Mapping[str, Any], step: int) -> dict[str, Any]:
    """As JSON, now: a figure or a tensor may change before it is sent. Media upload at once."""
    values = dict(data)
    others = {name: value for name, value in values.items() if type(value) not in _PLAIN}
    if not others:
        return values
    for name in others:
        del values[name]
    if run.disabled:
        return values | _numbers(others)
    to_json, dumps = converters()
    converted = to_json(run, run._serialize_custom_charts(dict(others)), step, True)
    values |= {name: json.loads(dumps(v)) for name, v in converted.items()}
    # The SDK makes null of NumPy's NaN, and a loss that has blown up must show.
    return values | _numbers({n: v for n, v in others.items() if values.get(n, 0) is None})


def _numbers(values: Mapping[Any, Any]) -> dict[str, Any]:
    """A disabled run has no place for media."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        with suppress(Exception):  # It is no single number.
            if isinstance(value, Mapping):
                found[str(name)] = _numbers(value)
            elif type(number := value.item() if hasattr(value, "item") else value) in _PLAIN:
                found[str(name)] = number
    return found
