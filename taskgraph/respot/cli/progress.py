"""How `run` shows itself: a live table on a terminal, and plain lines elsewhere."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from respot.cli.text import is_terminal
from respot.orchestrators.local.run import LocalTask, Progress
from respot.orchestrators.reconcile import Phase


@contextmanager
def open_progress() -> Iterator[Progress]:
    if is_terminal():
        from respot.cli.live_table import LiveTable  # rich is slow to import.

        with LiveTable() as table:
            yield table
    else:
        yield _Lines()


class _Lines(Progress):
    _stopping = False

    def changed(self, local: LocalTask) -> None:
        if local.phase is not Phase.WAITING or local.note:
            self._print(
                f"{local.task.label}: {local.phase.value}" + f" ({local.note})" * bool(local.note)
            )

    def printed(self, local: LocalTask, line: str) -> None:
        self._print(f"{local.task.label} | {line}")

    def refresh(self, tasks: Sequence[LocalTask], stopping: bool) -> None:
        if stopping and not self._stopping:
            self._stopping = True
            self._print("Saving, then stopping. Ctrl-C again stops at once.")

    def _print(self, line: str) -> None:
        # Ctrl-C also ends the `tee` that reads us, and the tasks still have to save.
        with suppress(OSError):
            print(line)
