"""The sender, run later: for offline clusters, and for what an outage kept back."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct

from respot.base.errors import RespotError
from respot.base.version import VERSION
from respot.settings.flags import flags_of, from_values, to_values
from respot.settings.tracking import TrackingSettings
from respot.store import json_records
from respot.store.api import Store
from respot.store.curve.wandb_runs import note_link
from respot.store.heartbeat import is_live, read_heartbeat
from respot.store.journal import Journal
from respot.store.paths import tracking_path
from respot.tracking.sender_process import SenderProcess
from respot.trainer.wandb.api import has_credentials


class _Stored(Struct, frozen=True):
    wandb: dict[str, Any]


def remember_settings(
    store: Store, key: str, settings: TrackingSettings, environment: Mapping[str, str]
) -> None:
    """Keep where an attempt's rows belong, with what its environment added."""
    values = dict.fromkeys(flags_of(TrackingSettings)) | to_values(settings)
    values["wandb_project"] = settings.wandb.project_in(environment)
    values["wandb_entity"] = settings.wandb.entity or environment.get("WANDB_ENTITY")
    values["wandb_mode"] = settings.wandb.mode_in(environment)
    # W&B's settings are stored as a map, and the other trackers' under their flat names.
    wandb = {name: values.pop(f"wandb_{name}") for name in vars(settings.wandb)}
    store.write(tracking_path(key), json_records.encode({"wandb": wandb, **values}, indent=1))


def _read_settings(store: Store, key: str) -> TrackingSettings | None:
    if not (data := store.read(tracking_path(key))):
        return None
    try:
        values = json_records.decode(dict[str, Any], data)
        wandb = json_records.decode(_Stored, data).wandb
    except ValueError as error:
        raise RespotError(
            f"respot {VERSION} cannot read {store.url}/{tracking_path(key)}: {error}"
        ) from None
    return from_values(TrackingSettings, values | {f"wandb_{n}": v for n, v in wandb.items()})


def sync(journal: Journal, environment: Mapping[str, str]) -> dict[str, str]:
    """Send all that a task's trackers lack. Gives each tracker's problem, or ""."""
    store, state = journal.store, journal.state()
    if not state.attempt or not (settings := _read_settings(store, journal.key)):
        return {}
    results = dict.fromkeys(settings.trackers(wandb=settings.wandb.mode != "disabled"), "")
    if "wandb" in results and not has_credentials(environment):
        results["wandb"] = "there is no API key. Set WANDB_API_KEY, or run `wandb login`"
    if is_live(store, state):  # No run has two writers.
        beat = read_heartbeat(store, journal.key, state.attempt.number)
        for name in beat.trackers if beat else results:
            results[name] = f"attempt {state.attempt.number} is running, and sends its own metrics"
    if due := [name for name, problem in results.items() if not problem]:
        results |= dict.fromkeys(due, "the sender died")

        def hear(tracker: str, state: str, error: str) -> None:
            results[tracker] = error

        with tempfile.TemporaryDirectory(prefix="respot-", ignore_cleanup_errors=True) as folder:
            sender = SenderProcess(
                store.url, journal.key, settings, due, environment, Path(folder), hear, once=True
            )
            with closing(sender):
                sender.wait(None)
        note_link(journal)
    return results
