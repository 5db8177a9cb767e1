"""Gives an online run the stored files and records of a script's run folders."""

from __future__ import annotations

import base64
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from respot.files.listing import Entry
from respot.store.api import Store
from respot.store.curve.wandb_folders import FILES, RECORDS
from respot.store.transfers import fetching
from respot.tracking.wandb.log_file import read_records
from respot.trainer.wandb.given import STAGED, messages, publish, staged_name

_AS_THEY_ARE = {"config", "metric", "stats", "alert", "environment", "output_raw", "output_logger"}


class Replay:
    def __init__(self, store: Store, entries: Sequence[Entry]) -> None:
        """The SDK reads an artifact's files later, so they stay as long as the sender does."""
        self._folder = Path(tempfile.mkdtemp(dir=".")).absolute()
        self._paths = [entry.path for entry in entries]
        own = [replace(entry, path=self._local(place)) for place, entry in enumerate(entries)]
        for entry in own:
            (self._folder / entry.path).parent.mkdir(parents=True, exist_ok=True)
        fetching.download(store, own, self._folder)

    def shown(self) -> dict[str, Any]:
        """As arguments of `wandb.init`."""
        first = next((record.run for kind, record in self._records() if kind == "run"), None)
        return _shown(first) if first else {}

    def send(self, run: Any, *, with_history: bool) -> None:
        for path in (path for path in self._paths if path.startswith(f"{FILES}/")):
            (target := Path(run.dir).parent / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._folder / path, target)
            publish(run, {"files": {"files": [{"path": path.removeprefix(f"{FILES}/")}]}})
        for kind, record in self._records():
            if kind in _AS_THEY_ARE or (kind == "artifact" and self._restage(record.artifact)):
                publish(run, {kind: getattr(record, kind)})
            elif kind == "run":
                items = [item for item in record.run.config.update if item.key != "_wandb"]
                publish(run, {"config": {"update": items}})
                for name in _shown(record.run).keys() & {"name", "notes", "tags"}:
                    setattr(run, name, _shown(record.run)[name])
            elif kind == "history" and with_history:
                step = record.history.step.num
                run.log(_row(record.history), step=step if step >= run.step else None, commit=True)

    def send_summary(self, run: Any) -> None:
        """Before 0.4.0, only the log had what a script put in its summary."""
        for kind, record in self._records(only_whole_logs=True):
            if kind == "summary":
                publish(run, {kind: record.summary})

    def _local(self, place: int) -> str:
        """The logs of one run's attempts have the same names."""
        path = self._paths[place]
        return path if path.startswith((f"{FILES}/", f"{STAGED}/")) else f"{place}/{path}"

    def _records(self, *, only_whole_logs: bool = False) -> Iterator[tuple[str, Any]]:
        for place, path in enumerate(self._paths):
            is_whole_log = path.endswith(".wandb") and "/" not in path
            if not is_whole_log and (only_whole_logs or not path.startswith(f"{RECORDS}/")):
                continue
            with open(self._folder / self._local(place), "rb") as file:
                whole = (data for data, _ in read_records(file))
                for data in whole if is_whole_log else map(base64.b64decode, file):
                    with suppress(DecodeError):  # A very short secret was masked in its frame.
                        record = messages().Record.FromString(data)
                        yield record.WhichOneof("record_type"), record

    def _restage(self, artifact: Any) -> bool:
        """Whether its files are here."""
        own = [entry for entry in artifact.manifest.contents if entry.local_path]
        for entry in own:
            if (staged := self._folder / STAGED / staged_name(entry.local_path)).exists():
                entry.local_path = str(staged)
        return all(Path(entry.local_path).exists() for entry in own)


def _shown(run: Any) -> dict[str, Any]:
    names = {"name": run.display_name, "group": run.run_group, "job_type": run.job_type}
    names |= {"notes": run.notes, "tags": list(run.tags), "project": run.project}
    return {name: value for name, value in (names | {"entity": run.entity}).items() if value}


def _row(history: Any) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for item in history.item:
        *path, name = item.nested_key or [item.key]
        inner = row
        for key in path:
            inner = inner.setdefault(key, {})
        inner[name] = json.loads(item.value_json)
    return {name: value for name, value in row.items() if name != "_step"}
