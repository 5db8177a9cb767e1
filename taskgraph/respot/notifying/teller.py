"""Sending each event once to each address, behind whatever else goes on.

Several processes may see an event. They take turns through numbered marks in the store: whoever
creates the next mark may try, and then writes how it went in the one after.
"""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.files.checksums import digest
from respot.notifying import deliver, events
from respot.notifying.events import Event
from respot.store import json_records
from respot.store.journal import Journal
from respot.store.paths import told_path

NO_APPRISE = "`notify` needs Apprise: install respot with its extra, [notify]"
_TURN = deliver.LONGEST + 10.0  # after which whoever was trying is taken for dead
_PAUSES = (20, 80, 300, 1200, 3600)  # between the tries
_START = 20.0  # for Apprise to load, on a busy machine


class Recipients(NamedTuple):
    """A task's `notify`."""

    to: Sequence[str]  # variables
    when: Sequence[str]
    stuck_after: float | None
    pipeline: str | None

    def wants(self, kind: str) -> bool:
        return bool(self.to) and kind in (self.when or ("failed", "stuck"))


class _Mark(Struct, frozen=True):
    state: str  # trying, failed or sent
    until: float = 0  # when the next may try


@dataclass
class _Delivery:
    has_begun: threading.Event = field(default_factory=threading.Event)
    is_settled: threading.Event = field(default_factory=threading.Event)  # sent, or failed once


class Teller:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._deliveries: dict[object, _Delivery] = {}

    def tell(
        self, event: Event, recipients: Recipients, label: str, journal: Journal | None
    ) -> None:
        """Return at once. An address that this process lacks is left to one that has it."""
        if not (recipients.wants(event.kind) and has_apprise()):
            return
        task = ": ".join(filter(None, [recipients.pipeline, label]))
        for name in filter(os.environ.get, recipients.to):

            def send(delivery: _Delivery, name: str = name) -> bool:
                title, body = events.message(event, task, journal)
                job = {"kind": event.kind, "title": title, "body": body or title}
                if problem := _deliver(name, job, delivery.has_begun):
                    self._say(f"warning: could not tell that {title}: {problem}")
                return not problem

            new = _Delivery()
            if self._deliveries.setdefault((label, event.kind, event.name, name), new) is new:
                marks = _Marks(journal if event.name else None, event.name, os.environ[name])
                threading.Thread(target=_take_turns, args=(marks, send, new), daemon=True).start()

    def finish(self, seconds: float) -> None:
        """Before this process ends, give the services that long to answer."""
        deliveries, deadline = list(self._deliveries.values()), time.monotonic() + _START
        for delivery in deliveries:
            delivery.has_begun.wait(deadline - time.monotonic())
        deadline = time.monotonic() + seconds
        for delivery in deliveries:
            delivery.is_settled.wait(deadline - time.monotonic())


def has_apprise() -> bool:
    return importlib.util.find_spec("apprise") is not None


def problem_with(name: str) -> str:
    """Why nothing could be sent to the address in a variable. It sends nothing."""
    return _deliver(name, {}, threading.Event()) if has_apprise() else NO_APPRISE


class _Marks:
    """With no store, or while it is away, a message is rather sent twice than never."""

    def __init__(self, journal: Journal | None, event: str, address: str) -> None:
        self.last, self._count, self._journal = _Mark("failed"), 0, journal
        # Enough of the address to tell it from a colleague's, and too little to guess it by.
        self._name = digest([event, digest(address)[:4]])

    def catch_up(self) -> None:
        with best_effort("reading who has told", RespotError, OSError):
            while (own := self._journal) and self.last.state != "sent":
                if own.store.read(self._path(own)) is None:
                    break
                self.last = json_records.read(own.store, self._path(own), _Mark) or _Mark("failed")
                self._count += 1

    def add(self, mark: _Mark) -> bool:
        with best_effort("marking what is told", RespotError, OSError):
            if own := self._journal:
                if not own.store.create(self._path(own), json_records.encode(mark)):
                    return False
                self._count += 1
        self.last = mark
        return True

    def _path(self, journal: Journal) -> str:
        return told_path(journal.key, self._name, self._count)


def _take_turns(marks: _Marks, send: Callable[[_Delivery], bool], delivery: _Delivery) -> None:
    pauses = list(_PAUSES)
    while pauses:
        marks.catch_up()
        if marks.last.state == "sent":
            break
        if (left := marks.last.until - time.time()) > 0:
            delivery.has_begun.set()
            if marks.last.state == "failed":
                delivery.is_settled.set()
            time.sleep(left if marks.last.state == "failed" else min(left, 0.5))
        elif not marks.add(_Mark("trying", time.time() + _TURN)):
            time.sleep(0.1)
        elif send(delivery):
            while marks.last.state != "sent" and not marks.add(_Mark("sent")):
                marks.catch_up()
        else:
            marks.add(_Mark("failed", time.time() + pauses.pop(0)))
    delivery.has_begun.set()
    delivery.is_settled.set()


def _deliver(name: str, job: Mapping[str, str], has_begun: threading.Event) -> str:
    """The problem, if there is one."""
    try:
        process = subprocess.Popen(
            [sys.executable, "-m", deliver.__name__],
            cwd="/",  # `-m` imports from here, so it must not be the user's folder.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        with process:
            assert process.stdin and process.stdout
            with process.stdin:
                process.stdin.write(json.dumps({**job, "address": os.environ[name]}).encode())
            process.stdout.readline()
            has_begun.set()
    except OSError as error:
        return f"cannot start Apprise: {error}"
    if process.returncode == deliver.BAD_ADDRESS:
        return f"{name} holds no address that Apprise knows, such as slack://, mailto:// or json://"
    return f"the service in {name} did not take the message" if process.returncode else ""
