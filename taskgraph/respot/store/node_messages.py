"""What the nodes of one task tell one another. They share nothing but the store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from respot.journal.retries import Ending
from respot.store import json_records, paths
from respot.store.api import Store


class Join(Struct, frozen=True):
    """A node's wish to be in the next attempt."""

    nonce: str
    answers: str = ""  # node 0's nonce, which shows that this is no dead node's old wish
    host: str = ""


class Alarm(Struct, frozen=True):
    """Node 0 is to read every report often from now on. The first node to raise it has the word."""

    noticed: bool = False


@dataclass(frozen=True)
class Report:
    """Where a node stands in an attempt."""

    beat: int = 0
    marked: bool = False  # node 0's: it has put its mark in the checkpoint folder
    restored: str | None = None  # once it is ready, the path of its checkpoint, or ""
    go: bool = False  # node 0's: all are ready
    noticed: bool = False
    ending: Ending | None = None
    ended: float = 0
    asked: str = ""  # node 0's: the upload that it wants the others' parts of
    listed: str = ""  # the others': the last upload that they have looked at,
    sent: str = ""  # have stored their part of,
    refused: str = ""  # or have no sound part of
    late: str = ""  # the others': an upload that they found their part of only afterwards
    # The others': newer versions of files on a disk shared with node 0.
    replaced: Sequence[str] = ()
    step: int | None = None
    roles: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_left: bool = False  # node 0's: another process has taken its place, or it has withdrawn
    activity: float = 0  # changes with each sign of life from its command


def write_join(store: Store, key: str, node: int, join: Join) -> None:
    json_records.write(store, paths.join_path(key, node), join)


def read_join(store: Store, key: str, node: int) -> Join | None:
    return json_records.read(store, paths.join_path(key, node), Join)


def raise_alarm(store: Store, key: str, attempt: int, alarm: Alarm) -> None:
    store.create(paths.alarm_path(key, attempt), json_records.encode(alarm))


def read_alarm(store: Store, key: str, attempt: int) -> Alarm | None:
    return json_records.read(store, paths.alarm_path(key, attempt), Alarm)


def write_report(store: Store, key: str, attempt: int, node: int, report: Report) -> None:
    json_records.write(store, paths.report_path(key, attempt, node), report)


def read_report(store: Store, key: str, attempt: int, node: int) -> Report | None:
    return json_records.read(store, paths.report_path(key, attempt, node), Report)
