"""The sender: a process that copies a task's rows to its trackers, and can be killed at any time.

Its job is the first line of its stdin. The word `open`, `notice` or `finish` may follow on each
further line. It reports on stdout, as JSON lines. Its stderr is for debug lines, and after a crash
ends in the cause. It is run as `python -m respot.tracking.sender`.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import traceback

from respot.base import debug
from respot.base.retry import Backoff
from respot.base.run_names import RunName
from respot.settings.flags import from_values
from respot.settings.tracking import TrackingSettings
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.tracking.api import Run
from respot.tracking.copier import Copier, OvertakenError
from respot.tracking.sender_process import cause_of
from respot.tracking.wandb.offline import sync_offline_folders

_INTERVAL = 3.0
_LONGEST_PAUSE = 60.0


class _Sender:
    def __init__(
        self, store: str, key: str, settings: TrackingSettings, offline_folders: bool
    ) -> None:
        self.told: set[str] = set()
        self.finishing = threading.Event()
        self._store, self._key, self._settings = store, key, settings
        self._offline_folders = offline_folders
        self._reports = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # The trackers' libraries print too.

    def serve(self, tracker: str) -> None:
        """Each tracker has a thread, so that one which hangs holds up no other."""
        copier, backoff = None, Backoff(2 * _INTERVAL, _LONGEST_PAUSE)
        holder = None if self._offline_folders else self._key  # `sync` is no attempt.
        runs: dict[RunName, Run] = {}
        while True:
            is_last = self.finishing.is_set()
            try:
                if copier is None:
                    journal = Journal(open_store(self._store, holder=holder), self._key)
                    copier = Copier(tracker, journal, self._settings, runs)
                copier.copy(opened="open" in self.told, preempting="notice" in self.told)
                if is_last:
                    copier.close()
                    if tracker == "wandb" and self._offline_folders:
                        sync_offline_folders(journal)
                self._report(tracker, "sent" if is_last else "sending")
                backoff.succeeded()
                pause = _INTERVAL
            except OvertakenError:
                self._report(tracker, "failing", "a newer attempt has begun, and sends for itself")
                os._exit(0)
            except ImportError as error:
                traceback.print_exc()
                self._report(tracker, "failing", f"{error}; install respot[{tracker}]")
                return
            except (Exception, SystemExit) as error:  # Whatever a tracker's library raises.
                traceback.print_exc()
                self._report(tracker, "failing", cause_of(error))
                copier, pause = None, backoff.failed()
            if is_last:
                return
            self.finishing.wait(pause)

    def _report(self, tracker: str, state: str, error: str = "") -> None:
        self._reports.write(json.dumps([tracker, state, error]) + "\n")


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
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm signals every process of a job.
    job = json.loads(sys.stdin.readline())
    settings = from_values(TrackingSettings, job["settings"])
    sender = _Sender(job["store"], job["key"], settings, job["once"])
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
