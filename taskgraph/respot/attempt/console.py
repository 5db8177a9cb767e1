"""The attempt's output: passed on unchanged, and kept in the log with secrets masked."""

from __future__ import annotations

import os
import select
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from respot.base.secrets import Masker, masked
from respot.journal.printed_metrics import LineReader, Parser

KeepRow = Callable[[int | None, dict[str, float]], None]  # one that the command has printed
STDOUT, STDERR = 1, 2
_MOST_WARNINGS, _LONGEST_WARNING = 8, 600


class Console:
    def __init__(self) -> None:
        self.last_output = time.monotonic()
        self._log: Callable[[bytes], None] | None = None
        self._early: deque[bytes] = deque(maxlen=20)  # said before there was a log
        self.warnings: list[str] = []  # the first few, masked
        self.warned = threading.Event()
        self._said: set[str] = set()
        self._mid_line = False
        self._closing = False
        self._parsers: Sequence[Parser] = ()
        self._sources: list[int] = []
        self._reading = threading.Lock()
        self._pumps: list[threading.Thread] = []

    def keep_in(self, log: Callable[[bytes], None]) -> None:
        self._log = log
        while self._early:
            log(self._early.popleft())

    def catch_up(self) -> None:
        """Wait a moment for metrics that the command has printed and we have yet to read."""
        deadline = time.monotonic() + 1
        while self._parsers and time.monotonic() < deadline:
            with self._reading:
                if not select.select(self._sources, [], [], 0)[0]:
                    return
            time.sleep(0.002)

    def say(self, message: str) -> None:
        """Print one of respot's own lines."""
        start, self._mid_line = "\n" if self._mid_line else "", False
        line = f"{start}respot: {message}\n"
        self._keep(masked(line).encode(errors="backslashreplace"))
        _write(STDERR, line.encode(errors="backslashreplace"))

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.say(message)

    def warn(self, message: str) -> None:
        """Say once that something will not come back. `status` and the report show it too."""
        if (line := f"warning: {message}") not in self._said:
            self.say_once(line)
            if len(self.warnings) < _MOST_WARNINGS:
                text = masked(message).encode(errors="backslashreplace").decode()
                self.warnings.append(text[:_LONGEST_WARNING])
                self.warned.set()

    def report_crash(self, error: BaseException | None) -> str:
        """Show an error that respot did not expect. Gives a line for the end record."""
        self.say(
            f"this is a fault in respot:\n{''.join(traceback.format_exception(error))}".strip()
        )
        return f"respot failed with {error!r}"

    def pipes(self, parsers: Sequence[Parser], keep_row: KeepRow) -> tuple[int, int]:
        """Descriptors for the command's stdout and stderr. The caller closes them."""
        self._parsers, self._keep_row = parsers, keep_row
        out = self._pipe_to(STDOUT)
        with suppress(OSError):  # One of the two is closed.
            if os.path.sameopenfile(STDOUT, STDERR):  # One pipe keeps the two in order.
                return out, os.dup(out)
        return out, self._pipe_to(STDERR)

    def wait(self, seconds: float) -> None:
        """Wait for the command's output to end."""
        deadline = time.monotonic() + seconds
        for pump in self._pumps:
            pump.join(max(0, deadline - time.monotonic()))

    def close(self, give_up: Callable[[], bool]) -> None:
        """Pass on what is left in the pipes. Whoever reads our own output may be slow."""
        self._closing = True
        while any(pump.is_alive() for pump in self._pumps) and not give_up():
            self.wait(0.1)

    def _pipe_to(self, target: int) -> int:
        source, sink = os.pipe()
        self._sources.append(source)
        self._pumps.append(threading.Thread(target=self._pump, args=(source, target), daemon=True))
        self._pumps[-1].start()
        return sink

    def _pump(self, source: int, target: int) -> None:
        masker, lines = Masker(), LineReader(self._parsers)
        while True:
            closing = self._closing
            if not select.select([source], [], [], 0.5)[0] and not closing:
                continue
            with self._reading:
                chunk = os.read(source, 1 << 16) if select.select([source], [], [], 0)[0] else b""
                for row in lines.feed(chunk or b"\n") if self._parsers else ():
                    self._keep_row(*row)
                if not chunk:
                    self._sources.remove(source)
                    break
            self.last_output = time.monotonic()
            self._mid_line = not chunk.endswith(b"\n")
            self._keep(masker.feed(chunk))
            _write(target, chunk)
        self._keep(masker.finish())
        os.close(source)

    def _keep(self, data: bytes) -> None:
        if data:
            (self._log or self._early.append)(data)


def _write(descriptor: int, data: bytes) -> None:
    with suppress(OSError):  # Training goes on when nobody listens any more.
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
