"""An attempt, as the ledgers of its folders know it."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from respot.attempt.console import Console
from respot.attempt.ledger import SILENCE, Author, Holder, Mark, mark_of
from respot.files.checksums import digest
from respot.files.listing import Entry
from respot.journal.records import Attempt, State
from respot.settings.exec import ExecSettings
from respot.store import heartbeat, json_records
from respot.store.catalog.descriptions import read_description
from respot.store.catalog.last_submission import read_last_run
from respot.store.journal import Journal
from respot.store.paths import given_path

_WITHOUT_LEDGERS = ("", "0.2.0", "0.3.0")


@dataclass(frozen=True)
class Tenant:
    journal: Journal
    state: State
    settings: ExecSettings
    console: Console
    output: Path | None  # if the user has named one
    workdir: Path
    ours: Collection[Path]

    @functools.cached_property
    def holder(self) -> Holder:
        assert self.state.attempt
        author = self.author(self.state.key, self.state.attempt)
        own, ours = heartbeat.this_process("", ""), list(map(os.path.realpath, self.ours))
        globs = self.settings.companions, self.settings.without
        return Holder(author, self.journal.store.url, own, *globs, ours)

    def author(self, key: str, attempt: Attempt) -> Author:
        line = digest([key, self.state.began, self.state.earlier_record])[:8]
        return Author(key, line, attempt.number, attempt.started)

    def marks_by_time(self, entries: Mapping[str, Entry], prefix: str) -> dict[str, Mark]:
        """Attempts of releases before 0.4.0 kept no ledger. What was written during one is its."""
        journal, marks = self.journal, {}
        attempts = sorted(self._known_attempts() if entries else [], key=lambda p: p[1].started)
        for (key, attempt), (_, later) in itertools.pairwise([*attempts, *attempts[-1:]]):
            if attempt.version not in _WITHOUT_LEDGERS:
                continue
            store, path = journal.store, given_path(key, self.settings.node)
            given = json_records.read_twice(store, path, dict[str, int]) or {}
            end = heartbeat.last_seen(store, State(key, attempt=attempt))
            end = end if attempt.end else min(end + SILENCE, later.started)
            for path, entry in entries.items():
                written = entry.modified / 1e9
                if attempt.started <= written <= end and prefix + path not in given:
                    marks[path] = mark_of(entry, self.author(key, attempt), written)
        return marks

    def _known_attempts(self) -> list[tuple[str, Attempt]]:
        """The key's own, and those of the key that its label had before."""
        store, key = self.journal.store, self.state.key
        description = read_description(store, key) if self.settings.code else None
        last = description and read_last_run(
            store, description.recipe["pipeline"], description.recipe["label"]
        )
        before = last and last.key_before(key)
        earlier = Journal(store, before).every_attempt() if before else []
        return list(dict.fromkeys([*earlier, *self.journal.every_attempt()]))
