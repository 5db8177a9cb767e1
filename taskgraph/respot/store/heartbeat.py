"""Heartbeats, and whether an attempt with no end record is still running."""

from __future__ import annotations

import functools
import os
import time
from contextlib import suppress
from typing import Any

import psutil
from msgspec import Struct

from respot.base import linux
from respot.journal.records import Claimant, State
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import heartbeat_path

INTERVAL = 5.0
FRESH = 60.0


class Heartbeat(Struct, frozen=True):
    time: float
    step: int | None = None
    roles: dict[str, dict[str, Any]] = {}  # each with `time` and `state`
    trackers: dict[str, str] = {}  # how sending to each goes
    read: str = ""  # `State.read`, as the next record will have it


def write_heartbeat(store: Store, key: str, attempt: int, heartbeat: Heartbeat) -> None:
    json_records.write(store, heartbeat_path(key, attempt), heartbeat)


def read_heartbeat(store: Store, key: str, attempt: int) -> Heartbeat | None:
    return json_records.read(store, heartbeat_path(key, attempt), Heartbeat)


def this_process(orchestrator_id: str, job: str) -> Claimant:
    return Claimant(orchestrator_id, _machine(), os.getpid(), _born(psutil.Process()), job)


def is_live(store: Store, state: State) -> bool:
    """Whether an attempt is running. One on this machine is looked up; others by heartbeat."""
    attempt = state.attempt
    if attempt is None or attempt.end or attempt.gone:
        return False
    if (is_alive := is_running(attempt.claimant)) is not None:
        return is_alive
    heartbeat = read_heartbeat(store, state.key, attempt.number)
    return time.time() - (heartbeat.time if heartbeat else attempt.started) < FRESH


def is_running(claimant: Claimant) -> bool | None:
    """None for a process of another machine."""
    if claimant.machine != _machine():
        return None
    try:
        process = psutil.Process(claimant.pid)
        return abs(_born(process) - claimant.born) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def last_seen(store: Store, state: State) -> float:
    """When the newest attempt ended or, if it was killed, last gave a sign of life."""
    if not (attempt := state.attempt):
        return 0
    if attempt.end:
        return attempt.end.time
    heartbeat = read_heartbeat(store, state.key, attempt.number)
    saved = attempt.saved.time if attempt.saved else 0
    return max(attempt.started, saved, heartbeat.time if heartbeat else 0)


def _born(process: psutil.Process) -> float:
    # Counted from boot, because psutil's own figure moves when the clock is set.
    return round(process.create_time() - psutil.boot_time(), 2)


@functools.cache
def _machine() -> str:
    """This boot of this host and, as containers may share a host name, this process table."""
    with suppress(OSError):  # Only Linux has these.
        return f"{os.uname().nodename} {linux.boot_id()} {os.readlink('/proc/self/ns/pid')}"
    return f"{os.uname().nodename} {psutil.boot_time():.0f}"
