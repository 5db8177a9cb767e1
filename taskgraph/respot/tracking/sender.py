"""The sender: a process that copies a task's rows to its trackers, and can be killed at any time.

Its job is the first line of its stdin. `open`, `notice`, `offline ID` (of a script's run) or
`finish` may follow on each further line. It reports on stdout, as JSON lines. Its stderr is for
debug lines, and after a crash ends in the cause. It is run as `python -m respot.tracking.sender`.
"""

from __future__ import annotations

import json
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from respot.base import debug
from respot.base.notice_signals import NOTICE_SIGNALS
from respot.base.retry import Backoff
from respot.base.run_names import RunName
from respot.journal.records import Outcome
from respot.settings.flags import from_values
from respot.settings.tracking import TrackingSettings
from respot.store.api import Store
from respot.store.heartbeat import is_live
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.tracking.api import Run
from respot.tracking.copier import Copier, OvertakenError
from respot.tracking.sender_process import cause_of
from respot.tracking.wandb.script_runs import ScriptRuns

_INTERVAL = 3.0
_LONGEST_PAUSE = 60.0
# A store reads these again, as it renews its credentials.
_OF_THE_STORE = re.compile(r"HOME|PATH|(AWS|AZURE|BOTO|CLOUDSDK|GOOGLE|TASKCLUSTER)_.*")


class _OwnStore:
    """The store is opened with the entrypoint's variables. Only then come the task's."""

    def __init__(self, url: str, environment: Mapping[str, str]) -> None:
        self._url, self._environment = url, dict(environment)
        self._store: Store | None = None
        self._lock = threading.Lock()
        home = environment.get("HOME")
        if home and os.path.exists(netrc := os.path.join(home, ".netrc")):
            self._environment.setdefault("NETRC", netrc)

    def open(self, holder: str | None) -> Store:
        with self._lock:
            if self._store is None:
                self._store = open_store(self._url, holder=holder)
                given = self._environment.items()
                os.environ.update({k: v for k, v in given if not _OF_THE_STORE.fullmatch(k)})
            return self._store


class _Sender:
    def __init__(self, job: Mapping[str, Any]) -> None:
        self.told: set[str] = set()
        self.finishing = threading.Event()
        self._settings = from_values(TrackingSettings, job["settings"])
        self._store = _OwnStore(job["store"], job["environment"])
        self._key: str = job["key"]
        self._is_sync: bool = job["once"]
        self._folder = Path(job["folder"])
        self._reports = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # The trackers' libraries print too.

    def serve(self, tracker: str) -> None:
        """Each tracker has a thread, so that one which hangs holds up no other."""
        copier, backoff = None, Backoff(2 * _INTERVAL, _LONGEST_PAUSE)
        holder = None if self._is_sync else self._key  # `sync` is no attempt.
        runs: dict[RunName, Run] = {}
        was_reset, scripts = False, ScriptRuns(self._settings.wandb)

        def on_stop(was_set: bool) -> None:
            if holder and not self.finishing.is_set():
                self._report(tracker, "stopped", "before it was opened" if was_set else "")

        while True:
            is_last = self.finishing.is_set()
            try:
                _keep_folder(self._folder)
                if copier is None:
                    journal = Journal(self._store.open(holder), self._key)
                    copier = Copier(tracker, journal, self._settings, runs, on_stop)
                copier.copy(opened="open" in self.told, preempting="notice" in self.told)
                try:
                    if tracker == "wandb":
                        self._fill(scripts, journal, is_last)
                finally:
                    if is_last:
                        copier.close()
                self._report(tracker, "sent" if is_last else "sending")
                backoff.succeeded()
                pause, was_reset = _INTERVAL, False
            except OvertakenError:
                self._report(
                    tracker, "failing", "a newer attempt has begun, and sends its own metrics"
                )
                os._exit(0)
            except ImportError as error:
                traceback.print_exc()
                self._report(tracker, "failing", f"{error}; install respot[{tracker}]")
                return
            except (Exception, SystemExit) as error:  # Whatever a tracker's library raises.
                traceback.print_exc()
                scripts.forget_if_lost()
                if any(run.reset_if_lost() for run in runs.values()):
                    runs.clear()
                    if copier and not was_reset:
                        copier, was_reset = None, True
                        continue
                self._report(tracker, "failing", cause_of(error))
                copier, pause = None, backoff.failed()
            if is_last:
                return
            self.finishing.wait(pause)

    def _fill(self, scripts: ScriptRuns, journal: Journal, is_last: bool) -> None:
        offline = [w.partition(" ")[2] for w in list(self.told) if w.startswith("offline ")]
        if not is_last:
            return scripts.follow(journal, offline)
        # After an interruption time is short, and the next attempt sees to the rest.
        state = journal.state()
        end = state.attempt and state.attempt.end
        is_all = self._is_sync or (end and end.outcome is not Outcome.INTERRUPTED)
        is_running = self._is_sync and is_live(journal.store, state)
        return scripts.finish(journal, None if is_all else offline, is_live=is_running)

    def _report(self, tracker: str, state: str, error: str = "") -> None:
        self._reports.write(json.dumps([tracker, state, error]) + "\n")


def _keep_folder(folder: Path) -> None:
    """Cleaners of the temporary folder take what has lain there for days."""
    with suppress(OSError):  # A tracker that cannot do without it will say so.
        for path in (folder.parent, folder):
            path.mkdir(mode=0o700, exist_ok=True)
        os.chdir(folder)


def _crash(failure: threading.ExceptHookArgs) -> None:
    """The process must not run on without one of its threads."""
    try:
        traceback.print_exception(failure.exc_value)
    finally:
        os._exit(1)


def main() -> None:
    threading.excepthook = _crash
    debug.show_if_asked()
    sys.stdout = sys.stderr  # What is buffered would be lost at `os._exit`.
    for number in NOTICE_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, NOTICE_SIGNALS)
    job = json.loads(sys.stdin.readline())
    sender = _Sender(job)
    if job["once"]:
        sender.finishing.set()
    threads = [threading.Thread(target=sender.serve, args=(name,)) for name in job["trackers"]]

    def listen() -> None:
        for word in map(str.strip, sys.stdin):
            sender.told.add(word)
            if word == "finish":
                sender.finishing.set()
        os._exit(1)  # Whoever started it is gone.

    for thread in (threading.Thread(target=listen), *threads):
        thread.start()
    for thread in threads:
        thread.join()
    os._exit(0)  # The trackers' own exit handlers would wait for a server that is down.


if __name__ == "__main__":
    main()
