"""Keeps the attempt's log, rows and heartbeat in the store while it runs."""

from __future__ import annotations

import threading
import time
from pathlib import Path
from typing import Any

from respot.attempt.claim import Claim, SupersededError
from respot.attempt.console import Console
from respot.errors import RespotError
from respot.store import heartbeat
from respot.store.streams import StreamWriter


class Recorder:
    def __init__(self, claim: Claim, console: Console, scratch: Path) -> None:
        self.log = StreamWriter(claim.store, claim.key, claim.number, "log", scratch)
        self.rows = StreamWriter(claim.store, claim.key, claim.number, "rows", scratch)
        self.step: int | None = None
        self.roles: dict[str, dict[str, Any]] = {}
        self._claim = claim
        self._console = console
        self._stopped = threading.Event()
        console.keep_in(self.log.append)
        threading.Thread(target=self._run, daemon=True).start()

    def flush(self) -> None:
        self.rows.flush()
        self.log.flush()

    def close(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        claim, troubled = self._claim, False
        while not self._stopped.wait(heartbeat.INTERVAL):
            try:
                claim.renew()
                beat = heartbeat.Heartbeat(time.time(), self.step, dict(self.roles))
                heartbeat.write_heartbeat(claim.store, claim.key, claim.number, beat)
                self.flush()
                if troubled:
                    self._console.say("the store is back")
                troubled = False
            except SupersededError:
                return
            except (RespotError, OSError) as error:
                if not troubled and not self._stopped.is_set():
                    self._console.say(f"warning: {error}; the command goes on meanwhile")
                troubled = True
