"""What is known of a task's W&B runs: which were opened, and under what id."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.run_names import RunName
from respot.journal.records import Extensible
from respot.store import json_records
from respot.store.api import Store
from respot.store.journal import Journal
from respot.store.paths import run_path, runs_path


@dataclass(frozen=True)
class Opened(Extensible):
    id: str
    has_output: bool = False  # as an artifact
    # The rest is of a script's own run, and respot 0.1.0 has none of it.
    is_made: bool = True  # W&B has had it, so one that it lacks was deleted.
    entity: str | None = None
    project: str | None = None
    first_line: int | None = None  # From this line of its history on, the store knows each row.
    place: str | None = None  # These two tell it from the script's other runs.
    marks: tuple[str, ...] = ()
    finished: float = 0  # when the script was done with it
    url: str | None = None  # the sender's have one too
    shown: dict[str, Any] = field(default_factory=dict)  # arguments of `init`, while it is offline
    given: dict[str, str] = field(default_factory=dict)  # See `trainer/wandb/given.py`.


def read_opened(store: Store, base: str) -> dict[str, Opened]:
    """By slot. They lie outside any key, as `--continue` passes runs on."""
    slots = [name.removesuffix(".json") for name in store.names(runs_path(base))]
    found = {slot: json_records.read_twice(store, run_path(base, slot), Opened) for slot in slots}
    return {slot: run for slot, run in found.items() if run}


def write_opened(store: Store, base: str, slot: str, opened: Opened) -> None:
    json_records.write(store, run_path(base, slot), opened)


def passed_on(store: Store, earlier: str, base: str) -> dict[str, Opened]:
    """A script's runs from before a rollback or a branch, each as a new run that has no rows."""
    names = {RunName.of(base, slot): run for slot, run in read_opened(store, earlier).items()}
    return {
        name.slot: replace(
            run, id=name.first_id, has_output=False, is_made=False, first_line=0, url=None, given={}
        )
        for name, run in names.items()
        if not name.from_sender and name.attempt is None
    }


def link_of(store: Store, base: str) -> str:
    """To the run that has the curve: the sender's, if that has opened one."""
    runs = sorted(read_opened(store, base).items(), key=lambda run: not run[0].startswith("sender"))
    return next((run.url for _, run in runs if run.url), "")


def note_link(journal: Journal) -> None:
    """Have it in the journal, where a listing of many keys finds it."""
    with best_effort("recording the W&B link", RespotError, OSError):
        base = journal.state().wandb_id
        if journal.store.is_browsable and (url := link_of(journal.store, base)):
            journal.append(
                "link", lambda s, _: replace(s, wandb_url=url) if s.wandb_id == base else s
            )
