"""A run in Weights & Biases."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import wandb

from respot.journal.records import End, Outcome
from respot.store import transfer
from respot.store.curve import Row
from respot.store.wandb_runs import Opened, read_opened, write_opened
from respot.tracking.api import Run, Target
from respot.trainer import wandb_api

_ARTIFACT_TYPE = "output"


class WandbRun(Run):
    def __init__(self, target: Target) -> None:
        self._target = target
        settings, name, store = target.settings.wandb, target.name, target.journal.store
        project = settings.project_in(os.environ)
        entity = settings.entity or os.environ.get("WANDB_ENTITY")
        known = read_opened(store, name.base).get(name.slot)
        self._opened = known or Opened(name.first_id)
        if not wandb_api.run_exists(os.environ, entity, project, self._opened.id) and known:
            self._opened = replace(known, id=name.new_id(), has_output=False)
        write_opened(store, name.base, name.slot, self._opened)
        # The script's own run is opened only once the script has ended, and keeps its own name.
        is_ours = name.from_sender or not known
        self._run = wandb.init(
            id=self._opened.id,
            resume="allow",
            reinit="create_new",
            mode="online",
            project=project,
            entity=entity,
            name=name.display(target.label) if is_ours else None,
            group=settings.group if is_ours else None,
            tags=(list(settings.tags) or None) if is_ours else None,
            settings=wandb.Settings(
                silent=True,
                console="off",
                disable_git=True,
                disable_code=True,
                x_disable_meta=True,
                x_save_requirements=False,
                x_update_finish_state=is_ours,
                init_timeout=20,
                finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT") or 120),
                finish_timeout_raises=True,
            ),
        )
        # Some SDKs give 0 after a resume, until the first `log`; a row that it drops does no harm.
        self.next_step = self._run.step
        self._is_step_known = self.next_step > 0

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if row.step >= self.next_step:
                self._run.log({**row.metrics, "_timestamp": row.time}, step=row.step, commit=True)
                self.next_step = row.step + 1 if self._is_step_known else self._run.step
                self._is_step_known = True

    def describe(self, summary: Mapping[str, Any]) -> None:
        self._run.summary.update(dict(summary))

    def mark_preempting(self) -> None:
        self._run.mark_preempting()

    def log_output(self) -> None:
        if self._opened.has_output:
            return
        journal, label, run = self._target.journal, self._target.label, self._target.name
        output = journal.state().output
        assert output
        name = re.sub(r"[^\w.-]+", "-", label, flags=re.ASCII).strip("-")[:128] or journal.key
        artifact = wandb.Artifact(
            name, _ARTIFACT_TYPE, metadata={"label": label, "key": journal.key}
        )
        with tempfile.TemporaryDirectory(dir=".") as folder:
            transfer.deliver(journal.store, output, Path(folder))
            artifact.add_dir(folder, skip_cache=True, policy="immutable")
            self._run.log_artifact(artifact).wait()
        self._opened = replace(self._opened, has_output=True)
        write_opened(journal.store, run.base, run.slot, self._opened)

    def close(self, end: End | None) -> None:
        if end and end.outcome is Outcome.INTERRUPTED:
            self.mark_preempting()
        self._run.finish(exit_code=end.exit_code if end else 0)
