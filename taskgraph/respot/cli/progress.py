"""How `run` shows itself: a live table on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from respot.orchestrators.local.run import LocalTask, Progress
from respot.orchestrators.reconcile import Phase


@contextmanager
def open_view() -> Iterator[Progress]:
    if sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb":
        from respot.cli.live_table import LiveView

        with LiveView() as view:
            yield view
    else:
        yield _Lines()


class _Lines:
    def __init__(self) -> None:
        self._stopping = False

    def changed(self, job: LocalTask) -> None:
        if job.phase is not Phase.WAITING or job.note:
            self._print(f"{job.task.label}: {job.phase.value}" + f" ({job.note})" * bool(job.note))

    def printed(self, job: LocalTask, line: str) -> None:
        self._print(f"{job.task.label} | {line}")

    def refresh(self, jobs: Sequence[LocalTask], stopping: bool) -> None:
        if stopping and not self._stopping:
            self._stopping = True
            self._print("Saving, then stopping. Ctrl-C again stops at once.")

    def _print(self, line: str) -> None:
        # Ctrl-C also ends the `tee` that reads us, and the tasks still have to save.
        with suppress(OSError):
            print(line)
