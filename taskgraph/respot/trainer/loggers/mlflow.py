"""A script's own MLflow runs. Every way of logging goes through the tracking service's client."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from respot.trainer import channel
from respot.trainer.callers import without_dates
from respot.trainer.loggers.memory import Redone, choice, wrapping

Plain = Callable[..., Any]
_resumed: dict[str, _Resumed] = {}  # by id
_stores: dict[str, tuple[int, Any]] = {}  # by a run's id, with its process


class _Resumed:
    def __init__(self, client: Any, run: Any) -> None:
        self.params, self._keys = run.data.params, set(run.data.metrics)
        history = functools.partial(client.get_metric_history, run.info.run_id)
        self._redone = functools.cache(
            lambda key: Redone((m.step, m.timestamp / 1000, m.value) for m in history(key))
        )

    def has(self, key: str, step: int | None, value: Any) -> bool:
        with suppress(TypeError, ValueError):  # MLflow has its own words for that.
            return key in self._keys and self._redone(key).has(int(step or 0), float(value))
        return False


def hook(module: Any) -> None:
    """For `mlflow.tracking._tracking_service.client`."""
    for ours in (_create_run, _log_metric, _log_param, _log_batch, _set_terminated):
        wrapping(module.TrackingServiceClient, ours.__name__[1:])(ours)
    channel.before_saves.append(_flush)


def _create_run(
    plain: Plain,
    client: Any,
    experiment_id: str,
    start_time: int | None = None,
    tags: Any = None,
    run_name: str | None = None,
) -> Any:
    name = run_name or (tags or {}).get("mlflow.runName") or ""
    chosen = choice("mlflow", "" if "/" in name else without_dates(name), is_per_run=True)
    if run := chosen.earlier and _find(client, chosen.earlier, experiment_id):
        client.update_run(run.info.run_id, "RUNNING")
        _resumed[run.info.run_id] = _Resumed(client, run)
    else:
        run = plain(client, experiment_id, start_time, tags, run_name)
        chosen.make(run.info.run_id)
    _stores[run.info.run_id] = (os.getpid(), client.store)
    return run


def _find(client: Any, run_id: str, experiment_id: str) -> Any:
    """None if it was deleted, or lay on the last machine's disk."""
    try:
        run = client.get_run(run_id)
    except Exception as error:
        if getattr(error, "error_code", "") != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    is_there = run.info.experiment_id == str(experiment_id) and run.info.lifecycle_stage == "active"
    return run if is_there else None


def _log_metric(
    plain: Plain,
    client: Any,
    run_id: str,
    key: str,
    value: Any,
    timestamp: int | None = None,
    step: int | None = None,
    synchronous: bool = True,
    *more: Any,
    **named: Any,
) -> Any:
    if run_id in _resumed and _resumed[run_id].has(key, step, value):
        return _nothing(synchronous)
    return plain(client, run_id, key, value, timestamp, step, synchronous, *more, **named)


def _log_param(
    plain: Plain, client: Any, run_id: str, key: str, value: Any, synchronous: bool = True
) -> Any:
    if run_id in _resumed and not _is_new(client, run_id, key, str(value)):
        return value if synchronous else _nothing(synchronous)
    return plain(client, run_id, key, value, synchronous)


def _log_batch(
    plain: Plain,
    client: Any,
    run_id: str,
    metrics: Any = (),
    params: Any = (),
    tags: Any = (),
    synchronous: bool = True,
) -> Any:
    if resumed := _resumed.get(run_id):
        metrics = [m for m in metrics if not resumed.has(m.key, m.step, m.value)]
        params = [param for param in params if _is_new(client, run_id, param.key, param.value)]
        if not (metrics or params or tags):
            return _nothing(synchronous)
    return plain(client, run_id, metrics, params, tags, synchronous)


def _set_terminated(
    plain: Plain, client: Any, run_id: str, status: str | None = None, end_time: int | None = None
) -> Any:
    ends = channel.open_ends()
    is_cut = ends and ends.notice[0] and run_id in _stores
    return plain(client, run_id, "KILLED" if is_cut else status, end_time)


def _is_new(client: Any, run_id: str, key: str, value: str) -> bool:
    """MLflow raises when a parameter changes, as the one with the checkpoint's path does."""
    if (old := _resumed[run_id].params.get(key)) not in (None, value):
        client.set_tag(run_id, f"respot.resumed.{key}"[:250], value[:5000])
    return old is None


def _nothing(synchronous: bool) -> Any:
    operations = sys.modules.get("mlflow.utils.async_logging.run_operations")
    return None if synchronous or not operations else operations.RunOperations([])


def _flush() -> None:
    """Hugging Face logs in the background."""
    for pid, store in _stores.values():
        if pid == os.getpid() and hasattr(store, "flush_async_logging"):
            store.flush_async_logging()
