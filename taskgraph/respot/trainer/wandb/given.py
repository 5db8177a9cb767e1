"""What a script gives its W&B run besides rows. The SDK holds that back for up to 30 seconds."""

from __future__ import annotations

import importlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from respot.base.secrets import Masker
from respot.trainer import channel
from respot.trainer.channel import Message

STAGED = "staged"  # in an offline run's folder: links to the files of its artifacts
_KINDS = ("summary", "config")
_thread = threading.local()


class Given:
    """Tells the entrypoint. A value's name is its kind and its path, and both are in JSON."""

    def __init__(self, run: Any, earlier: Mapping[str, str]) -> None:
        self._run, self._names = run, dict[str, set[str]]()  # of the summary's, by their top key
        self._maskers = defaultdict[int, Masker](Masker)
        for name in earlier:
            self._note(name)
        if not run.disabled:
            restate(run, earlier)
            interface = interface_of(run)
            self._publish, interface._publish = interface._publish, self._hear

    def forget(self, keys: Collection[str]) -> None:
        """A row has newer values."""
        if self._names and (old := self._names.keys() & keys):
            names = (name for key in old for name in self._names.pop(key))
            channel.send(Message.WANDB_GIVEN, id=self._run.id, values=dict.fromkeys(names))

    def _hear(self, record: Any, *arguments: Any, **named: Any) -> Any:
        kind = record.WhichOneof("record_type")
        if kind in _KINDS and not getattr(_thread, "is_respots", False):
            own, values = getattr(record, kind), dict[str, str | None]()
            for item in (*own.remove, *own.update):
                self._note(name := json.dumps([kind, *(item.nested_key or [item.key])]))
                values[name] = item.value_json or None
            channel.send(Message.WANDB_GIVEN, id=self._run.id, values=values)
        elif kind == "output_raw":  # A secret may be split between two writes.
            text = record.output_raw
            text.line = self._maskers[text.output_type].feed(text.line.encode()).decode()
        elif kind == "files" and any(file.policy for file in record.files.files):
            channel.send(Message.WANDB_GIVEN, id=self._run.id, values={})
        elif kind == "artifact" and self._run.offline:
            os.makedirs(folder := f"{os.path.dirname(self._run.dir)}/{STAGED}", exist_ok=True)
            for path in filter(None, (e.local_path for e in record.artifact.manifest.contents)):
                with suppress(FileExistsError):
                    os.symlink(os.path.abspath(path), f"{folder}/{staged_name(path)}")
        return self._publish(record, *arguments, **named)

    def _note(self, name: str) -> None:
        kind, key, *_ = json.loads(name)
        if kind == "summary":
            self._names.setdefault(key, set()).add(name)


@contextmanager
def as_respots() -> Iterator[None]:
    """What this thread gives meanwhile follows from the rows."""
    before, _thread.is_respots = getattr(_thread, "is_respots", False), True
    try:
        yield
    finally:
        _thread.is_respots = before


def restate(run: Any, given: Mapping[str, str]) -> None:
    """Of the config, only what the run lacks: the store's copy is masked, and may be older."""
    for name, value in given.items():
        kind, key, *rest = json.loads(name)
        if kind == "summary" or key not in run.config:
            item = {"nested_key": [key, *rest]} if rest else {"key": key}
            publish(run, {kind: {"update": [{**item, "value_json": value}]}})


def publish(run: Any, record: Any) -> None:
    """A record of the SDK's, or the fields of one."""
    interface_of(run)._publish(messages().Record(**record) if type(record) is dict else record)


def staged_name(path: str) -> str:
    return path.replace("/", "_")[-200:]


def messages() -> Any:
    return importlib.import_module("wandb.proto.wandb_internal_pb2")  # It has no types.


def interface_of(run: Any) -> Any:
    return getattr(run, "_interface", None) or run._backend.interface
