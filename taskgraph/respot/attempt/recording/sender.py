"""The attempt's side of tracking. Nothing here may stop the command or delay a checkpoint."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from respot.attempt.context import Context
from respot.attempt.recording.recorder import Recorder
from respot.attempt.recording.script_runs import ScriptRuns
from respot.attempt.recording.stop_button import obey_stop
from respot.base.errors import explain
from respot.journal.records import End, Outcome
from respot.tracking.sender_process import SenderProcess
from respot.trainer import ranks

# Seconds that an attempt waits for its sender. After any end but the last, the next one sends too.
_AT_THE_END = 30.0
_OTHERWISE = 8.0
_SLOWEST_ARTIFACT = 5e6  # bytes a second
_RESTART_PAUSE = 10.0


class SenderControl:
    def __init__(self, context: Context, recorder: Recorder, script_runs: ScriptRuns) -> None:
        self._context, self._script_runs = context, script_runs
        self._settings = settings = context.settings
        self._claim, self._console, self._notices = context.claim, context.console, context.notices
        self._recorder, self._folder = recorder, context.scratch / "sender"
        self._environment: Mapping[str, str] = settings.environment
        tracking = settings.tracking
        # Of several entrypoints that a launcher starts, only one may make runs.
        policy = tracking.wandb.ranks
        is_lead = policy == "last" or ranks.is_lead(self._environment, policy)
        is_lead = is_lead if settings.nodes == 1 else not settings.node
        is_online = tracking.wandb.mode_in(self._environment) == "online"
        self._states = dict.fromkeys(tracking.trackers(wandb=is_online) if is_lead else (), "idle")
        is_chosen = tracking.wandb.mode != "auto" or self._environment.get("WANDB_MODE")
        self._lacks_key = is_lead and not (is_chosen or self._states)
        self._sender: SenderProcess | None = None
        self._started = -math.inf
        self._told: list[str] = []
        recorder.trackers = self._states

    @property
    def has_started(self) -> bool:
        return self._sender is not None

    def tend(self) -> None:
        """Start the sender once there is something to send, and again if it has died."""
        has_past = self._claim.state.origin or self._claim.attempt.previous is not None
        is_wanted = self._settings.metrics or self._recorder.has_heartbeats
        # The script sends its own rows to W&B.
        has_rows = self._recorder.step is not None or (
            self._recorder.logged_step is not None and list(self._states) != ["wandb"]
        )
        if self._lacks_key and self._recorder.readings.step is not None:
            self._say_no_key()
        offline = [f"offline {id}" for id in self._script_runs.offline if "wandb" in self._states]
        if self._states and (is_wanted or has_past or has_rows or offline):
            if time.monotonic() - self._started > _RESTART_PAUSE:
                self._start()
            due = ["open"] * bool(is_wanted) + ["notice"] * bool(self._notices.received) + offline
            for word in (word for word in due if word not in self._told):
                if self._sender:
                    self._told.append(word)
                    self._sender.tell(word)

    def finish(self, end: End) -> None:
        """Give the sender a little time for the rest. Call it after the end record."""
        output, notices = self._claim.state.output, self._notices
        artifact = (
            output if self._settings.tracking.wandb.artifact and "wandb" in self._states else None
        )
        self.tend()
        is_cut = self._script_runs.has_unfinished and end.outcome is not Outcome.INTERRUPTED
        if not (self._sender or artifact or (is_cut and "wandb" in self._states)):
            return
        self._start()
        if not (sender := self._sender):
            return
        sender.tell("finish")
        seconds = _AT_THE_END if end.outcome is Outcome.DONE else _OTHERWISE
        deadline = (
            time.monotonic() + seconds + (artifact.size / _SLOWEST_ARTIFACT if artifact else 0)
        )
        while sender.is_running and time.monotonic() < deadline and not notices.hurried:
            if notices.elapsed > notices.grace - 1:
                break
            sender.wait(0.1)
        self.close()
        if unsent := [name for name, state in self._states.items() if state != "sent"]:
            later = "`respot sync`" if end.outcome is Outcome.DONE else "the next attempt"
            self._console.say(f"warning: {' and '.join(unsent)} may lack rows; {later} sends them")

    def close(self) -> None:
        if self._sender:
            self._sender.close()

    def _say_no_key(self) -> None:
        self._lacks_key = False
        if not self._script_runs.has_any:  # The script may have one, and says so itself if not.
            self._console.say(
                "no tracker gets the metrics, as there is no W&B API key. The store keeps them "
                "for `respot sync`. Set WANDB_API_KEY, or set W&B's mode to offline or disabled"
            )

    def _start(self) -> None:
        if self._sender and self._sender.is_running:
            return
        claim, self._started = self._claim, time.monotonic()
        try:
            for folder in (self._folder.parent, self._folder):  # A cleaner may have been there.
                folder.mkdir(mode=0o700, exist_ok=True)
            self._sender = SenderProcess(
                claim.store.url,
                claim.key,
                self._settings.tracking,
                list(self._states),
                self._environment,
                self._folder,
                self._hear,
                once=False,
            )
        except OSError as error:
            self._console.say_once(f"warning: cannot start the sender: {explain(error)}")
            return
        for word in self._told:
            self._sender.tell(word)

    def _hear(self, tracker: str, state: str, error: str) -> None:
        if state == "stopped":
            obey_stop(self._context, was_set=bool(error))
            return
        if state == "failing" and self._states[tracker] != state:
            self._console.say(
                f"warning: cannot send to {tracker}: {error}. The store keeps the rows"
            )
        self._states[tracker] = state
