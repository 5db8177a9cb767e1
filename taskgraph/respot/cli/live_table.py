"""The live table of `run`."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from respot.base.units import duration_text
from respot.orchestrators.local.run import LocalTask, Progress
from respot.orchestrators.reconcile import Phase

_STYLES = {
    Phase.RUNNING: "cyan",
    Phase.ELSEWHERE: "cyan",
    Phase.FAILED: "red",
    Phase.STOPPED: "yellow",
    Phase.SKIPPED: "yellow",
    Phase.WAITING: "dim",
    Phase.QUEUED: "dim",
    Phase.DONE: "green",
    Phase.CACHED: "green",
}
_URGENCY = {phase: place for place, phase in enumerate(_STYLES)}
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x1f\x7f]")


class LiveTable(Progress):
    """It ignores an OSError: the terminal may be closed, and the tasks still have to save."""

    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stderr=False)
        self._tasks: Sequence[LocalTask] = ()

    def __enter__(self) -> LiveTable:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.refresh(self._tasks, stopping=False)
        with suppress(OSError):
            self._live.stop()

    def changed(self, local: LocalTask) -> None:
        if local.phase is Phase.FAILED and local.tail:
            self._print(f"{local.task.label} failed. Its last lines:", "red")
            for line in local.tail:
                self._print(f"  {line}")

    def printed(self, local: LocalTask, line: str) -> None:
        if line.startswith("respot: warning") or line.endswith("(exit 75)"):
            self._print(f"{local.task.label}: {line.removeprefix('respot: ')}", "yellow")

    def refresh(self, tasks: Sequence[LocalTask], stopping: bool) -> None:
        self._tasks = tasks
        # Where they do not all fit, those that need attention come first.
        urgent = sorted(tasks, key=lambda local: _URGENCY[local.phase])
        shown = {local.task.label for local in urgent[: max(1, self._console.height - 4)]}
        columns = [Column(no_wrap=True) for _ in range(4)]
        table = Table.grid(*columns, Column(no_wrap=True, ratio=1), padding=(0, 2), expand=True)
        for local in tasks:
            if local.task.label in shown:
                table.add_row(*_row(local))
        hidden = Counter(local.phase.value for local in tasks if local.task.label not in shown)
        counts = ", ".join(f"{count} {word}" for word, count in hidden.items())
        lines = [Text(f"and {counts}")] if hidden else []
        if stopping:
            lines.append(Text("Saving, then stopping. Ctrl-C again stops at once.", "yellow"))
        with suppress(OSError):
            self._live.update(Group(Text(), table, *lines), refresh=True)

    def _print(self, line: str, style: str = "") -> None:
        with suppress(OSError):
            self._console.print(Text(_CONTROL.sub("", line), style))


def _row(local: LocalTask) -> list[Text]:
    seconds = local.began and (local.ended or time.monotonic()) - local.began
    last = local.note
    if local.entrypoints:
        last = local.entrypoints[0].unfinished_line or (local.tail[-1] if local.tail else "")
    return [
        Text(local.phase.value, _STYLES[local.phase]),
        Text(local.task.label),
        Text("" if seconds is None else duration_text(seconds), justify="right"),
        Text(f"{local.attempts} attempts" if local.attempts > 1 else ""),
        Text(_CONTROL.sub("", last), "dim"),
    ]
