"""A run on an MLflow server."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, RunTag

from respot.journal.records import End, Outcome
from respot.store.curve.rows import Row
from respot.tracking.api import Run, Target, numbers_of

_ID, _STEP = "respot.id", "respot.step"
_BATCH = 900  # The server takes 1,000 metrics and tags at once.
_LONGEST_TAG = 5000
_STATUS = {Outcome.DONE: "FINISHED", Outcome.INTERRUPTED: "KILLED", Outcome.MOVED: "KILLED"}


class MlflowRun(Run):
    def __init__(self, target: Target) -> None:
        settings, name = target.settings, target.name
        assert settings.mlflow
        self._client = client = MlflowClient(settings.mlflow.uri)
        wanted = settings.mlflow.experiment or settings.wandb.group or "respot"
        found = client.get_experiment_by_name(wanted)
        experiment = found.experiment_id if found else client.create_experiment(wanted)
        # The server picks run ids, so ours is a tag. A deleted run is not found, and is made anew.
        runs = client.search_runs([experiment], f"tags.`{_ID}` = '{name.first_id}'", max_results=1)
        display, tags = name.display(target.label), {_ID: name.first_id}
        run = runs[0] if runs else client.create_run(experiment, tags=tags, run_name=display)
        self._id = run.info.run_id
        self.next_step = int(run.data.tags.get(_STEP, -1)) + 1
        client.update_run(self._id, "RUNNING")

    def log(self, rows: Sequence[Row]) -> None:
        batch: list[Metric] = []
        for row in rows:
            if row.step >= self.next_step:
                for name, value in numbers_of(row):
                    allowed = re.sub(r"[^\w./ -]", "_", name).strip("/.")
                    batch.append(Metric(allowed, value, int(row.time * 1000), row.step))
                if len(batch) >= _BATCH or row is rows[-1]:
                    self._send(batch, row.step)
                    batch = []

    def describe(self, summary: Mapping[str, Any]) -> None:
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in summary.items()}
        tags = [RunTag(name.replace("/", "."), text[:_LONGEST_TAG]) for name, text in texts.items()]
        self._client.log_batch(self._id, tags=tags)

    def close(self, end: End | None) -> None:
        self._client.update_run(self._id, _STATUS.get(end.outcome, "FAILED") if end else "KILLED")

    def _send(self, metrics: list[Metric], step: int) -> None:
        """The step goes last. A kill before it repeats rows, and the server drops equal ones."""
        for start in range(0, len(metrics), _BATCH):
            self._client.log_batch(self._id, metrics=metrics[start : start + _BATCH])
        self._client.set_tag(self._id, _STEP, step)
        self.next_step = step + 1
