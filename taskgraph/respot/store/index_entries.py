"""One small object for each key, side by side, so that thousands are listed with one request each.

The journal is the truth. Nothing but a listing goes by an index entry.
"""

from __future__ import annotations

from dataclasses import dataclass

from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.journal.readings import by_weight
from respot.journal.records import About, Metrics, Record
from respot.store import json_records
from respot.store.api import Store
from respot.store.paths import index_entry_path

OPEN, DELETED = "open", "deleted"


@dataclass(frozen=True)
class IndexEntry:
    key: str
    label: str
    state: str
    time: float  # of the last record
    step: int | None
    metrics: Metrics
    size: int  # of its checkpoints and output, of which some may share files
    about: About
    wandb_id: str
    wandb_url: str


def index_entry_of(record: Record) -> IndexEntry:
    state = record.state
    saved = state.checkpoint.step if state.checkpoint else None
    steps = [step for step in (state.step, saved) if step is not None]
    names = by_weight(state.metrics, state.keep.metric if state.keep else None)
    return IndexEntry(
        key=state.key,
        label=state.label,
        state=DELETED if state.is_deleted else OPEN if state.is_open else state.word,
        time=record.time,
        step=max(steps, default=None),
        metrics={name: state.metrics[name] for name in names},
        size=sum(files.size for files in set(state.file_sets)),
        about=state.about or About(),
        wandb_id=state.wandb_id,
        wandb_url=state.wandb_url,
    )


def write_entry(store: Store, record: Record) -> None:
    if store.is_browsable:
        with best_effort("writing the key's index entry", RespotError, OSError):
            json_records.write(store, index_entry_path(record.state.key), index_entry_of(record))
