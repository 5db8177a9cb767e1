"""Keeps the attempt's log, rows and heartbeat in the store while it runs."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

from respot.attempt.claim import SupersededError
from respot.attempt.context import Context, Fields, Handlers
from respot.attempt.recording.reads import Reads
from respot.attempt.recording.resume_check import ResumeCheck
from respot.base import linux
from respot.base.debug import best_effort
from respot.base.errors import RespotError, name_some
from respot.base.metric_names import find_metric, is_held_out
from respot.base.secrets import Masker, masked
from respot.base.units import count_text
from respot.journal import rules
from respot.journal.readings import Readings
from respot.store import heartbeat
from respot.store.curve.segments import RowWriter
from respot.store.paths import role_log
from respot.store.streams import StreamWriter
from respot.trainer import channel
from respot.trainer.channel import Message

_LEAST_PAUSE = 0.2  # A script imports its modules one by one, and each is news.
_AFTER_A_SAVE = 20  # rows
# Seconds between two writes with several nodes, as a bucket bills each: node 0's, and the others'.
_FIRST_OF_SEVERAL, _FURTHER = 15.0, 90.0


class Recorder:
    def __init__(self, context: Context, readings: Readings, reads: Reads) -> None:
        claim, console, scratch = context.claim, context.console, context.scratch
        log = role_log(f"node-{claim.node}") if claim.node else "log"
        self.log = StreamWriter(claim.store, claim.key, claim.number, log, scratch)
        self.rows = RowWriter(claim.store, claim.key, claim.number, claim.node, scratch)
        self.readings, self.reads, self.check = readings, reads, ResumeCheck(context)
        self.last_message = time.monotonic()  # from the command
        self.ranks: int | None = None
        self.step: int | None = None
        self.logged_step: int | None = None  # to the script's W&B run, so it may count anything
        trace = os.environ.pop(channel.TRACE_VARIABLE, None)
        self._trace = os.open(trace, os.O_WRONLY | os.O_APPEND) if trace else None
        self.roles: dict[str, dict[str, Any]] = {}
        self.trackers: dict[str, str] = {}
        self.has_heartbeats = False  # from the command
        self.phase = "restoring"
        self.garbled = 0  # lines from the command that could not be read
        self._role_logs: dict[str, tuple[StreamWriter, Masker]] = {}
        self._newest, self._rows_since = claim.state.checkpoint, _AFTER_A_SAVE
        self._scratch = scratch
        self._claim = claim
        self._console = console
        self._is_stopped = self._has_named_metric = self._wants_all = False
        self.handlers: Handlers = {
            Message.ROW: self._row,
            Message.STEP: lambda m: self._stepped(m["step"], m["role"]),
            Message.HEARTBEAT: self._heartbeat,
            Message.OUTPUT: lambda m: self._keep_output(m["role"], m["text"]),
            Message.TRACED: lambda m: self.trace({"witness": m["values"]}),
            Message.RANKS: lambda m: self._count_ranks(m["count"]),
        }
        console.keep_in(self.log.append)
        threading.Thread(target=self._run, daemon=True).start()

    def beat(self, role: str, state: dict[str, Any] | None = None) -> None:
        """Note a sign of life. A role keeps its last state until it reports another."""
        state = self.roles.get(role, {}).get("state", {}) if state is None else state
        self.roles[role] = {"time": time.time(), "state": state}

    def reach(self, step: int) -> None:
        if step != self.step:
            self.step = step
            self.trace({"step": step})

    def trace(self, event: dict[str, object]) -> None:
        if self._trace is not None:
            with best_effort("writing the drill's trace", OSError):
                channel.append_line(self._trace, event)

    def hear(self, step: int | None, roles: dict[str, dict[str, Any]]) -> None:
        """Add another node's signs of life to the heartbeat."""
        self.roles |= roles
        if step is not None and (self.step is None or step > self.step):
            self.reach(step)

    def keep_printed(self, step: int, at: float, metrics: dict[str, float]) -> None:
        self.rows.append(channel.line_of({"step": step, "time": at, "metrics": metrics}))
        self.readings.hear(step, at, metrics, is_step=True)
        self.check.hear_row(step, metrics)
        self._hurry_after_a_save()

    def hurry(self) -> None:
        """Have the next heartbeat come now."""
        self._wants_all = True
        self._console.warned.set()

    def flush(self, *, with_roles: bool = True) -> None:
        claim, attempt = self._claim, self._claim.attempt
        if bad := self.readings.diverged:
            self._console.say_once(f"warning: {bad}. The last healthy checkpoint stays")
            if not (claim.node or attempt.end or claim.state.diverged):
                claim.append("diverged", self.readings.record)
        warnings = tuple(self._console.warnings)
        if attempt.warnings != warnings and not (claim.node or attempt.end):
            claim.append("warning", lambda state: rules.warn(state, warnings))
        if not (claim.node or claim.attempt.end) and self.check.is_unrecorded:
            claim.append("check", lambda state: state)
        roles = [log for log, _ in list(self._role_logs.values()) if with_roles]
        for stream in (self.rows, self.log, *roles):
            stream.flush()

    def report_losses(self) -> None:
        if rows := self.rows.lost_lines + self.garbled:
            self._console.warn(f"the curve lacks {count_text(rows, 'row')}, as the disk was full")
        if lines := self.log.lost_lines:
            self._console.warn(f"the log lacks {count_text(lines, 'line')}, as the disk was full")

    def is_at_start(self) -> bool:
        """Whether the command has reported no step beyond the checkpoint that it was given."""
        resumed = self._claim.attempt.resumed
        step = self.logged_step if self.step is None else self.step
        return step is None or bool(resumed and resumed.step is not None and step <= resumed.step)

    def check_metric(self, *, is_done: bool = False) -> None:
        """Warn if `keep` goes by one that no evaluation has given."""
        wanted, checkpoints = self.readings.wanted, self._claim.state.checkpoints
        stored = {name for checkpoint in checkpoints for name in checkpoint.metrics}
        is_due = is_done or any(map(is_held_out, stored))
        if not (wanted and checkpoints and is_due) or self._has_named_metric:
            return
        if not find_metric(wanted, names := sorted({*stored, *self.readings.names})):
            self._has_named_metric = True
            self._console.warn(
                f'"{wanted}" has not been logged, so no checkpoint is kept as the best.'
                + (f" These have: {name_some(names, 20)}" if names else "")
            )

    def close(self) -> None:
        self._is_stopped = True
        self._console.warned.set()

    def _row(self, message: Fields) -> None:
        row = message["row"]
        is_step = "script" not in row or bool(row["script"]["axis"])
        self.readings.hear(row["step"], row["time"], row["metrics"], is_step=is_step)
        if is_step and not row.get("role"):
            self.check.hear_row(row["step"], row["metrics"])
        self._hurry_after_a_save()
        if "script" in row:
            self.logged_step = row["step"]
            self.trace({"logged": row["step"]})
            self.beat(message["role"])
        else:
            self._stepped(row["step"], message["role"])

    def _hurry_after_a_save(self) -> None:
        """The first rows may be of the saved step, and no resume would log those again."""
        if (newest := self._claim.state.checkpoint) != self._newest:
            self._newest, self._rows_since = newest, 0
        self._rows_since += 1
        if self._rows_since <= _AFTER_A_SAVE:
            self._console.warned.set()

    def _stepped(self, step: int, role: str) -> None:
        self.reach(step)
        self.beat(role)

    def _heartbeat(self, message: Fields) -> None:
        self.has_heartbeats = True
        self.beat(masked(str(message["role"])), masked(message["state"]))

    def _count_ranks(self, ranks: int) -> None:
        resumed = self._claim.attempt.resumed
        before = resumed.ranks if resumed else None
        self.ranks = ranks
        if before and before != ranks:
            self.check.note("number of ranks", before, ranks)
            self._console.say_once(
                f"warning: the checkpoint is of {count_text(before, 'rank')}, and now there are "
                f"{ranks}. Batches and random numbers will differ from an undisturbed run's"
            )

    def _keep_output(self, role: str, text: str) -> None:
        if self._claim.node and not role.startswith("rank-"):  # Node 0 may have that role too.
            role = f"{role}.node-{self._claim.node}"
        if role not in self._role_logs:
            claim = self._claim
            writer = StreamWriter(
                claim.store, claim.key, claim.number, role_log(role), self._scratch
            )
            self._role_logs[role] = (writer, Masker())
        writer, masker = self._role_logs[role]
        writer.append(masker.feed(text.encode(errors="backslashreplace")))

    def _beat_and_flush(self, *, with_roles: bool) -> None:
        claim = self._claim
        linux.release_buffers()  # What a transfer has left is the trainer's to use.
        claim.renew()
        self.beat(f"node-{claim.node}" if claim.node else "respot", {"phase": self.phase})
        if not claim.node:
            roles, trackers = dict(self.roles), masked(dict(self.trackers))
            step = self.logged_step if self.step is None else self.step
            beat = heartbeat.Heartbeat(time.time(), step, roles, trackers, self.reads.store())
            heartbeat.write_heartbeat(claim.store, claim.key, claim.number, beat)
        self.flush(with_roles=with_roles)

    def _run(self) -> None:
        claim, troubled, due, roles_due = self._claim, False, 0.0, 0.0
        pause = roles_pause = heartbeat.INTERVAL
        if claim.attempt.nodes > 1:
            pause, roles_pause = _FURTHER if claim.node else _FIRST_OF_SEVERAL, _FURTHER
        warnings = 0
        while True:
            self._console.warned.wait(due - time.monotonic())
            self._console.warned.clear()
            if self._is_stopped:
                return
            has_news = self._wants_all or warnings != len(self._console.warnings)
            self._wants_all, warnings, now = False, len(self._console.warnings), time.monotonic()
            try:
                if now >= due or has_news:
                    due = now + min(pause, heartbeat.INTERVAL)  # unless it works
                    self._beat_and_flush(with_roles=now >= roles_due)
                    due, roles_due = (
                        now + pause,
                        now + roles_pause if now >= roles_due else roles_due,
                    )
                    if troubled:
                        self._console.say("the store is back")
                    troubled = False
                else:
                    self.rows.flush()
            except SupersededError:
                return
            except (RespotError, OSError) as error:
                if not troubled and not self._is_stopped:
                    self._console.say(f"warning: {error}; the command goes on meanwhile")
                troubled = True
            time.sleep(_LEAST_PAUSE)
