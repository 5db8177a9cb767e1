"""Loggers that write to a folder. Left alone, they take a new one at each start, or empty it."""

from __future__ import annotations

import csv
import functools
import importlib
import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from respot.trainer import channel
from respot.trainer.loggers.event_files import read_records
from respot.trainer.loggers.memory import Redone, choice, placed, saved_at, wrapping

Plain = Callable[..., Any]
_EVENTS = {
    "torch": "tensorboard.compat.proto.event_pb2",
    "tensorboardX": "tensorboardX.proto.event_pb2",
}
_writers: weakref.WeakKeyDictionary[Any, tuple[int, str]] = weakref.WeakKeyDictionary()


def hook_lightning(module: Any) -> None:
    """For its modules that define a TensorBoard or CSV logger."""
    for kind in (getattr(module, name, None) for name in ("TensorBoardLogger", "CSVLogger")):
        if kind and kind.__module__ == module.__name__:
            wrapping(kind, "_get_next_version")(_version)
    if writer := getattr(module, "_ExperimentWriter", None):
        wrapping(writer, "_check_log_dir_exists")(_open_table)
        wrapping(writer, "log_metrics")(_add_to_table)


def hook_cli(module: Any) -> None:
    """LightningCLI refuses a logger's folder that has its config already."""

    @wrapping(module.SaveConfigCallback, "setup")
    def _(plain: Plain, callback: Any, *arguments: Any, **named: Any) -> None:
        chosen = choice("config")
        if chosen.earlier or saved_at():  # Otherwise that file is not the task's own.
            callback.overwrite = True
        plain(callback, *arguments, **named)
        if not chosen.earlier:
            chosen.make(True)


def hook_huggingface(module: Any) -> None:
    """For its modules that name TensorBoard's folder after the time and the host."""

    @wrapping(module, "default_logdir")
    def _(plain: Plain) -> Any:
        chosen = choice("huggingface")
        return chosen.earlier or chosen.make(plain())


def hook_tensorboard(module: Any) -> None:
    """For the writers of PyTorch and tensorboardX."""
    wrapping(module.FileWriter, "__init__")(_open_events)
    wrapping(module.FileWriter, "add_summary")(_add_summary)


def _version(plain: Plain, logger: Any) -> Any:
    chosen = choice(type(logger).__name__, placed(logger.root_dir), logger.name)
    return chosen.make(plain(logger)) if chosen.earlier is None else chosen.earlier


def _open_table(plain: Plain, writer: Any) -> None:
    _flush_at_saves(writer, "save")
    if not (chosen := choice("table", placed(writer.log_dir))).earlier:
        chosen.make(True)
    if not (chosen.earlier and saved_at() and writer._fs.isfile(writer.metrics_file_path)):
        plain(writer)
        return
    with writer._fs.open(writer.metrics_file_path, "r", newline="") as file:
        rows = csv.DictReader(file)
        writer._respot_rows = {(r.get("step"), frozenset(filter(r.get, r))) for r in rows}
        writer.metrics_keys = list(rows.fieldnames or ())


def _add_to_table(plain: Plain, writer: Any, metrics_dict: Any, step: int | None = None) -> None:
    row, known = (str(step), frozenset({*metrics_dict, "step"})), vars(writer).get("_respot_rows")
    if known and row in known:
        known.remove(row)
    else:
        plain(writer, metrics_dict, step)


def _open_events(plain: Plain, writer: Any, *arguments: Any, **named: Any) -> None:
    began = time.time()
    plain(writer, *arguments, **named)
    _flush_at_saves(writer, "flush")
    chosen = choice("events", placed(folder := writer.get_logdir()))
    if not chosen.earlier:
        chosen.make(began)
        return
    events = importlib.import_module(_EVENTS[type(writer).__module__.partition(".")[0]]).Event
    points: dict[str, list[tuple[int, float, int]]] = {}
    for record in (r for file in Path(folder).glob("*tfevents*") for r in read_records(file)):
        with suppress(Exception):  # A kill has spoilt it.
            event = events.FromString(record)
            for value in event.summary.value if chosen.earlier <= event.wall_time else ():
                point = (event.step, event.wall_time, hash(value.SerializeToString()))
                points.setdefault(value.tag, []).append(point)
    writer._respot_points = {tag: Redone(own) for tag, own in points.items()}


def _add_summary(
    plain: Plain, writer: Any, summary: Any, global_step: Any = None, *more: Any, **named: Any
) -> None:
    if (points := vars(writer).get("_respot_points")) and len(getattr(summary, "value", ())) == 1:
        value, step = summary.value[0], int(global_step or 0)
        if value.tag in points and points[value.tag].has(step, hash(value.SerializeToString())):
            return
    plain(writer, summary, global_step, *more, **named)


def _flush_at_saves(writer: Any, method: str) -> None:
    _writers[writer] = (os.getpid(), method)
    _register()


@functools.cache
def _register() -> None:
    def flush() -> None:
        for writer, (pid, method) in list(_writers.items()):
            if pid == os.getpid():
                getattr(writer, method)()

    channel.before_saves.append(flush)
